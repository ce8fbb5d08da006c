"""For episodes whose past matters, or whose observations do not repeat: the history model."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Float

from dyna_cpm.core.settings import LogExperiment
from dyna_cpm.data.log import Log
from dyna_cpm.ope.arrays import Episodes, PerAction, PerRow, backward_sum, restrict
from dyna_cpm.ope.budgets import ByAction, limits_of, prices_for
from dyna_cpm.ope.counting.counts import Counts
from dyna_cpm.ope.counting.fitted_q import fit_q
from dyna_cpm.ope.dependence import intent_predicts, outcomes, predicts, propensity_varies
from dyna_cpm.ope.engine import Evaluated, Folds, Method, Nuisances, side_by_side
from dyna_cpm.ope.linear import balancing_weights, on_policy_values, regression
from dyna_cpm.ope.logger import Logger
from dyna_cpm.ope.members import Situations
from dyna_cpm.ope.neural.histories import CERTAIN, Histories
from dyna_cpm.ope.neural.history_model import HistoryModel
from dyna_cpm.ope.neural.prediction import Reading, Simulation, play, read, value_samples
from dyna_cpm.ope.neural.recurrent_policy import RecurrentPolicy
from dyna_cpm.ope.recurrent_member import RecurrentMember

RARE_CHANCE = 0.003
"""A simulated action that the logger took less often than this is not supported."""
MEMORY_MARGIN = 0.02
"""In spreads of the return."""
FIT, LEARN, COPY, READ, PLAY, BLIND, VALUE = range(7)
"""Streams of random numbers."""


@dataclass(frozen=True, eq=False)
class HistoryEngine:
    table: Counts
    folds: Folds
    experiment: LogExperiment
    histories: Histories
    models: list[HistoryModel]
    """For each fold, the model of the others."""
    readings: list[Reading]
    """Each model's, of the fold that it did not see."""
    method: Method = "history model"

    @classmethod
    def fitted(cls, table: Counts, folds: Folds, experiment: LogExperiment) -> "HistoryEngine":
        log = table.log
        returns = backward_sum(log.reward, experiment.discount * log.goes_on)
        histories = Histories(log, table.logger.z, returns, experiment)

        def fit(fold: int) -> tuple[HistoryModel, Reading]:
            rng = np.random.default_rng([experiment.seed, FIT, fold])
            model = histories.fit_model(folds != fold, rng)
            return model, read(histories, model, folds == fold, rng)

        models, readings = zip(*side_by_side(fit, range(experiment.seeds)), strict=True)
        return cls(table, folds, experiment, histories, list(models), list(readings))

    @property
    def logger(self) -> Logger:
        return self.table.logger

    @property
    def log(self) -> Log:
        return self.logger.log

    def shows_hidden_cause(self) -> bool:
        log, state = self.log, self.table.state
        if self.logger.z is None or log.schema.assists:
            return False
        if self.table.recur:
            return intent_predicts(self.logger, state, outcomes(log, state, self._discount))
        held_out, (histories, model) = self.folds == 0, self._blind
        reading = read(histories, model, held_out, self._rng(READ))
        return self._predicts_errors(self.logger.z[held_out[log.episode]], held_out, reading)

    @property
    def is_sound(self) -> bool:
        """The propensity of the action taken is no backdoor, so it must have nothing to tell."""
        return self._propensity_tells_nothing

    @cached_property
    def _propensity_tells_nothing(self) -> bool:
        log = self.log
        if self.logger.z is not None or log.propensity is None:
            return True
        held_out, reading = self.folds == 0, self.readings[0]
        is_likelier = log.propensity[held_out[log.episode]] > reading.chance
        if self.table.recur:
            return not propensity_varies(log)
        return not (propensity_varies(log) or self._predicts_errors(is_likelier, held_out, reading))

    def learn(self, fold: int) -> RecurrentMember:
        model, reading = self.models[fold], self.readings[fold]
        log = self.log.select(self.folds == fold)
        noise = np.sqrt(np.average((log.reward - reading.reward) ** 2, weights=log.row_weights))
        training, rng = self.folds != fold, self._rng(LEARN, fold)
        kinds = [False, True] if self.experiment.network.memory else [False]
        learned = (
            self.histories.learn_policy(model, training, noise, x, rng, self._limits) for x in kinds
        )
        policies = [self._within_budget(policy, fold) for policy in learned]

        def merit(policy: RecurrentPolicy) -> float:
            """Memory must earn its place: it is also one more way to exploit the model's errors."""
            value = play(self.histories, model, policy, training, self._rng(PLAY)).returns.mean()
            return value - policy.settings.memory * MEMORY_MARGIN * float(policy.units[1])

        return RecurrentMember(max(policies, key=merit))

    def copy_logger(self, fold: int) -> RecurrentMember:
        log, chances = self.log, self.logger.chances
        if log.schema.assists or chances is None:
            chances = np.eye(log.num_actions)[log.intended if log.schema.assists else log.action]
        copy = self._imitate(restrict(chances, log.available), fold)
        return RecurrentMember(self._within_budget(copy, fold))

    def always(self, action: int) -> Evaluated:
        return Evaluated.of(RecurrentMember(self.histories.constant_policy(action)), self.log)

    def chances(self, episodes: Episodes) -> PerAction:
        log = self.log
        usual = np.bincount(log.action, log.row_weights, log.num_actions)
        known, rows = self.logger.chances, episodes[log.episode]
        return restrict(usual, log.available[rows]) if known is None else known[rows]

    def nuisances(self, evaluated: Evaluated, episodes: Episodes) -> Nuisances:
        """Each fold's rows get theirs from the model that was fitted without that fold."""
        log, rows = self.log, episodes[self.log.episode]
        network, policy, mismatch = self._as_network(evaluated, episodes)
        simulations = [
            play(self.histories, model, network, episodes, self._rng(PLAY, fold))
            for fold, model in enumerate(self.models)
        ]
        by_row, folds = np.zeros((4, len(log))), np.unique(self.folds[episodes]).tolist()
        for fold in folds:
            found = self._on_fold(fold, network, simulations[fold])
            by_row[:, (self.folds == fold)[log.episode]] = found
        value, residual, weight, propensity = by_row[:, rows]

        claims = np.array([simulation.returns.mean() for simulation in simulations])
        steps = np.mean([simulation.occupancy.sum(1).mean() for simulation in simulations])
        variance = claims.var(ddof=1) / len(claims) + (steps * mismatch) ** 2 * residual.var()
        return Nuisances(
            value=value,
            q=value,
            residual=residual,
            weight=weight,
            chance=policy[np.arange(len(policy)), log.action[rows]],
            fitted_propensity=np.maximum(propensity, RARE_CHANCE)
            if self.logger.z is None
            else None,
            unsupported=np.mean([self._unsupported(simulations[fold]) for fold in folds], axis=0),
            model_variance=float(variance),
            simulated=float(claims.mean()),
        )

    def logger_values(self) -> PerRow:
        values = np.zeros(len(self.log))
        for fold, reading in enumerate(self.readings):
            log = self.log.select(self.folds == fold)
            rows = (self.folds == fold)[self.log.episode]
            values[rows] = on_policy_values(log, _states(log, reading), self._discount)
        return values

    def comparisons(self, members: list[Any]) -> dict[str, np.ndarray]:
        """What the same policy is worth in a model without z, and in one without memory."""
        log, found = self.log, {}
        is_simulated = isinstance(members[0], RecurrentMember)
        if is_simulated and self.logger.z is not None and not log.schema.assists:
            (histories, model), everything = self._blind, self.folds >= 0
            simulations = (
                play(histories, model, x.network, everything, self._rng(PLAY)) for x in members
            )
            found["non_causal_model"] = np.concatenate([x.returns for x in simulations])
        if self.table.recur:
            policies = (member.along(Situations.of(log))[0] for member in members)
            fits = [fit_q(self.table, policy, log.valid, self._discount) for policy in policies]
            found["one_step_model"] = np.mean([fit.value[log.starts] for fit in fits], axis=0)
        return found

    @property
    def _discount(self) -> float:
        return self.experiment.discount

    @cached_property
    def _blind(self) -> tuple[Histories, HistoryModel]:
        """The non-causal model, which is not told the logger's mind."""
        histories = replace(self.histories, backdoor=None)
        return histories, histories.fit_model(self.folds != 0, self._rng(BLIND))

    @property
    def _limits(self) -> ByAction | None:
        return limits_of(self.experiment.log.budget, self.log)

    def _within_budget(self, policy: RecurrentPolicy, fold: int) -> RecurrentPolicy:
        """Learning comes close to the limits. Prices on the logits take away what is still over."""
        if (limits := self._limits) is None:
            return policy

        def at_prices(prices: ByAction) -> RecurrentPolicy:
            return replace(policy, greedy=np.bool_(False), prices=prices.astype(np.float32))

        def usage(prices: ByAction) -> ByAction:
            model, everything = self.models[fold], self.folds >= 0
            played = play(self.histories, model, at_prices(prices), everything, self._rng(PLAY))
            reached = np.cumprod(played.survival, axis=1) / np.maximum(played.survival, 1e-30)
            return np.bincount(played.action.ravel(), reached.ravel(), len(limits)) / reached.sum()

        return at_prices(prices_for(usage, limits, CERTAIN, steps=10))

    def _as_network(
        self, evaluated: Evaluated, episodes: Episodes
    ) -> tuple[RecurrentPolicy, PerAction, float]:
        """Only a network can act in a simulation, so any other policy is imitated.

        Also the policy's probabilities on these episodes, and the share of choices that differ.
        """
        if isinstance(evaluated.member, RecurrentMember):
            return evaluated.member.network, evaluated.decide(episodes)[0], 0.0
        log, (policy, _) = self.log, evaluated.decide(np.ones_like(episodes))
        network = self._imitate(policy, fold=None)
        copied, _ = RecurrentMember(network).along(Situations.of(log))
        mismatch = np.average(np.abs(copied - policy).sum(1) / 2, weights=log.row_weights)
        return network, policy[episodes[log.episode]], float(mismatch)

    def _imitate(self, policy: PerAction, fold: int | None) -> RecurrentPolicy:
        """From the other folds, or with no fold from nine groups in ten."""
        log = self.log
        training = self.folds != fold if fold is not None else log.groups % 10 != 1
        network = self.histories.imitate(policy, training, self._rng(COPY, fold or 0))
        is_choice = fold is None or log.schema.assists
        return replace(
            network, greedy=np.bool_(is_choice and policy[log.valid].max(1).min() > 0.999)
        )

    def _on_fold(
        self, fold: int, policy: RecurrentPolicy, simulation: Simulation
    ) -> Float[np.ndarray, "4 n"]:
        """Values, residuals, weights and propensities.

        A residual sets what followed against what the model imagines, so that the errors of the
        linear `value` cancel in it.
        """
        log, reading = self.log.select(self.folds == fold), self.readings[fold]
        model, rng = self.models[fold], self._rng(VALUE, fold)
        value = regression(*value_samples(self.histories, model, policy, simulation, rng))
        values = value(_states(log, reading))
        imagined = reading.reward + self._discount * reading.survival * value(reading.next_s)
        residual = log.valid * (log.reward + self._discount * log.following(values) - imagined)
        weight = balancing_weights(log, reading.h, simulation)
        # The simulated return is the model's estimate; `value` only spreads it over the starts.
        level = simulation.returns.mean() - value(simulation.s[:, 0]).mean()
        return np.stack([values + level, residual, weight, reading.chance])

    def _unsupported(self, simulation: Simulation) -> Float[np.ndarray, "A"]:
        """Steps with an action that the logger all but never took there. Leaving the log's range,
        or outlasting the simulation, counts as one such step."""
        actions, occupancy = self.log.num_actions, simulation.occupancy
        is_rare = simulation.chance < min(RARE_CHANCE, 0.03 / actions)
        rare = np.bincount(simulation.action.ravel(), (occupancy * is_rare).ravel(), actions)
        lost = np.maximum((occupancy * simulation.strays).max(1), occupancy[:, -1])
        return rare / len(occupancy) + lost.mean() / np.sqrt(actions)

    def _predicts_errors(self, candidate: np.ndarray, episodes: Episodes, reading: Reading) -> bool:
        log = self.log.select(episodes)
        errors = [log.reward - reading.reward, reading.survival - ~log.terminated]
        return predicts(log, 0 * log.action, candidate.astype(int), errors)

    def _rng(self, stream: int, fold: int = 0) -> np.random.Generator:
        return np.random.default_rng([self.experiment.seed, stream, fold])


def _states(log: Log, reading: Reading) -> Float[np.ndarray, "n S"]:
    """A cut's last row lacks the logger's mind, so the model's own guess stands in for it."""
    is_cut = ~log.valid & ~log.first
    return np.where(is_cut[:, None], np.roll(reading.next_s, 1, axis=0), reading.s)
