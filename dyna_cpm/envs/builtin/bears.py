"""The paper's figure 1: FuzzyBear and AvoidFuzzyBear."""

import numpy as np

from dyna_cpm.core.settings import Fraction
from dyna_cpm.envs.builtin.env_options import EnvOptions
from dyna_cpm.envs.mdp import Mdp, TableBehavior

START, TEDDY, GRIZZLY, HOME, END = range(5)
VISIT_FOREST, STAY_HOME = 0, 1
HUG, RUN = 0, 1


class BearOptions(EnvOptions):
    teddy: Fraction = 0.5


def bear_mdp(can_stay_home: bool, teddy_chance: float = 0.5) -> Mdp:
    """Meet a teddy or a grizzly, then hug it or run; optionally stay home for a sure 0.6.

    The behavior is appendix H's: a coin toss at the start, and the best action nine times in ten.
    """
    transitions, rewards = np.zeros((5, 2, 5)), np.zeros((5, 2))
    transitions[START, :, TEDDY], transitions[START, :, GRIZZLY] = teddy_chance, 1 - teddy_chance
    transitions[TEDDY:, :, END] = 1.0
    rewards[TEDDY, HUG], rewards[GRIZZLY, HUG] = 1.0, -0.5
    if can_stay_home:
        transitions[START, STAY_HOME] = np.eye(5)[HOME]
        rewards[HOME] = 0.6
    intent = np.full((5, 2), 0.5)
    intent[TEDDY], intent[GRIZZLY] = np.eye(2)[HUG], np.eye(2)[RUN]
    behavior = TableBehavior(intent, epsilon=0.2)
    return Mdp.from_dense(transitions, rewards, np.eye(5)[START], [END], 1.0, 2, behavior)
