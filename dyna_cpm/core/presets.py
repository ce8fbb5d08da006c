"""Named changes to the default settings, and the order in which changes apply."""

from collections.abc import Mapping
from typing import Any

from dyna_cpm.core.settings import Experiment, Preset
from dyna_cpm.core.sizes import HistoryLayout, is_large, row_bytes
from dyna_cpm.core.spec import EnvSpec

Changes = Mapping[str, Any]

PRESETS: dict[Preset, Changes] = {
    "default": {},
    "h1": {
        "simulation": {"hand_back": False, "expectations": False, "follow_intent": False},
        "loss": {"real": 0.0, "simulated": 1.0},
    },
    "one-step": {"simulation": {"depth": 1}},
    "no-simulation": {"simulation": {"depth": 0}, "loss": {"real": 1.0}},
}

REPLAY_BYTES = 1_000_000_000
"""By default one agent's replay takes no more than this."""
HISTORY_ENTRIES, HISTORY_STEPS = 512, 64
"""By default a history holds as many steps as fit, up to that."""
LEAST_UPDATES = 3000
"""A run too short for that many has fewer environments, and so fewer steps between two updates."""
LEAST_ENVIRONMENTS, LEAST_FOR_VECTORS = 16, 4
"""The second holds where the agent learns from its own experience."""

# With little exploration the model seldom sees an action other than the intended one, so it is
# trusted less, and the less the deeper it goes.
FEATURES: Changes = {
    "network": {"predicts_state": True, "novelty": True},
    "acting": {"settling": 0.1},
    "simulation": {"depth": 2, "margin": 1.0, "revival": 0.0},
    "loss": {"simulated": 0.25, "state": 2.0, "depth_decay": 0.7, "novelty": 1.0},
    "optimizer": {"learning_rate": 1.5e-3, "weight_decay": 0.1},
}

VECTOR: Changes = {
    "steps": 300_000,
    "network": {"width": 64, "model_width": 64},
    "acting": {"environments": 16, "epsilon_end": 0.02, "epsilon_decay": 0.1},
    "replay": {"capacity": 30_000, "windows": 16, "window_length": 16},
    "loss": {"entropy_start": 0.2, "entropy_end": 0.03, "trace_decay": 0.95, "inertia": 0.3},
}

# Real numbers mostly measure something that one step changes little. Where categories are all
# that is seen, as in a bandit, keeping to an action only costs information.
MEASUREMENTS: Changes = {"acting": {"hold": 32}, "loss": {"entropy_end": 0.015, "inertia": 0.15}}

GRID: Changes = {
    "steps": 1_000_000,
    "network": {"view_radius": 4, "clock": True, "history": 1, "codes": True},
    "acting": {"epsilon_end": 0.01, "epsilon_decay": 0.03},
    "loss": {"end": 5.0, "entropy_start": 0.06, "entropy_end": 0.01, "inertia": 0.2},
    "optimizer": {"warmup": 200},
}

# Not for large pictures, on which these have not been tried.
SMALL_GRID: Changes = {
    "network": {"standardises_state": True},
    "loss": {"policy": 0.4, "state": 0.5},
    "optimizer": {"learning_rate": 2.5e-3},
}

LONG_VECTOR: Changes = {"network": {"width": 256, "view_radius": 0}}

LARGE_PICTURE: Changes = {"network": {"large_pictures": True, "view_radius": 0}}
WHOLE_PICTURES: Changes = {"network": {"large_pictures": False}}

# Rollouts are as long as the model is trained for.
WITH_FRAMES: Changes = {"simulation": {"overshoot": 8}}
FRAME_STEPS = 2

# For the paper's experiments on grids: an LSTM actor-critic that explores by chance alone.
PLAIN_AGENT: Changes = {
    "network": {
        "history": 0,
        "novelty": False,
        "large_pictures": False,
        "standardises_state": False,
    },
    "acting": {"settling": 0.0},
    "loss": {"policy": 0.2, "state": 2.0, "entropy_start": 0.12, "inertia": 0.0, "novelty": 0.0},
    "optimizer": {"learning_rate": 1.5e-3},
}

# The paper's section 5.3. The model must see wrong turns, so exploration stays high.
MAZE: Changes = {
    "steps": 200_000,
    "discount": 0.9,
    "backdoor": "probabilities",
    "network": {"view_radius": 0, "clock": False, "channels": 8},
    "acting": {"environments": 16, "epsilon_end": 0.25, "epsilon_decay": 0.1},
    "replay": {"capacity": 20_000, "windows": 16, "window_length": 8},
    "simulation": {"depth": 1, "overshoot": 5},
    "loss": {"depth_decay": 1.0, "end": 1.0},
    "optimizer": {"warmup": 50},
}

# Memory adds nothing to the full state, and without it a policy has an exact value.
FULL_STATE: Changes = {"network": {"memory": False}}

FEW_STATES = 100
SMALL_NETWORK: Changes = {"network": {"width": 64, "model_width": 64}}

# As in the paper's appendix H, another policy's experience trains only the model.
OFF_POLICY: Changes = {
    "network": {"novelty": False},
    "loss": {"real": 0.0, "simulated": 1.0, "inertia": 0.0},
}

# A fixed behavior rarely takes the best actions, and none of its experience goes stale.
OFF_POLICY_TABLE: Changes = {"steps": 1_000_000, "replay": {"capacity": 500_000}}

# An option takes several steps, so this keeps about as many steps between two updates.
OVER_OPTIONS: Changes = {"steps": 150_000, "acting": {"environments": 25, "steps_per_update": 1}}

# Actors that share a plan all go the same way, and the way that pays is rare in the replay.
WITH_BONUS: Changes = {
    "steps": 100_000,
    "network": {"width": 64, "model_width": 64},
    "acting": {"environments": 10, "steps_per_update": 2},
    "replay": {"windows": 16},
    "optimizer": {"learning_rate": 5e-3},
}

# Behind one door is a tiger: a policy that has learned to keep them shut must still try them.
HIDDEN_STATE: Changes = {
    "network": {"relative_values": True},
    "acting": {"epsilon_end": 0.2},
    "simulation": {"revival": 0.1},
    "loss": {"simulated": 1.0, "entropy_end": 0.01},
}


# An agent that already plays well has no use for a random start.
def warm_start(defaults: Experiment) -> Changes:
    return {
        "acting": {"epsilon_start": defaults.acting.epsilon_end},
        "loss": {"entropy_start": defaults.loss.entropy_end, "novelty": 0.0},
    }


# MuZero's losses: the policy copies the behavior, and the critic and the model learn from it.
IMITATION: Changes = {"loss": {"real": 1.0, "simulated": 0.0, "policy": 0.0, "imitation": 0.5}}

LOG: Changes = {
    "network": {"width": 48, "model_width": 48},
    "optimizer": {"learning_rate": 5e-3, "weight_decay": 0.1},
}


def merge(*layers: Changes) -> dict[str, Any]:
    """Overlays nested mappings; later ones win."""
    merged: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            below = merged.get(key)
            both_tables = isinstance(value, Mapping) and isinstance(below, Mapping)
            merged[key] = merge(below, value) if both_tables else value  # pyright: ignore
    return merged


def defaults_for(
    spec: EnvSpec, off_policy: bool, copies: int | None, steps: int | None = None
) -> dict[str, Any]:
    """The changes that a kind of observation and a source of experience call for.

    `copies` is the number of environments, where the user's object fixes it. `steps` is the
    run's length, where the user gives one.
    """
    defaults = merge(
        Experiment(env="").model_dump(include={"acting", "replay"}),
        FULL_STATE if spec.num_states else merge(FEATURES, _by_observation(spec)),
        SMALL_NETWORK if 0 < (spec.num_states or 0) <= FEW_STATES else {},
        OFF_POLICY if off_policy else {},
        OFF_POLICY_TABLE if off_policy and spec.num_states is not None else {},
    )
    acting = defaults["acting"]
    if steps is not None and not spec.num_states:
        least = LEAST_ENVIRONMENTS if spec.is_large or off_policy else LEAST_FOR_VECTORS
        fitting = max(steps // (LEAST_UPDATES * acting["steps_per_update"]), least)
        acting["environments"] = min(acting["environments"], fitting)
    if copies is not None:
        each = round(acting["environments"] * acting["steps_per_update"] / copies)
        acting |= {"environments": copies, "steps_per_update": max(each, 1)}
    return defaults


def within_bytes(spec: EnvSpec, experiment: Experiment) -> Changes:
    fitting = max(REPLAY_BYTES // row_bytes(spec, experiment.network), 1)
    return {"replay": {"capacity": min(experiment.replay.capacity, fitting)}}


def _by_observation(spec: EnvSpec) -> Changes:
    if any(map(is_large, spec.shapes)):
        return merge(GRID, LARGE_PICTURE)
    if spec.is_large:
        return merge(GRID, SMALL_GRID, {} if spec.is_grid else LONG_VECTOR)
    history = min(HISTORY_ENTRIES // HistoryLayout.of(spec).size, HISTORY_STEPS)
    has_reals = any(part.dtype.startswith("float") and not part.values for part in spec.parts)
    return merge(VECTOR, {"network": {"history": history}}, MEASUREMENTS if has_reals else {})
