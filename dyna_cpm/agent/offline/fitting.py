"""Minibatch AdamW with weight averaging and early stopping, for every network fitted to a log."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from dyna_cpm.core.runtime import compiled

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

    def step(self, gradient: optax.Updates, rate: Array, weight_decay: Array) -> "Descent":
        direction, optimizer = _adam().update(gradient, self.optimizer)

        def descend(parameter: Array, direction: Array) -> Array:
            is_matrix = parameter.ndim > 1
            return parameter - rate * (direction + is_matrix * weight_decay * parameter)

        return Descent(jax.tree.map(descend, self.params, direction), optimizer)


class Fitted(NamedTuple):
    params: optax.Params
    updates: int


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
    state = _start(params), params, memory
    best, least, failures = Fitted(params, 0), np.inf, 0
    between_checks = max(1, schedule.check_every // CHUNK) * CHUNK
    for done in range(CHUNK, schedule.updates + CHUNK, CHUNK):
        rates = schedule.rate, schedule.weight_decay
        state = _run(loss, network, state, next(chunks), done - CHUNK, *rates)
        if validate is None:
            best = Fitted(state[1], done)
        elif done % between_checks == 0 or done >= schedule.updates:
            found = validate(state[1])
            failures = 0 if found < least - 1e-4 * abs(found) else failures + 1
            if found < least:
                best, least = Fitted(state[1], done), found
            if failures >= PATIENCE:
                break
    return best


def _adam() -> optax.GradientTransformation:
    # On one flat vector it compiles to a few kernels instead of several for each array.
    return optax.flatten(optax.chain(optax.clip_by_global_norm(5.0), optax.scale_by_adam(b2=0.99)))


_start = compiled(Descent.start)


@partial(compiled, static_argnums=0)
def _run(
    loss: Loss, network: Any, state: tuple, batches: Any, done: int, rate: Array, decay: Array
) -> tuple:
    def update(state: tuple, now: tuple) -> tuple[tuple, None]:
        (descent, average, memory), (count, batch) = state, now
        gradient, memory = jax.grad(loss, 1, has_aux=True)(network, descent.params, memory, batch)
        descent = descent.step(gradient, rate * jnp.minimum((count + 1) / 10, 1.0), decay)
        # At first the average forgets fast, so that it does not lag behind a short fit.
        newest = jnp.maximum(1 - AVERAGING, 5 / (count + 5))
        return (descent, optax.incremental_update(descent.params, average, newest), memory), None

    return jax.lax.scan(update, state, (done + jnp.arange(CHUNK), batches))[0]
