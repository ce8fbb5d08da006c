"""Logs of tabular MDPs, whose true values are known."""

from typing import Literal

import numpy as np

from dyna_cpm.app.collecting import log_columns
from dyna_cpm.app.runs.building import build_policy
from dyna_cpm.data.log import Log
from dyna_cpm.data.reader import read_log
from dyna_cpm.envs.mdp import Mdp, TableBehavior
from dyna_cpm.envs.tabular import TabularEnv
from dyna_cpm.tabular.solvers import optimal_policy

Kind = Literal["intended", "probabilities", "propensity", "actions"]
KINDS: tuple[Kind, ...] = ("intended", "probabilities", "actions")
"""What a log records about the logger's decisions."""


def partly_right(
    mdp: Mdp, discount: float, right: float, epsilon: float, seed: int
) -> TableBehavior:
    """Intends the best action in about the share `right` of states, and a random one elsewhere."""
    rng, best = np.random.default_rng(seed), optimal_policy(mdp, discount)
    other = np.eye(mdp.num_actions)[rng.integers(mdp.num_actions, size=mdp.num_states)]
    return TableBehavior(np.where(rng.random((mdp.num_states, 1)) < right, best, other), epsilon)


def simulated_columns(
    mdp: Mdp, behavior: TableBehavior, episodes: int, kind: Kind, seed: int
) -> dict[str, np.ndarray]:
    columns, _ = log_columns(
        TabularEnv.from_mdp(mdp), build_policy(behavior, mdp.spec), episodes, seed
    )
    if kind == "propensity":
        chances = np.stack([columns[f"prob_{action}"] for action in range(mdp.num_actions)])
        columns["propensity"] = chances[columns["action"], np.arange(chances.shape[1])]
    dropped = {"intended": "prob_", "probabilities": "intended"}.get(kind, ("prob_", "intended"))
    return {name: x for name, x in columns.items() if not name.startswith(dropped)}


def as_log(columns: dict[str, np.ndarray]) -> Log:
    return read_log(columns)
