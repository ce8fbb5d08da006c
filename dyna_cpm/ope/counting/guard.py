"""The best policy in a counted model, kept to the logger where the counts cannot tell."""

import numpy as np
from jaxtyping import Bool

from dyna_cpm.ope.arrays import PerAction, PerRow, Rows, ratio, restrict
from dyna_cpm.ope.counting.counts import Counts, PerPair
from dyna_cpm.ope.counting.fitted_q import Fit, fit_q

MAX_ITERATIONS = 30
ROUNDS = 4
PESSIMISM = 1.5
"""Standard errors that are taken from each value, so that near ties go to the better known."""
PRIOR_ROWS = 2
"""A pair's own variance is pooled with this many rows' worth of everyone's."""
MOSTLY_POSSIBLE = 0.1
"""An action that had no chance in a larger share of a state's rows is not supported there."""


def supported_actions(table: Counts, min_count: float) -> Bool[np.ndarray, "M A"]:
    """Counted on the whole log, which uses no outcome. Counting on a policy's own folds would
    favour actions that its held-out fold happens to lack, and so cannot check."""
    is_counted = table.effective_counts(table.log.valid) >= min_count - 1e-6
    return is_counted & (table.without_chance <= MOSTLY_POSSIBLE)


def on_rows(table: Counts, preference: PerPair) -> PerAction:
    """The policy that takes the preferred action, and copies the logger where none is finite."""
    available = table.log.available
    score = np.where(available, preference[table.state], -np.inf)
    preferred = np.arange(score.shape[1]) == score.argmax(1)[:, None]
    fallback = restrict(table.fallback[table.state], available)
    return np.where(np.isfinite(score).any(1, keepdims=True), preferred, fallback)


def policy_iteration(
    table: Counts, supported: Bool[np.ndarray, "M A"], rows: Rows, discount: float
) -> tuple[PerPair, Fit]:
    """Preferences among the supported actions that `rows` show, starting from the logger."""
    supported = supported & (table.by_pair(rows & table.log.valid) > 0)
    preference = np.full(supported.shape, -np.inf)
    fit = fit_q(table, on_rows(table, preference), rows, discount)
    for _ in range(MAX_ITERATIONS):
        # A tie goes to the present choice, or an undiscounted loop could take the place of a goal.
        loyalty = 1e-7 * np.abs(fit.q).max() * fit.policy
        earlier, preference = preference, np.where(supported, fit.q + loyalty, -np.inf)
        if np.isfinite(earlier).any() and np.array_equal(earlier.argmax(1), preference.argmax(1)):
            break
        fit = fit_q(table, on_rows(table, preference), rows, discount)
    return preference, fit


def pessimistic(
    table: Counts, preference: PerPair, fit: Fit, rows: Rows, discount: float
) -> PerPair:
    """Gives near ties to the better known action, if the policy as a whole is surer for it.

    It need not be: an action that only stalls is well known, and ties with one that makes progress.
    """
    doubt = PESSIMISM * np.sqrt(_variances(table, fit, rows))

    def lower_bound(fit: Fit) -> float:
        value = np.average(fit.value[table.log.starts], weights=table.log.weights)
        return value - np.sum(fit.visits[:, None] * fit.policy * doubt)

    wary = fit_q(table, on_rows(table, preference - doubt), rows, discount)
    return preference - doubt if lower_bound(wary) > lower_bound(fit) else preference


def guarded(
    table: Counts, preference: PerPair, rows: Rows, discount: float, threshold: float
) -> PerPair:
    """Keeps the preferences of the states where they beat the logger by `threshold` errors.

    A state's verdict changes the values of the states before it, so the verdicts are repeated.
    """
    log, has_choice = table.log, preference.max(1) > -np.inf
    proposal, fallback = on_rows(table, preference), on_rows(table, preference - np.inf)
    weight = table.weight * rows
    shares = [table.state_means(x, log.weights[log.episode]) for x in (proposal, fallback)]
    trusted = has_choice
    for _ in range(ROUNDS):
        policy = np.where(trusted[table.state, None], proposal, fallback)
        fit = fit_q(table, policy, rows, discount)
        q = _mean(table, fit.target, weight, fit.q)
        proposed = _mean(table, fit.target, weight * log.taken(proposal), q)
        gain = (shares[0] * proposed - shares[1] * q).sum(1)
        variance = _variances(table, fit, rows)
        error = np.sqrt(((shares[0] - shares[1]) ** 2 * variance).sum(1))
        earlier, trusted = trusted, gain >= threshold * error - 1e-9 * np.abs(q).max()
        trusted &= has_choice
        if np.array_equal(trusted, earlier):
            break
    return np.where(trusted[:, None], preference, -np.inf)


def _mean(table: Counts, values: PerRow, weight: PerRow, unseen: PerPair) -> PerPair:
    mass = table.by_pair(weight)
    return np.where(mass > 0, ratio(table.by_pair(weight * values), mass), unseen)


def _variances(table: Counts, fit: Fit, rows: Rows) -> PerPair:
    """Of each pair's mean target."""
    counts, weight = table.effective_counts(rows), table.weight * rows
    residual = fit.target - _mean(table, fit.target, weight, fit.q).ravel()[table.pair]
    squares = counts * _mean(table, residual**2, weight, 0 * fit.q)
    freedom = np.maximum(counts - 1, 0)
    pooled = squares.sum() / max(freedom.sum(), 1)
    # Where outcomes are rare or skewed, a pair's own rows say less of its variance.
    prior = PRIOR_ROWS * _excess_tails(residual[rows & table.log.valid])
    return (squares + prior * pooled) / (freedom + prior) / np.maximum(counts, 1)


def _excess_tails(residual: np.ndarray) -> float:
    """The kurtosis over that of a normal distribution, and at least 1."""
    second, fourth = (float(np.mean(residual**power)) for power in (2, 4))
    return max(1.0, float(ratio(fourth, 3 * second**2)))
