"""Named changes to the default settings, and the order in which changes apply."""

import math
from collections.abc import Mapping
from typing import Any

from dyna_cpm.settings import Experiment, Preset
from dyna_cpm.spec import EnvSpec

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

REPLAY_ENTRIES = 250_000_000
"""By default the replay holds no more numbers of observations than this."""

VECTOR: Changes = {
    "steps": 300_000,
    "network": {"width": 64, "model_width": 64},
    "acting": {
        "environments": 16,
        "steps_per_update": 2,
        "epsilon_end": 0.02,
        "epsilon_decay": 0.1,
    },
    "replay": {"capacity": 50_000, "windows": 16, "window_length": 16},
    "loss": {"entropy_start": 0.2},
    "optimizer": {"learning_rate": 2e-3},
}

GRID: Changes = {
    "steps": 1_000_000,
    "acting": {"epsilon_end": 0.01, "epsilon_decay": 0.03},
    "replay": {"capacity": 20_000, "windows": 24, "window_length": 10},
    "loss": {
        "simulated": 0.2,
        "value": 3.0,
        "bootstrap": 3.0,
        "end": 5.0,
        "entropy_start": 0.03,
        "entropy_end": 0.01,
    },
    "simulation": {"revival": 0.0},
    "optimizer": {"learning_rate": 1.5e-3},
}

# Memory adds nothing to the full state, and without it a policy has an exact value.
FULL_STATE: Changes = {"network": {"memory": False}}

FEW_STATES = 100
SMALL_NETWORK: Changes = {"network": {"width": 64, "model_width": 64}}

# As in the paper's appendix H, another policy's experience trains only the model.
OFF_POLICY: Changes = {"loss": {"real": 0.0, "simulated": 1.0}}


# A fixed behavior rarely takes the best actions, and none of its experience goes stale.
OFF_POLICY_TABLE: Changes = {"steps": 1_000_000, "replay": {"capacity": 500_000}}

# A foreign logger's z can reveal what the new policy will never see, and pi_h would profit from
# it. So a log's policy learns from one simulated step; the model is still trained, and checked,
# to three.
LOG: Changes = {
    "seeds": 3,
    "simulation": {"depth": 1, "overshoot": 3},
    "network": {"width": 64, "model_width": 64, "memory": False},
    "replay": {"windows": 48, "window_length": 4},
    "loss": {"real": 0.0},
    "optimizer": {"learning_rate": 5e-3},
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


def defaults_for(spec: EnvSpec, off_policy: bool, copies: int | None) -> dict[str, Any]:
    """The changes that a kind of observation and a source of experience call for.

    `copies` is the number of environments, where the user's object fixes it.
    """
    defaults = merge(
        Experiment(env="").model_dump(include={"acting", "replay"}),
        GRID if spec.is_grid else VECTOR if spec.num_states is None else FULL_STATE,
        SMALL_NETWORK if 0 < (spec.num_states or 0) <= FEW_STATES else {},
        OFF_POLICY if off_policy else {},
        OFF_POLICY_TABLE if off_policy and spec.num_states is not None else {},
    )
    acting, fitting = defaults["acting"], REPLAY_ENTRIES // sum(map(math.prod, spec.shapes))
    if copies is not None:
        steps = round(acting["environments"] * acting["steps_per_update"] / copies)
        acting |= {"environments": copies, "steps_per_update": max(steps, 1)}
    return merge(defaults, {"replay": {"capacity": min(defaults["replay"]["capacity"], fitting)}})
