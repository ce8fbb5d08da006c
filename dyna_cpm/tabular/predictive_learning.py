"""Predictions of tests, estimated from a stream of experience.

Counting a test's successes among the times that its actions were taken is confounded: a policy
that looks at its observations takes the second action *because* of the first observation.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float, Int

from dyna_cpm.envs.builtin.pomdp import Test
from dyna_cpm.tabular.predictive import Column, Psr, discover

ROWS_PER_HISTORY, MAX_HISTORIES = 500, 4096


@dataclass(frozen=True, eq=False)
class Stream:
    """N steps, episode after episode."""

    first: Bool[np.ndarray, "N"]
    action: Int[np.ndarray, "N"]
    observation: Int[np.ndarray, "N"]
    """What followed the action."""
    actions: int
    observations: int
    weight: Float[np.ndarray, "N"] | None = None
    """In proportion to 1 / the chance of the action. Without it, it is counted by history."""

    @cached_property
    def history(self) -> Int[np.ndarray, "N"]:
        """Rows that share their last few steps share a number; 0 at the start of an episode."""
        base, codes = self.actions * self.observations + 1, np.zeros(len(self.first), np.int64)
        affordable = min(len(self.first) / ROWS_PER_HISTORY, MAX_HISTORIES)
        step = self.action * self.observations + self.observation + 1
        for _ in range(max(1, int(math.log(max(affordable, 1), base)))):
            codes = np.where(self.first, 0, np.roll(codes * base + step, 1))
        return np.unique(codes, return_inverse=True)[1]

    @cached_property
    def correction(self) -> Float[np.ndarray, "N"]:
        if self.weight is not None:
            return self.weight
        pair = self.history * self.actions + self.action
        return np.bincount(self.history)[self.history] / np.bincount(pair)[pair]

    def counted(self, test: Test) -> Float[np.ndarray, "H"]:
        """The confounded estimate: successes, over the times that the actions were taken."""
        rows, succeeded = np.arange(len(self.first)), np.ones(len(self.first), bool)
        for depth, (action, observation) in enumerate(test):
            rows = self._taking(rows, depth, action)
            succeeded[rows] &= self.observation[rows + depth] == observation
        return self._sum(rows, succeeded[rows]) / np.maximum(self._sum(rows, None), 1)

    def predicted(self, test: Test) -> Column:
        """The causal one: the product of each observation's chance, given all that came before.

        Weights undo what the policy knew from further back than a history reaches.
        """
        rows, weight = np.arange(len(self.first)), np.ones(len(self.first))
        mean, smoothed, relative_variance = np.ones(self.history.max() + 1), 1.0, 0.0
        for depth, (action, observation) in enumerate(test):
            rows = self._taking(rows, depth, action)
            weight[rows] *= self.correction[rows + depth]
            total, squares = self._sum(rows, weight[rows]), self._sum(rows, weight[rows] ** 2)
            rows = rows[self.observation[rows + depth] == observation]
            chance = self._sum(rows, weight[rows]) / np.maximum(total, 1e-300)
            # The variance counts one more success and failure, so that no few rows seem certain.
            count = total**2 / np.maximum(squares, 1e-300)
            cautious = (chance * count + 1) / (count + 2)
            relative_variance += (1 - cautious) / (cautious * (count + 0.1))
            mean, smoothed = mean * chance, smoothed * cautious
        return Column(mean, smoothed**2 * relative_variance + np.zeros_like(mean))

    def learn(self) -> Psr:
        return discover(self.predicted, self.actions, self.observations)

    def _taking(self, rows: Int[np.ndarray, "R"], depth: int, action: int) -> Int[np.ndarray, "M"]:
        """Those from which the episode goes on for `depth` steps, and then takes `action`."""
        rows = rows[rows + depth < len(self.first)]
        return rows[
            (self.action[rows + depth] == action) & ~(self.first[rows + depth] & (depth > 0))
        ]

    def _sum(self, rows: Int[np.ndarray, "R"], values: np.ndarray | None) -> Float[np.ndarray, "H"]:
        return np.bincount(self.history[rows], values, self.history.max() + 1)
