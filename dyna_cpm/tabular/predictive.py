"""Linear predictive state representations (Littman, Sutton and Singh, 2001)."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from dyna_cpm.core.errors import UserError
from dyna_cpm.envs.builtin.pomdp import Pomdp, Test

ROUNDING = 1e-9
EVIDENCE = 25.0
"""A test joins the core if its misfit exceeds what noise explains by this much chi-square."""
MAX_DIMENSION = 64


class Column(NamedTuple):
    """A test's prediction after each of H histories, of which the first is the empty one."""

    mean: Float[np.ndarray, "H"]
    variance: Float[np.ndarray, "H"]


class Psr(NamedTuple):
    """The state is the vector of the Q core tests' predictions."""

    core: list[Test]
    start: Float[np.ndarray, "Q"]
    next_step: Float[np.ndarray, "A O Q"]
    """Weights that predict each one-step test."""
    extended: Float[np.ndarray, "A O Q Q"]
    """Weights that predict that step followed by each core test."""

    def update(
        self, state: Float[np.ndarray, "Q"], step: tuple[int, int]
    ) -> Float[np.ndarray, "Q"]:
        chance = state @ self.next_step[step]
        if chance <= 10 * ROUNDING:
            raise UserError(f"The model gives the step {step} no chance there. Check the history.")
        # Learned weights are noisy, and over a long history could drift out of range.
        return np.clip(state @ self.extended[step] / chance, 0, 1)

    def predict(self, history: Sequence[tuple[int, int]], test: Sequence[tuple[int, int]]) -> float:
        state = self.start
        for step in history:
            state = self.update(state, step)
        for step in test[:-1]:
            state = state @ self.extended[step]
        return float(np.clip(state @ self.next_step[test[-1]], 0, 1)) if test else 1.0


def sequences(actions: int, observations: int, longest: int) -> list[Test]:
    """Shortest first, from the empty one."""
    steps = list(product(range(actions), range(observations)))
    return [x for length in range(longest + 1) for x in product(steps, repeat=length)]


def system_dynamics_matrix(
    pomdp: Pomdp, histories: Sequence[Test], tests: Sequence[Test]
) -> Float[np.ndarray, "histories tests"]:
    """p(test|history). A history that cannot happen has a row of zeros."""
    return np.array([*map(pomdp.filter, histories)]) @ np.array([*map(pomdp.outcome, tests)]).T


def exact_psr(pomdp: Pomdp) -> Psr:
    """Its number of core tests is the linear dimension."""
    (actions, observations), histories = pomdp.dynamics.shape[:2], [()]
    # Histories whose beliefs span all that can be reached.
    for history in histories:
        for step in product(range(actions), range(observations)):
            longer = [*histories, (*history, step)]
            if np.linalg.matrix_rank([*map(pomdp.filter, longer)], tol=1e-7) == len(longer):
                histories.append(longer[-1])

    def column(test: Test) -> Column:
        mean = system_dynamics_matrix(pomdp, histories, [test])[:, 0]
        return Column(mean, np.full_like(mean, ROUNDING**2))

    return discover(column, actions, observations)


def discover(predictions: Callable[[Test], Column], actions: int, observations: int) -> Psr:
    """Grows the core by the one-step extension that it predicts worst, until it predicts all."""
    column, steps = cache(predictions), list(product(range(actions), range(observations)))
    core: list[Test] = []
    while True:
        candidates = [(step, *rest) for rest in [(), *core] for step in steps]
        fits = [_fit([*map(column, core)], column(test)) for test in candidates]
        worst = int(np.argmax([misfit for _, misfit in fits]))
        if core and (fits[worst][1] < EVIDENCE or len(core) == MAX_DIMENSION):
            break
        core.append(candidates[worst])
    weights = np.reshape([x for x, _ in fits], (-1, actions, observations, len(core)))
    start = np.array([column(test).mean[0] for test in core])
    return Psr(core, start, weights[0], np.moveaxis(weights[1:], 0, -1))


def _fit(core: list[Column], target: Column) -> tuple[Float[np.ndarray, "Q"], float]:
    """Weighted least squares, in which the core's columns are noisy too; and the excess misfit."""
    means, variances = np.reshape(core, (len(core), 2, len(target.mean))).transpose(1, 2, 0)
    weights, noise = np.zeros(len(core)), np.sqrt(target.variance + variances.sum(1))
    for _ in range(2):
        weights = np.linalg.lstsq(means / noise[:, None], target.mean / noise)[0]
        noise = np.sqrt(target.variance + variances @ weights**2)
    return weights, float(np.sum(((means @ weights - target.mean) / noise) ** 2) - 2 * len(noise))
