"""Plays whole episodes of a behavior and returns their rows."""

from functools import partial

import jax
import numpy as np
from jaxtyping import Array, Int

from dyna_cpm.experience.acting import Actor, act, new_actor
from dyna_cpm.experience.behaviors import Behavior
from dyna_cpm.interfaces import Environment, Step

SEGMENT = 16
WIDTH = 1024


def record(
    env: Environment, behavior: Behavior, episodes: int, seed: int
) -> tuple[Int[np.ndarray, "N"], Step]:
    """Each row's episode number, and the rows, in order. Every episode is played to its end."""
    numbers, rows = [], []
    for first in range(0, episodes, WIDTH):
        number = first + np.arange(WIDTH)
        running = number < episodes
        actors, keys = _begin(env, behavior, seed, number)
        while running.any():
            actors, keys, steps = _segment(env, behavior, actors, keys)
            steps = jax.device_get(steps)
            goes_on = np.logical_and.accumulate(steps.acted & ~steps.ended)
            kept = running & np.concatenate([[running], goes_on[:-1]])
            running = running & goes_on[-1]
            numbers.append(np.broadcast_to(number, kept.shape)[kept])
            rows.append(jax.tree.map(lambda x, kept=kept: x[kept], steps))
    episode = np.concatenate(numbers)
    order = np.argsort(episode, kind="stable")
    return episode[order], jax.tree.map(lambda *x: np.concatenate(x)[order], *rows)


@jax.jit
def _begin(
    env: Environment, behavior: Behavior, seed: Array, numbers: Array
) -> tuple[Actor, Array]:
    def one(number: Array) -> tuple[Actor, Array]:
        reset_key, key = jax.random.split(jax.random.fold_in(jax.random.key(seed), number))
        return new_actor(env, None, behavior, reset_key), key

    return jax.vmap(one)(numbers)


@jax.jit
def _segment(
    env: Environment, behavior: Behavior, actors: Actor, keys: Array
) -> tuple[Actor, Array, Step]:
    keys = jax.vmap(partial(jax.random.split, num=SEGMENT + 1), out_axes=1)(keys)
    step = partial(act, env, None, behavior, behavior.exploration(jax.numpy.ones(())))
    actors, (steps, _) = jax.lax.scan(jax.vmap(step), actors, keys[1:])
    return actors, keys[0], steps
