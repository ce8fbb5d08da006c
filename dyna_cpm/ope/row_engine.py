"""For logs of one step: cross-fitted models of the reward and of the logger, and no simulation."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dyna_cpm.core.settings import LogExperiment
from dyna_cpm.data.log import Log
from dyna_cpm.ope.arrays import Episodes, PerAction, PerRow, ratio, restrict
from dyna_cpm.ope.budgets import limits_of, priced_on_rows, some_of
from dyna_cpm.ope.dependence import intent_predicts
from dyna_cpm.ope.engine import Evaluated, Folds, Method, Nuisances, constant_policy, side_by_side
from dyna_cpm.ope.estimators import corrected_scores, return_spread
from dyna_cpm.ope.logger import Logger
from dyna_cpm.ope.members import RowPolicy
from dyna_cpm.ope.row_models import fit_row_models
from dyna_cpm.ope.scores import Scores
from dyna_cpm.ope.users_models import UsersModels

CAUTIONS = (0.0, 0.03, 0.1, 0.3, 1.0, 10.0)
"""In spreads of the reward. The last is in effect the logger's favourite action."""
SHARED_NOISE = 0.75
LARGEST_WEIGHT = 30.0
"""In choosing among those. The value that is reported is not clipped."""


class Predictions(NamedTuple):
    """For each row, by models that did not see it."""

    q: PerAction
    chances: PerAction
    """The logger's."""


@dataclass(frozen=True, eq=False)
class RowEngine:
    logger: Logger
    folds: Folds
    experiment: LogExperiment
    policies: list[RowPolicy]
    """For each fold, the models of the others."""
    own: Predictions
    for_values: Predictions
    """The same, or those of the user's models."""
    method: Method = "row models"
    is_sound: bool = True

    @classmethod
    def fitted(
        cls, logger: Logger, folds: Folds, experiment: LogExperiment, users: UsersModels
    ) -> "RowEngine":
        log = logger.log
        theirs = users.cross_fit(log, folds)
        q, chances = (np.zeros(log.available.shape, np.float32) for _ in range(2))

        def fit(fold: int) -> RowPolicy:
            rows = folds == fold
            policy = fit_row_models(logger, ~rows, experiment.seed + fold)
            q[rows], chances[rows] = policy.q(log.encoded[rows]), policy.logger(log.encoded[rows])
            return policy

        policies = side_by_side(fit, range(experiment.seeds))
        own = Predictions(q, restrict(np.maximum(chances, 0), log.available))
        for_values = Predictions(*(a if b is None else b for a, b in zip(own, theirs, strict=True)))
        return cls(logger, folds, experiment, policies, own, for_values)

    @property
    def log(self) -> Log:
        return self.logger.log

    def shows_hidden_cause(self) -> bool:
        q, chances = self.own
        residual = self.log.reward - self.log.taken(q)
        is_shown = self.log.schema.assists
        return not is_shown and intent_predicts(self.logger, chances.argmax(1), [residual])

    def learn(self, fold: int) -> RowPolicy:
        """The degree of caution whose gain on the other folds has the best lower bound."""
        (q, chances), others = self.own, self.folds != fold
        log, spread = self.log.select(others), self.log.reward.std()
        # Against the proposal alone, every other action has a logarithm of about -28.
        spread /= 10 if log.schema.assists else 1
        least_chance = 0.0 if log.schema.assists else min(0.01, 0.1 / log.num_actions)
        unguarded = self.policies[fold]._replace(least_chance=least_chance)
        candidates = [unguarded._replace(caution=spread * caution) for caution in CAUTIONS]
        if not self.experiment.log.rules:
            candidates.append(unguarded.copying())
        limits = limits_of(self.experiment.log.budget, self.log)
        if limits is not None and not self.experiment.log.rules:
            rows = some_of(others)
            candidates = [
                priced_on_rows(x, self.log, rows, q[rows], chances[rows], limits)
                for x in candidates
            ]

        def lower_bound(candidate: RowPolicy) -> float:
            policy = candidate.choose(q[others], chances[others], log.available)
            found = self._nuisances(policy, others)
            found = found._replace(
                weight=np.minimum(found.weight, LARGEST_WEIGHT), model_variance=0.0
            )
            scores = corrected_scores(log, found, return_spread(log, 1.0) ** 2)
            gain = (scores - Scores(log, log.reward)).estimate
            return gain.mean - self.experiment.log.evidence * (gain.mean - gain.low)

        best = max(reversed(candidates), key=lower_bound) if log.groups.max() else candidates[-1]
        if best.prices is None or limits is None:
            return best
        # Its prices so far are those of the other folds' models.
        rows = some_of(self.folds >= 0)
        _, preference, logger = best.predictions(self.log.encoded[rows])
        return priced_on_rows(best, self.log, rows, preference, logger, limits)

    def copy_logger(self, fold: int) -> RowPolicy:
        return self.policies[fold].copying()

    def always(self, action: int) -> Evaluated:
        return constant_policy(self.log, action)

    def chances(self, episodes: Episodes) -> PerAction:
        return (self.own.chances if self.logger.chances is None else self.logger.chances)[episodes]

    def nuisances(self, evaluated: Evaluated, episodes: Episodes) -> Nuisances:
        found = self._nuisances(evaluated.decide(episodes)[0], episodes)
        if evaluated.member is None:
            return found
        # With many features the members follow the same noise, so their errors are correlated.
        gains = self.log.weights[episodes] * (found.weight - 1) * found.residual
        by_group = np.bincount(self.log.groups[episodes], gains)
        shared = SHARED_NOISE * float(np.sum(by_group**2)) / len(gains) / len(self.log)
        return found._replace(model_variance=found.model_variance + shared)

    def logger_values(self) -> PerRow:
        return self.log.reward

    def comparisons(self, members: list[Any]) -> dict[str, np.ndarray]:
        return {}

    def _nuisances(self, policy: PerAction, rows: Episodes) -> Nuisances:
        q, fitted = (x[rows] for x in self.for_values)
        log, possible, logged = self.log, self.logger.possible[rows], self.logger.propensity
        reward, weights, action = log.reward[rows], log.weights[rows], log.action[rows]
        taken = np.arange(len(action)), action
        # Nothing shows what an action does where it had no chance: the logger's reward stands in.
        value = np.einsum("na,na->n", policy, np.where(possible, q, reward[:, None]))
        unsupported = np.average(policy * ~possible, axis=0, weights=weights)
        fitted_propensity = np.maximum(fitted[taken], min(0.01, 1 / np.sqrt(len(log)) / 2))
        weight = policy[taken] / (fitted_propensity if logged is None else logged[rows])
        # Weights average 1. What they clearly lack belongs to actions with next to no chance.
        total = Scores(log.select(rows), weight)
        lacking = 1 - unsupported.sum() - total.mean - 2.5 * total.standard_error
        unsupported += max(lacking, 0) * ratio(policy.sum(0), policy.sum())
        residual, missed = reward - q[taken], 0.0
        if (chances := self.logger.chances) is not None:
            # The rows of large weight that chance did not bring would have added this variance.
            # The reward model is least sure there, so its residuals elsewhere are no guide.
            is_rare = possible & (chances[rows] < 1 / LARGEST_WEIGHT)
            squares = is_rare * policy**2 / np.maximum(chances[rows], 1 / len(log))
            shortfall = np.mean(weights**2 * (squares.sum(1) - is_rare[taken] * weight**2))
            variance = min(np.ptp(reward) ** 2 / 4, 4 * (q.var() + residual.var()))
            missed = float(variance * np.clip(shortfall / len(log), 0, 1))
        by_row = value, q[taken], residual, weight, policy[taken], fitted_propensity
        return Nuisances(*by_row, unsupported=unsupported, model_variance=missed)
