"""The behaviors that a tabular MDP offers by name."""

import numpy as np

from dyna_cpm.core.errors import UserError, suggest
from dyna_cpm.envs.mdp import Mdp, TableBehavior
from dyna_cpm.tabular.solvers import optimal_policy

NAMES = ("default", "optimal", "uniform")
DEFAULT_EPSILON = 0.1
"""Exploration added to a behavior that states none of its own."""


def named_behavior(mdp: Mdp, name: str, epsilon: float | None, discount: float) -> TableBehavior:
    if name == "uniform":
        behavior = TableBehavior(np.full(mdp.mean_reward.shape, 1 / mdp.num_actions), 1.0)
    elif name == "optimal":
        behavior = TableBehavior(optimal_policy(mdp, discount), DEFAULT_EPSILON)
    elif name != "default":
        raise UserError(f"Unknown --behavior '{name}'. {suggest(name, NAMES)}")
    elif mdp.behavior is None:
        raise UserError(
            "--behavior default: this environment defines no behavior. Use 'uniform' or "
            "'optimal', or add the key 'behavior' to the MDP file."
        )
    else:
        behavior = mdp.behavior
    return behavior if epsilon is None else behavior._replace(epsilon=epsilon)
