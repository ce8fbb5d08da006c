"""From a learned member to one that follows a few rules."""

from typing import Any

import numpy as np

from dyna_cpm.data.log import Log
from dyna_cpm.ope.arrays import Episodes
from dyna_cpm.ope.budgets import ByAction, prices_for, softened
from dyna_cpm.ope.members import RowPolicy, Situations
from dyna_cpm.ope.predictors import constant
from dyna_cpm.ope.rules import RuleList, fit_rules

FITTED_ROWS = 12_000
THRESHOLDS = 32
PRICE_STEPS = 7
EVIDENCE = 1.5
"""Standard errors that a rule must gain."""


def distil(
    teacher: Any,
    whole: Log,
    training: Episodes,
    most: int,
    limits: ByAction | None,
    discount: float,
) -> tuple[RowPolicy, RuleList]:
    """A teacher without memory says what each action is worth; one with it, only what it does."""
    log, rng = whole.select(training), np.random.default_rng(0)
    rows = rng.permutation(np.flatnonzero(log.valid))[:FITTED_ROWS]
    at, weights = Situations.of(log).take(rows), log.row_weights[rows]
    if isinstance(teacher, RowPolicy):
        _, preference, chances = teacher.predictions(at.encoded)
        noise = _noise(teacher, log, rows, discount)
        scores = softened(teacher, preference, chances, at.available, float(log.reward.std()))[1]
        # Where an action is not available, the policy goes on to another.
        scores = np.where(at.available, scores, scores.max(1, keepdims=True))
        q, logger = teacher.q, teacher.logger
    else:
        scores, values = (x[rows] for x in teacher.along(Situations.of(log)))
        noise, usual = 0.0, np.bincount(log.action, log.row_weights, log.num_actions)
        q, logger = constant(np.full(log.num_actions, values.mean())), constant(usual / usual.sum())

    def at_prices(prices: ByAction) -> tuple[RowPolicy, RuleList]:
        rules = fit_rules(log.schema, at.encoded, scores - prices, weights, most, THRESHOLDS, noise)
        return RowPolicy(q, logger, rules.predictor()), rules

    def usage(prices: ByAction) -> ByAction:
        member, everyone = at_prices(prices)[0], Situations.of(whole)
        assert member.preference
        preference = member.preference(everyone.encoded)
        policy = member.choose(preference, 1.0 * everyone.available, everyone.available)
        return np.average(policy, axis=0, weights=whole.row_weights)

    if limits is None:
        return at_prices(np.zeros(log.num_actions))
    highest = 1.01 * float(np.ptp(scores, axis=1).max()) + 1e-12
    return at_prices(prices_for(usage, limits, highest, PRICE_STEPS))


def _noise(teacher: RowPolicy, log: Log, rows: np.ndarray, discount: float) -> float:
    """Of the difference between two actions, each tried on an equal share of the log's rows."""
    at = Situations.of(log)
    following = log.goes_on[rows] * teacher.along(at.take((rows + 1) % len(log)))[1]
    expected = teacher.q(at.encoded[rows])[np.arange(len(rows)), log.action[rows]]
    spread = np.std(log.reward[rows] + discount * following - expected)
    return float(EVIDENCE * spread * np.sqrt(2 * log.num_actions * len(rows) / log.valid.sum()))
