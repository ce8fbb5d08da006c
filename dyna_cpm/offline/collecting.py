"""A behavior's episodes as the columns of a log."""

import numpy as np

from dyna_cpm.experience.behaviors import Behavior
from dyna_cpm.experience.recording import record
from dyna_cpm.interfaces import Environment
from dyna_cpm.logs.table import Mask


def log_columns(
    env: Environment, behavior: Behavior, episodes: int, seed: int
) -> tuple[dict[str, np.ndarray], Mask]:
    """The columns, and which rows hold a decision and not only a cut episode's last observation."""
    episode, steps = record(env, behavior, episodes, seed)
    action, intent, epsilon = (np.asarray(x) for x in steps.decision)
    # Drawing z from its posterior gives the same joint distribution as drawing it first.
    actions, epsilon = intent.shape[1], epsilon[:, None].astype(float)
    joint = intent * ((1 - epsilon) * np.eye(actions)[action] + epsilon / actions)
    draws = np.random.default_rng(seed).random((len(action), 1))
    intended = (joint.cumsum(1) > draws * joint.cumsum(1)[:, -1:]).argmax(1)

    observation = np.asarray(steps.percept.observation)
    if env.spec.num_states is None:
        seen = {"obs_grid": observation}
    else:
        seen = {"obs_state": np.char.add("s", observation.astype(str))}
    probabilities = np.asarray(steps.decision.probabilities)
    columns = {
        "episode": episode,
        "step": np.arange(len(episode)) - np.searchsorted(episode, episode),
        **seen,
        "action": action,
        "reward": np.asarray(steps.reward),
        "terminated": np.asarray(steps.ended, np.int8),
        "intended_action": intended,
        **{f"prob_{index}": probabilities[:, index] for index in range(actions)},
    }
    return columns, np.asarray(steps.acted)
