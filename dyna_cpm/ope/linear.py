"""Values and weights that are linear in the history model's states."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float

from dyna_cpm.data.log import Log
from dyna_cpm.ope.arrays import PerRow
from dyna_cpm.ope.neural.prediction import Simulation

Features = Float[np.ndarray, "N F"]
NEWTON_STEPS = 10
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
    """Estimates the ratio of the policy's visits to the logger's.

    They are the least weights, none negative, under which each action's logged rows match its
    simulated ones in h.
    """
    weights, episodes = np.zeros(len(log)), len(simulation.occupancy)
    for action in range(log.num_actions):
        rows, simulated = log.valid & (log.action == action), simulation.action == action
        visits = simulation.occupancy[simulated] / episodes
        wanted = np.append(visits @ simulation.h[simulated], visits.sum())
        weights[rows] = _balance(
            _with_constant(h[rows]), log.row_weights[rows] / len(log.starts), wanted
        )
    return weights


def _balance(x: Features, mass: PerRow, wanted: Float[np.ndarray, "F"]) -> PerRow:
    """Newton's method on the dual, in which the weights are a rectified linear function."""
    ridge = RIDGE * max(1.0, 3 * mass @ np.mean(x**2, axis=1))

    def dual(solution: np.ndarray) -> float:
        squares = mass @ np.maximum(x @ solution, 0) ** 2 + ridge * solution @ solution
        return float(squares / 2 - wanted @ solution)

    solution = _solve((x.T * mass) @ x, wanted, ridge)
    for _ in range(NEWTON_STEPS):
        active = x @ solution > 0
        step = _solve((x[active].T * mass[active]) @ x[active], wanted, ridge) - solution
        solution = min((solution + size * step for size in (1.0, 0.5, 0.1, 0.0)), key=dual)
    return np.maximum(x @ solution, 0)


def _with_constant(features: Features) -> Features:
    return np.column_stack([features, np.ones(len(features))])


def _solve(
    matrix: Float[np.ndarray, "F F"], vector: Float[np.ndarray, "F"], ridge: float = RIDGE
) -> np.ndarray:
    return np.linalg.solve(matrix + ridge * np.eye(len(matrix)), vector)
