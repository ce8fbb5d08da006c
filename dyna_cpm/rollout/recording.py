"""Plays whole episodes of a behavior and returns their rows."""

from collections.abc import Iterator
from contextlib import closing
from functools import partial

import jax
import numpy as np
from jaxtyping import Array, Int

from dyna_cpm.core.errors import UserError
from dyna_cpm.core.types import Environment, Step
from dyna_cpm.envs.pools import HostEnv, PoolSettings
from dyna_cpm.rollout.acting import Actor, act, new_actor
from dyna_cpm.rollout.behaviors import Behavior
from dyna_cpm.rollout.host_acting import HostActors

SEGMENT = 16
WIDTH, HOST_WIDTH = 1024, 32
COLLECTION_STREAM = 2**31 + 2**30
"""Joined to the seed, so that a log repeats neither a run's training nor its evaluation."""

Piece = tuple[np.ndarray, np.ndarray, Step]
"""Rows [SEGMENT, actors], after their episodes' numbers and which of them to keep."""


def record(
    env: Environment | HostEnv, behavior: Behavior, episodes: int, seed: int
) -> tuple[Int[np.ndarray, "N"], Step]:
    """Each row's episode number, and the rows, in order. Every episode is played to its end."""
    job = behavior, episodes, seed
    pieces = _on_host(env, *job) if isinstance(env, HostEnv) else _on_device(env, *job)
    numbers, rows = [], []
    for number, kept, steps in pieces:
        numbers.append(np.broadcast_to(number, kept.shape)[kept])
        rows.append(jax.tree.map(lambda x, kept=kept: x[kept], steps))
    episode = np.concatenate(numbers)
    order = np.argsort(episode, kind="stable")
    return episode[order], jax.tree.map(lambda *x: np.concatenate(x)[order], *rows)


def _on_host(env: HostEnv, behavior: Behavior, episodes: int, seed: int) -> Iterator[Piece]:
    """Episodes are dealt to the actors in turn, so that short ones are not favoured."""
    size = env.size or min(episodes, HOST_WIDTH)
    with closing(env.open(PoolSettings(size, (seed, COLLECTION_STREAM), restarts=True))) as pool:
        actors, upcoming = HostActors(pool, None, behavior), np.arange(size)
        while (upcoming < episodes).any():
            steps, finish = actors.take(SEGMENT, None, 1.0)
            over = np.asarray(finish.episodes)
            number = upcoming + size * (over.cumsum(0) - over)
            upcoming = upcoming + size * over.sum(0)
            if pool.lengths.max() > env.spec.time_limit:
                raise UserError(
                    f"An episode of {pool.name} passed {env.spec.time_limit:,} steps. Give its "
                    "environments a time limit, and state it as the attribute time_limit."
                )
            yield number, (number < episodes) & (np.asarray(steps.valid) | (over > 0)), steps


def _on_device(env: Environment, behavior: Behavior, episodes: int, seed: int) -> Iterator[Piece]:
    for first in range(0, episodes, WIDTH):
        number = first + np.arange(WIDTH)
        running = number < episodes
        actors, keys = _begin(env, behavior, seed, number)
        while running.any():
            actors, keys, steps = _segment(env, behavior, actors, keys)
            steps = jax.device_get(steps)
            goes_on = np.logical_and.accumulate(steps.valid & ~steps.terminated)
            kept = running & np.concatenate([[running], goes_on[:-1]])
            running = running & goes_on[-1]
            yield number, kept, steps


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
