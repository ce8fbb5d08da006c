"""What a log says about its logger, and the weights that undo the logger's choices."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from jaxtyping import Bool, Float, Int

from dyna_cpm.logs.log import Log
from dyna_cpm.offline.cells import Cells, find_cells

LogBackdoor = Literal["intended-action", "probabilities", "fitted-behavior"]
Rows = Bool[np.ndarray, "N"]
PerRow = Float[np.ndarray, "N"]
PerPair = Float[np.ndarray, "M A"]


@dataclass(frozen=True, eq=False)
class Evidence:
    """A log whose N rows lie in M cells."""

    log: Log
    cells: Cells
    exact: bool
    cell: Int[np.ndarray, "N"]

    @classmethod
    def of(cls, log: Log) -> "Evidence":
        cells, exact = find_cells(log)
        return cls(log, cells, exact, cells.locate(log.encoded))

    @cached_property
    def coarser(self) -> "Evidence":
        """The same log in an eighth as many grouped cells."""
        cells = self.cells.pruned(max(1, self.cells.size // 8))
        return Evidence(self.log, cells, False, cells.locate(self.log.encoded))

    @cached_property
    def pair(self) -> Int[np.ndarray, "N"]:
        return self.cell.astype(np.int64) * self.log.num_actions + self.log.action

    def by_pair(self, values: np.ndarray) -> PerPair:
        """Sums over the rows of each cell and action."""
        sums = np.bincount(self.pair, values, self.cells.size * self.log.num_actions)
        return sums.reshape(self.cells.size, -1)

    def by_cell(self, values: np.ndarray) -> Float[np.ndarray, "M"]:
        return np.bincount(self.cell, values, self.cells.size)

    def cell_means(self, per_action: Float[np.ndarray, "N A"], rows: Rows | None = None) -> PerPair:
        weight = np.ones(len(self.log)) if rows is None else rows
        sums = np.stack([self.by_cell(column * weight) for column in per_action.T], axis=1)
        return ratio(sums, self.by_cell(weight)[:, None])

    @cached_property
    def backdoor(self) -> LogBackdoor:
        log = self.log
        # An intended action that was always executed says no more than the action does.
        if log.intended is not None and (log.intended != log.action).any():
            return "intended-action"
        return "fitted-behavior" if log.propensity is None else "probabilities"

    @cached_property
    def epsilon(self) -> float:
        """How often the logger acted uniformly; from probabilities, the largest share that fits."""
        log = self.log
        if self.backdoor == "intended-action":
            chances = (1 - 1 / log.available[log.acted].sum(1)).sum()
            return min(1.0, float(np.sum(log.intended != log.action) / max(chances, 1)))
        return float(min(1.0, log.num_actions * self.probabilities[log.acted].min()))

    @cached_property
    def probabilities(self) -> Float[np.ndarray, "N A"]:
        """The logger's, as recorded or else as fitted."""
        logged = self.log.probabilities
        return restrict(self.behavior[self.cell], self.log.available) if logged is None else logged

    @cached_property
    def behavior(self) -> PerPair:
        """What the logger does in each cell; in one where it never acted, what it does overall."""
        log = self.log
        if log.probabilities is not None:
            table = self.cell_means(log.probabilities, log.acted)
        else:
            table = self.by_pair(log.acted)
        table = np.where(table.any(1, keepdims=True), table, self.by_pair(log.acted).sum(0))
        return table / table.sum(1, keepdims=True)

    @cached_property
    def exploration(self) -> Float[np.ndarray, "N A"]:
        """pi(a|z) in each row, counted for each intended action and set of available actions."""
        log, actions = self.log, self.log.num_actions
        assert log.intended is not None
        masks = log.available @ np.random.default_rng(0).random(actions)
        _, example, group = np.unique(
            masks + actions * log.intended, return_index=True, return_inverse=True
        )
        counts = np.bincount(group * actions + log.action, log.acted, len(example) * actions)
        allowed = log.available[example]
        uniform = self.epsilon * allowed / allowed.sum(1, keepdims=True)
        prior = uniform + (1 - self.epsilon) * np.eye(actions)[log.intended[example]]
        # Uniform exploration is the prior, worth about one row for each departure from z.
        table = counts.reshape(-1, actions) + prior * actions / self.epsilon
        return (table / table.sum(1, keepdims=True)).astype(np.float32)[group]

    @cached_property
    def weight(self) -> PerRow:
        """1 / the chance of the action taken, given the backdoor."""
        by_intent = self.backdoor == "intended-action"
        return (
            self._inverse(self.log.taken(self.exploration)) if by_intent else self.behavior_weight
        )

    @cached_property
    def root_weight(self) -> PerRow:
        """`weight`, scaled to a mean of 1 in each cell and action."""
        typical = ratio(self.by_pair(self.weight), self.by_pair(self.log.acted))
        return ratio(self.weight, typical.ravel()[self.pair])

    @cached_property
    def behavior_weight(self) -> PerRow:
        """1 / the chance of the action taken, without regard to the intended action."""
        logged = self.log.propensity
        return self._inverse(self.log.taken(self.probabilities) if logged is None else logged)

    def _inverse(self, propensity: PerRow) -> PerRow:
        """Scaled so that each action's rows stand for all the cell's rows where it was allowed."""
        log = self.log
        inverse = ratio(log.acted, propensity)
        possible = (
            log.available if log.probabilities is None else log.available & (log.probabilities > 0)
        )
        if self.backdoor == "intended-action":
            possible = log.available
        allowed = self.cell_means(possible, log.acted) * self.by_cell(log.acted)[:, None]
        return inverse * ratio(allowed, self.by_pair(inverse)).ravel()[self.pair]

    def effective_counts(self, rows: Rows) -> PerPair:
        """How many unconfounded rows each cell and action is worth.

        An action seen only when the logger meant it is worth little where the logger also meant
        others, however often it was seen: nothing shows what it does in those cases.
        """
        rows = rows & self.log.acted
        weight = self.weight * rows
        counts = ratio(self.by_pair(weight) ** 2, self.by_pair(weight**2))
        if self.backdoor != "intended-action":
            return counts
        cost = self.cell_means(ratio(1.0, self.exploration), rows)
        return np.minimum(counts, 2 * ratio(self.by_cell(rows)[:, None], cost))


def ratio(top: np.ndarray | float, bottom: np.ndarray) -> np.ndarray:
    """0 where `bottom` is."""
    return np.where(bottom != 0, top / np.where(bottom != 0, bottom, 1), 0.0)


def restrict(policy: Float[np.ndarray, "N A"], allowed: Bool[np.ndarray, "N A"]) -> np.ndarray:
    """`policy` among the allowed actions; uniform where it gives them nothing."""
    policy = policy * allowed
    policy = np.where(policy.any(-1, keepdims=True), policy, allowed)
    return policy / policy.sum(-1, keepdims=True)
