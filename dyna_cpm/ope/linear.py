"""Values and weights that are linear in the history model's states."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float

from dyna_cpm.agent.prediction import Simulation
from dyna_cpm.logs.log import Log
from dyna_cpm.ope.arrays import PerRow

Features = Float[np.ndarray, "N F"]
RIDGE = 1e-3
"""Against features of about unit size, for each episode or unit of weight."""


def regression(features: Features, target: PerRow, weight: PerRow) -> Callable[[Features], PerRow]:
    x, centre = _with_constant(features), np.average(target, weights=weight)
    weighted = x.T * (weight / weight.sum())
    solution = _solve(weighted @ x, weighted @ (target - centre))
    return lambda features: centre + features @ solution[:-1] + solution[-1]


def on_policy_values(log: Log, features: Features, discount: float) -> PerRow:
    """The logger's own, by least-squares temporal differences."""
    x = _with_constant(features)
    weighted = x.T * (log.row_weights / len(log.starts))
    change = x - discount * log.goes_on[:, None] * np.roll(x, -1, axis=0)
    return x @ _solve(weighted @ change, weighted @ log.reward)


def balancing_weights(log: Log, h: Features, simulation: Simulation) -> PerRow:
    """The least weights under which each action's logged rows match its simulated ones in h.

    They are the Riesz representer of the policy's value among functions linear in h.
    """
    weights, episodes = np.zeros(len(log)), len(simulation.occupancy)
    for action in range(log.num_actions):
        rows, simulated = log.acted & (log.action == action), simulation.action == action
        visits = simulation.occupancy[simulated] / episodes
        wanted = np.append(visits @ simulation.h[simulated], visits.sum())
        x = _with_constant(h[rows])
        weights[rows] = x @ _solve((x.T * log.row_weights[rows]) @ x / len(log.starts), wanted)
    return weights


def _with_constant(features: Features) -> Features:
    return np.column_stack([features, np.ones(len(features))])


def _solve(matrix: Float[np.ndarray, "F F"], vector: Float[np.ndarray, "F"]) -> np.ndarray:
    return np.linalg.solve(matrix + RIDGE * np.eye(len(matrix)), vector)
