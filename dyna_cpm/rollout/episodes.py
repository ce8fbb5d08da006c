"""Whole episodes of a policy, many side by side, on the device or from the host."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial

import jax
import numpy as np
from jaxtyping import Array, Bool, Int

from dyna_cpm.core import trees
from dyna_cpm.core.errors import UserError
from dyna_cpm.core.protocols import Environment, Policy
from dyna_cpm.core.types import Step, Trajectory
from dyna_cpm.envs.adapters.jax_pool import as_host_env
from dyna_cpm.envs.pools import HostEnv, PoolSettings
from dyna_cpm.rollout.device import Actor, unroll
from dyna_cpm.rollout.host import HostRollout

SEGMENT = 16
"""Rows between two checks for whether every episode is over."""
WIDTH, HOST_WIDTH = 1024, 32
EVALUATION_STREAM, COLLECTION_STREAM = 2**31, 2**31 + 2**30
"""Joined to the seed, so that neither repeats a run's training or the other."""


def rollout(env: Environment | HostEnv, policy: Policy, steps: int, key: Array) -> Trajectory:
    """`steps` rows from the start of an episode. When one is over the next begins."""
    with jax.enable_x64(False):
        if not isinstance(env, HostEnv):
            keys = jax.random.split(key, steps + 1)
            return unroll(env, policy, Actor.begin(env, policy, keys[0]), keys[1:])[1]
        settings = PoolSettings(env.size or 1, (int(jax.random.bits(key)),), restarts=True)
        with closing(env.open(settings)) as pool:
            return jax.tree.map(lambda x: x[:, 0], HostRollout(pool).take(policy, steps))


def first_episodes(
    segments: Iterator[Trajectory],
) -> Iterator[tuple[Bool[np.ndarray, "T ..."], Trajectory]]:
    """Each segment, after which of its rows belong to an actor's first episode, until none does."""
    running = np.True_
    for segment in segments:
        goes_on = running & np.logical_and.accumulate(~np.asarray(segment.last))
        yield np.concatenate([np.broadcast_to(running, goes_on[:1].shape), goes_on[:-1]]), segment
        if not (running := goes_on[-1]).any():
            return


def device_segments(
    env: Environment,
    policies: Policy,
    seeds: Int[np.ndarray, "agents"],
    numbers: Int[np.ndarray, "N"],
    evaluates: bool,
) -> Iterator[Trajectory]:
    """[T, agents, N] rows. An evaluation goes past the time limit, and keeps no observations."""
    actors, keys = _begin(env, policies, seeds, numbers.astype(np.uint32))
    while True:
        actors, keys, segment = _segment(env, policies, actors, keys, evaluates)
        yield jax.device_get(segment)


@contextmanager
def host_rollout(
    env: Environment | HostEnv, size: int, seed: int, agent: int = 0, **settings: bool
) -> Iterator[HostRollout]:
    """For evaluation: one episode of each environment for each `begin`."""
    env = as_host_env(env)
    seeds = seed + agent, EVALUATION_STREAM
    with closing(env.open(PoolSettings(env.size or size, seeds, False, **settings), agent)) as pool:
        yield HostRollout(pool)


def host_segments(actors: HostRollout, policy: Policy) -> Iterator[Trajectory]:
    """[1, N] rows."""
    actors.begin(policy)
    while True:
        yield actors.take(policy, 1)


def record(
    env: Environment | HostEnv, policy: Policy, episodes: int, seed: int
) -> tuple[Int[np.ndarray, "N"], Step]:
    """Each row's episode number, and the rows, in order. Every episode is played to its end."""
    job = policy, episodes, seed
    pieces = _on_host(env, *job) if isinstance(env, HostEnv) else _on_device(env, *job)
    numbers, rows = [], []
    for number, kept, steps in pieces:
        kept = kept & (number < episodes)
        numbers.append(np.broadcast_to(number, kept.shape)[kept])
        rows.append(jax.tree.map(lambda x, kept=kept: x[kept], steps._replace(memory=())))
    episode = np.concatenate(numbers)
    order = np.argsort(episode, kind="stable")
    return episode[order], jax.tree.map(lambda *x: np.concatenate(x)[order], *rows)


def _on_host(env: HostEnv, policy: Policy, episodes: int, seed: int) -> Iterator[tuple]:
    """Episodes are dealt to the actors in turn, so that short ones are not favoured."""
    size = env.size or min(episodes, HOST_WIDTH)
    with closing(env.open(PoolSettings(size, (seed, COLLECTION_STREAM), restarts=True))) as pool:
        actors, upcoming = HostRollout(pool), np.arange(size)
        while (upcoming < episodes).any():
            steps, _, last, _ = actors.take(policy, SEGMENT)
            number = upcoming + size * (last.cumsum(0) - last)
            upcoming = upcoming + size * last.sum(0)
            if pool.lengths.max() > env.spec.time_limit:
                raise UserError(
                    f"An episode of {pool.name} passed {env.spec.time_limit:,} steps. Give its "
                    "environments a time limit, and state it as the attribute time_limit."
                )
            yield number, steps.valid | last, steps


def _on_device(env: Environment, policy: Policy, episodes: int, seed: int) -> Iterator[tuple]:
    alone = jax.device_put(trees.repeat(policy, 1))
    for first in range(0, episodes, WIDTH):
        numbers = first + np.arange(WIDTH)
        segments = device_segments(env, alone, np.array([seed]), numbers, evaluates=False)
        for kept, segment in first_episodes(segments):
            yield numbers, kept, segment.steps


@jax.jit
@partial(jax.vmap, in_axes=(None, 0, 0, None))
@partial(jax.vmap, in_axes=(None, None, None, 0))
def _begin(env: Environment, policy: Policy, seed: Array, number: Array) -> tuple[Actor, Array]:
    reset_key, key = jax.random.split(jax.random.fold_in(jax.random.key(seed), number))
    return Actor.begin(env, policy, reset_key), key


@partial(jax.jit, static_argnums=4)
def _segment(
    env: Environment, policies: Policy, actors: Actor, keys: Array, evaluates: bool
) -> tuple[Actor, Array, Trajectory]:
    def one_actor(policy: Policy, actor: Actor, key: Array) -> tuple:
        keys = jax.random.split(key, 1 + (SEGMENT // 2 if evaluates else SEGMENT))
        time_limit = np.iinfo(np.int32).max // 2 if evaluates else None
        actor, rows = unroll(env, policy, actor, keys[1:], time_limit, restarts=False)
        unwanted = ["memory", "percept", "decision"] if evaluates else ["memory"]
        return actor, keys[0], rows._replace(steps=rows.steps._replace(**dict.fromkeys(unwanted)))

    one_agent = jax.vmap(one_actor, (None, 0, 0), (0, 0, 1))
    return jax.vmap(one_agent, 0, (0, 0, 1))(policies, actors, keys)
