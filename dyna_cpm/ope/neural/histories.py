"""A log's episodes as training data: fits a history model or a policy to some of them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from dyna_cpm.core.runtime import compiled
from dyna_cpm.core.settings import LogExperiment
from dyna_cpm.core.spec import EnvSpec
from dyna_cpm.data.log import Log
from dyna_cpm.ope.neural import imagination
from dyna_cpm.ope.neural.columns import Columns, Row, tabulate
from dyna_cpm.ope.neural.fitting import CHUNK, Loss, Schedule, fit, loop_for
from dyna_cpm.ope.neural.history_model import HistoryModel, Transition, model_loss
from dyna_cpm.ope.neural.lanes import (
    READING_LANES,
    TRAINING_LANES,
    WINDOW,
    reading_windows,
    training_windows,
)
from dyna_cpm.ope.neural.recurrent_policy import Example, RecurrentPolicy, Seen, imitation_loss

Episodes = Bool[np.ndarray, "E"]
VALIDATION_ROWS = 16_000
MAX_FIT_UPDATES = 3000
STARTS = 4096
"""First rows from which simulations begin."""
LEARNING_LANES = 96
POLICY_RATE = 4e-3
CERTAIN = 50
"""A gap between logits that leaves no chance."""
CAUTION = 2.5
"""Turns `log.evidence` into the price of an action that the logger seldom took."""


@dataclass(frozen=True, eq=False)
class Histories:
    log: Log
    backdoor: Int[np.ndarray, "N"] | None
    """What joins the observation in z."""
    returns: Float[np.ndarray, "N"]
    experiment: LogExperiment

    @cached_property
    def _table(self) -> tuple[Columns, Row, Int[np.ndarray, "N"]]:
        if self.log.schema.assists:
            return tabulate(self.log, None, late=len(self.log.schema.category_counts) - 1)
        return tabulate(self.log, self.backdoor, late=None)

    def rows(self, index: np.ndarray) -> Row:
        return jax.tree.map(lambda x: x[index], self._table[1])

    def transitions(self, index: np.ndarray, counted: np.ndarray | bool = True) -> Transition:
        log = self.log
        outcome = log.reward[index].astype(np.float32), self._table[2][index], log.terminated[index]
        weight = (log.row_weights[index] * counted).astype(np.float32)
        after = (index + 1) % len(log)
        following = self.rows(after), log.valid[after]
        return Transition._make((self.rows(index), log.action[index], *outcome, *following, weight))

    def starts(self, episodes: Episodes, rng: np.random.Generator, count: int = STARTS) -> Row:
        """Drawn by weight, evenly spaced so that every episode gets its share."""
        edges = np.cumsum(self.log.weights * episodes)
        draws = (rng.permutation(count) + rng.random()) / count * edges[-1]
        return self.rows(self.log.starts[np.searchsorted(edges, draws)])

    def fit_model(self, training: Episodes, rng: np.random.Generator) -> HistoryModel:
        """The other episodes only say when to stop."""
        settings = self.experiment.network.model_copy(update={"memory": True})
        model = HistoryModel(self._table[0], settings)
        params = _init_model(model, self.transitions(np.arange(2)), _key(rng))
        decay = self.experiment.optimizer.weight_decay
        return self._fit(model_loss, model, params, self.transitions, training, decay, rng)

    def imitate(
        self, probabilities: Float[np.ndarray, "N A"], training: Episodes, rng: np.random.Generator
    ) -> RecurrentPolicy:
        """A policy that acts with these probabilities, as far as what it is shown explains them."""
        log, policy = self.log, self._blank_policy(memory=True)

        def examples(index: np.ndarray, counted: np.ndarray | bool = True) -> Example:
            previous = log.action[index - 1]
            seen = Seen._make(
                (log.encoded[index], log.available[index], log.first[index], previous)
            )
            targets = probabilities[index], self.returns[index], log.row_weights[index] * counted
            return Example._make((seen, *(x.astype(np.float32) for x in targets)))

        params = _init_policy(policy, _key(rng))
        return self._fit(imitation_loss, policy, params, examples, training, 0.1, rng)

    def learn_policy(
        self,
        model: HistoryModel,
        training: Episodes,
        reward_noise: float,
        memory: bool,
        rng: np.random.Generator,
        limits: Float[np.ndarray, "A"] | None = None,
    ) -> RecurrentPolicy:
        """By policy gradient inside `model`."""
        policy, settings = self._blank_policy(memory), self.experiment.log
        decisions = np.sum(self.log.valid & training[self.log.episode])
        caution = CAUTION * settings.evidence / np.sqrt(decisions)
        poor = np.quantile(self.returns[self.log.valid], 0.05)
        terms = self.experiment.discount, caution, reward_noise, poor, POLICY_RATE
        objective = imagination.Objective._make((*map(float, terms), limits))
        restarts = imagination.Restarts(
            jax.device_put(self.starts(training, rng)), objective.discount
        )
        source = imagination.Imagining(model, restarts, self.starts(training, rng, LEARNING_LANES))
        learner = imagination.PolicyGradient(model, policy, objective)
        loop = loop_for(learner, source, settings.updates, int(rng.integers(2**31)))
        *_, (state, _) = loop.fit(chunk=CHUNK)
        # A budget may have to split like situations.
        return replace(learner.policy(state.learner), greedy=np.bool_(limits is None))

    def constant_policy(self, action: int) -> RecurrentPolicy:
        policy = self._blank_policy(memory=False)
        prices = CERTAIN * (np.arange(self.log.num_actions) != action).astype(np.float32)
        return replace(policy, params=_init_policy(policy, jax.random.key(0)), prices=prices)

    def _blank_policy(self, memory: bool) -> RecurrentPolicy:
        log, returns = self.log, self.returns[self.log.valid]
        shape, counts = log.encoded.shape[1:], tuple(log.schema.category_counts)
        units = np.array([returns.mean(), returns.std() or abs(returns.mean()) or 1], np.float32)
        spec = EnvSpec(log.num_actions, 1, shape, categories=counts)
        settings = self.experiment.network.model_copy(update={"memory": memory})
        return RecurrentPolicy(spec, settings, *jax.device_put((units, np.bool_(False))))

    def _fit(
        self,
        loss: Loss,
        network: Any,
        params: Any,
        gather: Callable[..., Any],
        training: Episodes,
        weight_decay: float,
        rng: np.random.Generator,
    ) -> Any:
        log, lengths = self.log, np.bincount(self.log.episode)
        checked = ~training & (np.cumsum(lengths * ~training) - lengths < VALIDATION_ROWS)
        windows = reading_windows(log, checked)
        validation = [gather(*next(windows))]
        validation += [gather(*x) for x, _ in zip(windows, range(16), strict=False)]

        def validate(params: Any) -> float:
            memory, total = network.blank_memory(READING_LANES), 0.0
            for window in validation:
                found, memory = _validation_loss(loss, network, params, memory, window)
                total += float(found)
            return total

        one_pass = lengths[training].sum() // (TRAINING_LANES * WINDOW)
        rate = self.experiment.optimizer.learning_rate
        schedule = Schedule(
            MAX_FIT_UPDATES, int(np.clip(2 * one_pass, 25, 100)), rate, weight_decay
        )
        chunks = map(gather, training_windows(log, training, rng))
        memory = network.blank_memory(TRAINING_LANES)
        fitted = fit(loss, network, params, memory, chunks, validate, schedule)
        return replace(network, params=fitted.params)


def _key(rng: np.random.Generator) -> Any:
    return jax.random.key(rng.integers(2**31))


_init_model, _init_policy = compiled(HistoryModel.init), compiled(RecurrentPolicy.init)
_validation_loss = compiled(lambda loss, *arguments: loss(*arguments), static_argnums=0)
