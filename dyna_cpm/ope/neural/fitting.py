"""Minibatch AdamW with weight averaging and early stopping, for every network fitted to a log."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from dyna_cpm.core.protocols import Learner, Source
from dyna_cpm.core.runtime import quick_compiler_options
from dyna_cpm.rollout.fit import Loop
from dyna_cpm.rollout.sharing import OneAgent

CHUNK = 25
"""Updates in one compiled call."""
AVERAGING = 0.99
PATIENCE = 4
"""Checks without a better validation loss, after which fitting stops."""

Loss = Callable[[Any, Any, Any, Any], tuple[Float[Array, ""], Any]]
"""From (network, parameters, memory, batch) to the loss and the memory for the next batch."""


class Schedule(NamedTuple):
    updates: int
    """At most."""
    check_every: int
    rate: float
    weight_decay: float


class Descent(NamedTuple):
    params: Any
    optimizer: optax.OptState

    @classmethod
    def start(cls, params: optax.Params) -> "Descent":
        return cls(params, _adam().init(params))

    def step(self, gradient: optax.Updates, rate: Array, weight_decay: float) -> "Descent":
        direction, optimizer = _adam().update(gradient, self.optimizer)

        def descend(parameter: Array, direction: Array) -> Array:
            is_matrix = parameter.ndim > 1
            return parameter - rate * (direction + is_matrix * weight_decay * parameter)

        return Descent(jax.tree.map(descend, self.params, direction), optimizer)


class Fitted(NamedTuple):
    params: optax.Params
    updates: int


def loop_for(learner: Learner, source: Source, updates: int, seed: int = 0) -> Loop:
    return Loop(learner, source, updates, seed, OneAgent(tuple(quick_compiler_options().items())))


def fit(
    loss: Loss,
    network: Any,
    params: optax.Params,
    memory: Any,
    chunks: Iterator[Any],
    validate: Callable[[optax.Params], float] | None,
    schedule: Schedule,
) -> Fitted:
    """The averaged parameters at which `validate` was least; without it, the last ones.

    `network` is a pytree of all else that the loss needs. Each of the `chunks` holds CHUNK batches.
    """
    learner = _Supervised(loss, network, params, memory, schedule.rate, schedule.weight_decay)
    first, updates = _Batches(next(chunks)), CHUNK * math.ceil(schedule.updates / CHUNK)
    feed = itertools.chain([first], map(_Batches, chunks))
    best, least, failures = Fitted(params, 0), np.inf, 0
    between_checks = max(1, schedule.check_every // CHUNK) * CHUNK
    for state, metrics in loop_for(learner, first, updates).fit(chunk=CHUNK, feed=feed):
        now = Fitted(learner.policy(state.learner), int(metrics["updates"]))
        if validate is None:
            best = now
        elif now.updates % between_checks == 0 or now.updates == updates:
            found = validate(now.params)
            failures = 0 if found < least - 1e-4 * abs(found) else failures + 1
            if found < least:
                best, least = now, found
            if failures >= PATIENCE:
                break
    return best


class _Batches(NamedTuple):
    chunk: Any

    def init(self, policy: Any, key: Array) -> tuple:
        return ()

    def sample(self, state: tuple, policy: Any, count: Array, progress: Array, key: Array) -> tuple:
        return state, jax.tree.map(lambda x: x[count % CHUNK], self.chunk), {}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Supervised:
    """Its state is the descent, the average of the parameters, and the memory."""

    loss: Loss = field(metadata={"static": True})
    network: Any
    params: optax.Params
    memory: Any
    rate: float
    weight_decay: float

    def init(self, key: Array) -> tuple:
        return Descent.start(self.params), self.params, self.memory

    def policy(self, state: tuple) -> optax.Params:
        return state[1]

    def update(self, state: tuple, batch: Any, count: Array, progress: Array, key: Array) -> tuple:
        descent, average, memory = state
        gradient_of = jax.grad(self.loss, 1, has_aux=True)
        gradient, memory = gradient_of(self.network, descent.params, memory, batch)
        rate = self.rate * jnp.minimum((count + 1) / 10, 1.0)
        descent = descent.step(gradient, rate, self.weight_decay)
        # At first the average forgets fast, so that it does not lag behind a short fit.
        newest = jnp.maximum(1 - AVERAGING, 5 / (count + 5))
        return (descent, optax.incremental_update(descent.params, average, newest), memory), {}


def _adam() -> optax.GradientTransformation:
    # On one flat vector it compiles to a few kernels instead of several for each array.
    return optax.flatten(optax.chain(optax.clip_by_global_norm(5.0), optax.scale_by_adam(b2=0.99)))
