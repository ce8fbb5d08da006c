"""A behavior's episodes as the columns of a log."""

from typing import Any

import numpy as np

from dyna_cpm.core.protocols import Environment, Policy
from dyna_cpm.core.sampling import choose
from dyna_cpm.data.env_terms import action_labels, observation_columns
from dyna_cpm.data.table import Mask
from dyna_cpm.envs.pools import HostEnv
from dyna_cpm.rollout.episodes import record


def log_columns(
    env: Environment | HostEnv, behavior: Policy, episodes: int, seed: int
) -> tuple[dict[str, np.ndarray], Mask]:
    """The columns, and which rows hold a decision and not only a cut episode's last observation."""
    episode, steps = record(env, behavior, episodes, seed)
    decision, labels = steps.decision, np.array(action_labels(env.spec))
    action, rows = np.asarray(decision.action), np.arange(len(episode))
    # Drawing z from its posterior gives the same joint distribution as drawing it first.
    epsilon = np.asarray(decision.epsilon, float)[:, None]
    by_chance = epsilon * np.asarray(decision.alternatives)[rows, action, None]
    joint = np.asarray(decision.intent) * ((1 - epsilon) * np.eye(len(labels))[action] + by_chance)
    intended = choose(joint, np.random.default_rng(seed).random(len(action)))

    def by_action(prefix: str, values: Any) -> dict[str, np.ndarray]:
        return {f"{prefix}_{k}": x for k, x in zip(labels, np.asarray(values).T, strict=True)}

    columns = {
        "episode": episode,
        "step": rows - np.searchsorted(episode, episode),
        **observation_columns(env.spec, steps.percept.observation),
        "action": labels[action],
        "reward": np.asarray(steps.reward),
        "terminated": np.asarray(steps.terminated, np.int8),
        "intended_action": labels[intended],
        **by_action("prob", decision.probabilities),
        **(
            by_action("available", np.asarray(decision.allowed, np.int8)) if env.spec.masked else {}
        ),
    }
    return columns, np.asarray(steps.valid)
