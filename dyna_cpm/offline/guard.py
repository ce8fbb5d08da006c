"""Keeps a learned policy to what the log supports, and to the logger where it cannot tell."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from dyna_cpm.offline.evidence import Evidence, PerPair, Rows, ratio, restrict
from dyna_cpm.offline.fitted import RowPolicy, fit_q

ROUNDS = 4
PRIOR_ROWS = 2
"""A pair's own variance is pooled with this many rows' worth of everyone's."""


class Guard(NamedTuple):
    behavior: PerPair
    supported: Bool[np.ndarray, "M A"]
    trusted: Bool[np.ndarray, "M"]
    """The cells in which the learned choice is used."""

    def apply(
        self,
        logits: Float[np.ndarray, "N A"],
        cell: Int[np.ndarray, "N"],
        available: Bool[np.ndarray, "N A"],
    ) -> RowPolicy:
        options = self.supported[cell] & available
        choice = np.where(options, logits, -np.inf).argmax(1)
        learned = np.arange(logits.shape[1]) == choice[:, None]
        fallback = restrict(self.behavior[cell], available)
        return np.where((self.trusted[cell] & options.any(1))[:, None], learned, fallback)


def supported_actions(evidence: Evidence, min_count: float) -> Bool[np.ndarray, "M A"]:
    """Counted on the whole log, which uses no outcome. Counting on an agent's own folds would
    favour actions that its held-out fold happens to lack, and so cannot check."""
    return evidence.effective_counts(evidence.log.acted) >= min_count - 1e-6


def build_guard(
    evidence: Evidence,
    logits: Float[np.ndarray, "N A"],
    supported: Bool[np.ndarray, "M A"],
    rows: Rows,
    discount: float,
    threshold: float,
) -> Guard:
    """Trusts the learned choice where `rows` show it to beat the logger by `threshold` errors.

    A cell's verdict changes the values of the cells before it, so the verdicts are repeated.
    """
    log, behavior = evidence.log, evidence.behavior
    guard = Guard(behavior, supported, supported.sum(1) > 0)
    proposal = guard.apply(logits, evidence.cell, log.available)
    fallback = restrict(behavior[evidence.cell], log.available)
    counts, weight = evidence.effective_counts(rows), evidence.weight * rows
    shares = evidence.cell_means(proposal), evidence.cell_means(fallback)
    for _ in range(ROUNDS):
        fit = fit_q(evidence, guard.apply(logits, evidence.cell, log.available), rows, discount)

        def mean(values: np.ndarray, weight: np.ndarray, unseen: np.ndarray) -> PerPair:
            mass = evidence.by_pair(weight)
            return np.where(mass > 0, ratio(evidence.by_pair(weight * values), mass), unseen)

        q = mean(fit.target, weight, fit.q)
        proposed = mean(fit.target, weight * log.taken(proposal), q)
        gain = (shares[0] * proposed - shares[1] * q).sum(1)
        squares = counts * mean((fit.target - q.ravel()[evidence.pair]) ** 2, weight, 0 * q)
        freedom = np.maximum(counts - 1, 0)
        pooled = squares.sum() / max(freedom.sum(), 1)
        variance = (squares + PRIOR_ROWS * pooled) / (freedom + PRIOR_ROWS) / np.maximum(counts, 1)
        error = np.sqrt(((shares[0] - shares[1]) ** 2 * variance).sum(1))
        trusted = supported.any(1) & (gain >= threshold * error - 1e-9 * np.abs(q).max())
        if np.array_equal(trusted, guard.trusted):
            break
        guard = guard._replace(trusted=trusted)
    return guard
