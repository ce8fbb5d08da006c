"""What a log records of how its actions came about."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from jaxtyping import Bool, Int

from dyna_cpm.data.log import Log
from dyna_cpm.ope.arrays import PerAction, PerRow, distinct_rows

Backdoor = Literal["intended-action", "probabilities", "fitted-behavior"]
MAX_CODES = 32
"""Vectors of probabilities that are more varied than this are clustered."""
CLUSTERED_ROWS = 20_000


@dataclass(frozen=True, eq=False)
class Logger:
    log: Log

    @cached_property
    def backdoor(self) -> Backdoor:
        log = self.log
        # An intended action that was always executed says no more than the action does.
        if log.intended is not None and (log.intended != log.action).any():
            return "intended-action"
        return "fitted-behavior" if log.propensity is None else "probabilities"

    @cached_property
    def possible(self) -> Bool[np.ndarray, "N A"]:
        """The actions that are not known to have had no chance."""
        recorded = self._recorded
        return self.log.available if recorded is None else self.log.available & (recorded > 0)

    @cached_property
    def chances(self) -> PerAction | None:
        """Of every action, given all that the logger saw, where the log tells."""
        return self._exploration if self.backdoor == "intended-action" else self._recorded

    @cached_property
    def propensity(self) -> PerRow | None:
        """The same of the action taken."""
        chance = self.log.propensity if self.chances is None else self.log.taken(self.chances)
        return None if chance is None else np.where(self.log.valid, chance, 1.0)

    @cached_property
    def z(self) -> Int[np.ndarray, "N"] | None:
        """A code of the logger's mind, after which only chance decides the action."""
        log = self.log
        if self.backdoor == "intended-action" or log.schema.assists:
            return log.intended
        if self.chances is None:
            return None
        chances = np.where(log.valid[:, None], self.chances, self.chances[log.valid.argmax()])
        examples, codes = distinct_rows(chances.round(3))
        if len(examples) <= MAX_CODES:
            return codes
        from sklearn.cluster import KMeans

        points = np.sqrt(chances)
        sample = points[:: 1 + len(points) // CLUSTERED_ROWS]
        return np.asarray(KMeans(MAX_CODES, random_state=0).fit(sample).predict(points))

    @cached_property
    def _recorded(self) -> PerAction | None:
        """Where there are two actions to choose from, one propensity gives both."""
        log = self.log
        if log.probabilities is not None or log.propensity is None:
            return log.probabilities
        if log.available[log.valid].sum(1).max() > 2:
            return None
        taken = np.arange(log.num_actions) == log.action[:, None]
        chance = log.propensity[:, None]
        return np.where(taken, chance, (1 - chance) * log.available)

    @cached_property
    def _exploration(self) -> PerAction:
        """pi(a|z), counted for each intended action and set of possible actions."""
        log, actions = self.log, self.log.num_actions
        assert log.intended is not None
        examples, kind = distinct_rows(np.column_stack([log.intended, self.possible]))
        pairs = kind * actions + log.action
        counts = np.bincount(pairs, log.row_weights, len(examples) * actions).reshape(-1, actions)
        allowed = self.possible[examples]
        allowed |= ~allowed.any(1, keepdims=True)
        departures = log.row_weights @ (log.intended != log.action)
        openings = log.row_weights @ (1 - 1 / np.maximum(self.possible.sum(1), 1))
        epsilon = min(1.0, departures / max(openings, 1))
        uniform = epsilon * allowed / allowed.sum(1, keepdims=True)
        prior = uniform + (1 - epsilon) * np.eye(actions)[log.intended[examples]]
        # Uniform exploration is the prior, worth about one row for each departure from z.
        table = counts + prior * actions / epsilon
        return (table / table.sum(1, keepdims=True)).astype(np.float32)[kind]
