"""Policies and nuisances from counts."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Bool

from dyna_cpm.core.settings import LogExperiment
from dyna_cpm.data.log import Log
from dyna_cpm.ope.arrays import Episodes, PerAction, PerRow, ratio, restrict
from dyna_cpm.ope.assist import keeping
from dyna_cpm.ope.budgets import limits_of
from dyna_cpm.ope.counting.budget import within_budget
from dyna_cpm.ope.counting.counts import Counts, PerPair
from dyna_cpm.ope.counting.fitted_q import fit_q
from dyna_cpm.ope.counting.guard import (
    guarded,
    on_rows,
    pessimistic,
    policy_iteration,
    supported_actions,
)
from dyna_cpm.ope.dependence import intent_predicts, outcomes
from dyna_cpm.ope.engine import Evaluated, Folds, Method, Nuisances, constant_policy
from dyna_cpm.ope.logger import Logger
from dyna_cpm.ope.members import RowPolicy
from dyna_cpm.ope.scores import Scores

DOUBT = 0.25
"""Each action is given this share of one more row, as varied as any: like outcomes prove little."""
SEGMENT_DOUBT = 0.2
"""Segments are fitted too, and misplace some rows. Errors then have this much more variance."""


@dataclass(frozen=True, eq=False)
class CountingEngine:
    table: Counts
    folds: Folds
    experiment: LogExperiment
    method: Method = "counts"
    is_sound: bool = True

    @property
    def logger(self) -> Logger:
        return self.table.logger

    def shows_hidden_cause(self) -> bool:
        log, state = self.table.log, self.table.certain_state
        return intent_predicts(self.logger, state, outcomes(log, state, self.experiment.discount))

    @cached_property
    def _supported(self) -> Bool[np.ndarray, "M A"]:
        return supported_actions(self.table, self.experiment.log.min_count)

    @cached_property
    def _counts(self) -> PerPair:
        return self.table.effective_counts(self.table.log.valid)

    def learn(self, fold: int) -> RowPolicy:
        table, discount = self.table, self.experiment.discount
        rows = (self.folds != fold)[table.log.episode]
        preference, fit = policy_iteration(table, self._supported, rows, discount)
        if table.segments is not None:
            # In plain tables this gains nothing on average, and can pass up a risky gain.
            preference = pessimistic(table, preference, fit, rows, discount)
        if not self.experiment.log.is_constrained:
            preference = guarded(table, preference, rows, discount, self.experiment.log.evidence)
        return self._member(preference, fold)

    def copy_logger(self, fold: int) -> RowPolicy:
        return self._member(np.full(self.table.behavior.shape, -np.inf), fold)

    def always(self, action: int) -> Evaluated:
        return constant_policy(self.table.log, action)

    def chances(self, episodes: Episodes) -> PerAction:
        table, rows = self.table, episodes[self.table.log.episode]
        fitted = restrict(table.behavior[table.state[rows]], table.log.available[rows])
        return fitted if self.logger.chances is None else self.logger.chances[rows]

    def nuisances(self, evaluated: Evaluated, episodes: Episodes) -> Nuisances:
        """Q is fitted to the whole log, and each row's residual is that of a fit without it.

        Over held-out episodes the weighted residuals then take away the optimism of a fit to the
        rows that chose the policy.
        """
        table, log, counts = self.table, self.table.log, self._counts
        policy, _ = evaluated.decide(np.ones_like(episodes))
        fit = fit_q(table, policy, log.valid, self.experiment.discount)
        residual = log.valid * (fit.target - fit.taken) / np.maximum(1 - fit.leverage, 0.5)
        need = ratio(fit.visits * len(log.starts), table.by_state(log.row_weights))[table.state]
        weight = need * log.taken(policy) * table.inverse_propensity
        thin, needed = np.clip(2 - counts, 0, 1), fit.visits[:, None] * fit.policy
        leaned_on = np.minimum(needed, 1) / (counts + 1) * (1 - thin)
        variance = DOUBT * np.sum(leaned_on**2) * fit.target[log.valid].var()
        if table.segments is not None:
            corrections = Scores(log, np.bincount(log.episode, weight * residual))
            variance += SEGMENT_DOUBT * corrections.standard_error**2
        by_row = fit.value, fit.taken, residual, weight, log.taken(policy), table.fitted_propensity
        return Nuisances(
            *(x[episodes[log.episode]] for x in by_row),
            unsupported=(needed * np.maximum(thin, table.without_chance)).sum(0),
            model_variance=variance,
        )

    def logger_values(self) -> PerRow:
        """As a process with a single action, which leaves nothing to weight."""
        log, one = self.table.log, np.ones((len(self.table.log), 1))
        schema = log.schema.model_copy(update={"actions": [0]})
        steps = log.first, log.terminated, 0 * log.action, log.reward, one > 0, log.labels
        process = Log(schema, {}, *steps, weight=log.weight)
        blind = replace(self.table, logger=Logger(process))
        return fit_q(blind, one, log.valid, self.experiment.discount).value

    def comparisons(self, members: list[Any]) -> dict[str, np.ndarray]:
        """The best that a model promises which takes no notice of why an action was taken."""
        log = self.table.log
        if self.logger.propensity is None:
            return {}
        naive = replace(self.table, logger=Logger(log.without_backdoor()))
        supported = supported_actions(naive, self.experiment.log.min_count)
        _, fit = policy_iteration(naive, supported, log.valid, self.experiment.discount)
        return {"non_causal_model": fit.value[log.starts]}

    def _member(self, preference: PerPair, fold: int) -> RowPolicy:
        table, rows = self.table, (self.folds != fold)[self.table.log.episode]
        q = fit_q(table, on_rows(table, preference), rows, self.experiment.discount).q
        log = table.log
        logger = keeping(log) if log.schema.assists else table.lookup(table.behavior, 0.0)
        member = RowPolicy(table.lookup(q, q.mean()), logger, table.lookup(preference, -np.inf))
        limits = limits_of(self.experiment.log.budget, log)
        if limits is None or self.experiment.log.rules:
            return member
        return within_budget(table, member, preference, rows, self.experiment.discount, limits)
