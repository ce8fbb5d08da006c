"""Random layered MDPs, for studies and tests."""

import numpy as np

from dyna_cpm.envs.mdp import Mdp

SUCCESSORS = 3
REWARD_DEVIATION = 0.3


def layered_mdp(seed: int, steps: int = 6, width: int = 5, actions: int = 3) -> Mdp:
    """One start state, then layers of `width` states; each action leads to three of the next."""
    rng = np.random.default_rng(seed)
    end = 1 + (steps - 1) * width
    transitions = np.zeros((end + 1, actions, end + 1))
    transitions[max(0, end - width) :, :, end] = 1.0
    for state, action in np.ndindex(max(0, end - width), actions):
        next_layer = 1 + (state + width - 1) // width * width
        successors = next_layer + rng.choice(width, min(SUCCESSORS, width), replace=False)
        transitions[state, action, successors] = rng.dirichlet(np.ones(len(successors)))
    rewards = rng.normal(0.0, REWARD_DEVIATION, (end + 1, actions))
    return Mdp.from_dense(transitions, rewards, np.eye(end + 1)[0], [end], 1.0, steps)
