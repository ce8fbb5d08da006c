"""The behaviors that a tabular MDP offers by name."""

import numpy as np

from dyna_cpm.core.errors import UserError, suggest
from dyna_cpm.envs.mdp import Mdp, TableBehavior
from dyna_cpm.tabular.solvers import optimal_policy

NAMES = ("default", "optimal", "uniform")
DEFAULT_EPSILON = 0.1
"""Exploration added to a behavior that states none of its own."""


def epsilon_of(name: str, given: float | None, mdp: Mdp | None) -> float:
    """The exploration of the behavior `name`, which may also be a run."""
    if given is not None:
        return given
    if name == "default" and mdp and mdp.behavior:
        return mdp.behavior.epsilon
    return 1.0 if name == "uniform" else DEFAULT_EPSILON


def named_behavior(mdp: Mdp, name: str, epsilon: float | None, discount: float) -> TableBehavior:
    if name == "uniform":
        intent = np.full(mdp.mean_reward.shape, 1 / mdp.num_actions)
    elif name == "optimal":
        intent = optimal_policy(mdp, discount)
    elif name != "default":
        raise UserError(f"Unknown --behavior '{name}'. {suggest(name, NAMES)}")
    elif mdp.behavior is None:
        raise UserError(
            "--behavior default: this environment defines no behavior. Use 'uniform' or "
            "'optimal', or add the key 'behavior' to the MDP file."
        )
    else:
        intent = mdp.behavior.intent
    return TableBehavior(intent, epsilon_of(name, epsilon, mdp))
