"""A policy at play in an environment that compiles."""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from dyna_cpm.core.protocols import Environment, Policy
from dyna_cpm.core.types import Memory, Observation, Percept, Step, Trajectory
from dyna_cpm.rollout.deciding import HeldDraw, decide

LARGE_WORLD = 2000
"""Entries of a state. For a smaller one, resetting every actor beats picking out those who must."""


class Episode(NamedTuple):
    """An episode in progress."""

    env_state: Any
    observation: Observation
    length: Int[Array, ""]
    previous_action: Int[Array, ""]
    previous_reward: Float[Array, ""]
    score: Float[Array, ""]

    @classmethod
    def begin(cls, env: Environment, key: PRNGKeyArray) -> "Episode":
        zero, nothing = jnp.zeros((), jnp.int32), jnp.zeros(())
        state, observation = env.reset(key)
        return cls(state, observation, zero, zero, previous_reward=nothing, score=nothing)


class Actor(NamedTuple):
    episode: Episode
    memory: Memory
    held: HeldDraw | None = None

    @classmethod
    def begin(cls, env: Environment, policy: Policy, key: PRNGKeyArray) -> "Actor":
        return cls(Episode.begin(env, key), policy.init())


class _Keys(NamedTuple):
    action: PRNGKeyArray
    step: PRNGKeyArray
    reset: PRNGKeyArray

    @classmethod
    def of(cls, key: PRNGKeyArray) -> "_Keys":
        return cls(*jax.random.split(key, 3))


def unroll(
    env: Environment,
    policy: Policy,
    actor: Actor,
    keys: PRNGKeyArray,
    time_limit: int | None = None,
    restarts: bool = True,
) -> tuple[Actor, Trajectory]:
    """A row for each key. Without `restarts`, those after an episode's last mean nothing."""
    one_step = partial(_step, env, policy, time_limit or env.spec.time_limit, restarts)
    return jax.lax.scan(one_step, actor, keys)


def unroll_together(
    env: Environment, policy: Policy, actors: Actor, keys: PRNGKeyArray
) -> tuple[Actor, Trajectory]:
    """`unroll` for [T, actors] keys. A large world is made only for an actor who needs one."""
    entries = sum(math.prod(x.shape[1:]) for x in jax.tree.leaves(actors.episode.env_state))
    if entries < LARGE_WORLD:
        return jax.vmap(partial(unroll, env, policy), (0, 1), (0, 1))(actors, keys)

    def step(actors: Actor, keys: PRNGKeyArray) -> tuple[Actor, Trajectory]:
        actors, rows = jax.vmap(partial(_step, env, policy, env.spec.time_limit, False))(
            actors, keys
        )

        def restart_one(carry: tuple[Episode, Array]) -> tuple[Episode, Array]:
            episodes, waiting = carry
            actor = waiting.argmax()
            fresh = Episode.begin(env, _Keys.of(keys[actor]).reset)
            episodes = jax.tree.map(lambda x, new: x.at[actor].set(new), episodes, fresh)
            return episodes, waiting.at[actor].set(False)

        episodes, _ = jax.lax.while_loop(
            lambda carry: carry[1].any(), restart_one, (actors.episode, rows.last)
        )
        return actors._replace(episode=episodes), rows

    return jax.lax.scan(step, actors, keys)


def _step(
    env: Environment,
    policy: Policy,
    time_limit: int,
    restarts: bool,
    actor: Actor,
    key: PRNGKeyArray,
) -> tuple[Actor, Trajectory]:
    action_key, step_key, reset_key = _Keys.of(key)
    now, valid = actor.episode, actor.episode.length < time_limit
    percept = Percept(now.observation, now.length == 0, now.previous_action, now.previous_reward)
    output, memory = policy.step(actor.memory, percept)
    if (held := actor.held) is not None:
        action_key, held_key = jax.random.split(action_key)
        held = held.renewed(percept.first, jax.random.uniform(held_key, (2,)))
    decision = decide(env.spec, output, percept, jax.random.uniform(action_key), held)

    env_state, outcome = env.step(now.env_state, decision.action, step_key)
    reward, terminated = jnp.where(valid, outcome.reward, 0.0), valid & outcome.terminated
    score = now.score + (reward if outcome.score is None else valid * outcome.score)
    length = now.length + (1 if outcome.duration is None else outcome.duration)
    if outcome.truncated is not None:
        length = jnp.where(outcome.truncated, time_limit, length)
    episode = Episode(env_state, outcome.observation, length, decision.action, reward, score)

    last = terminated | ~valid
    if restarts:
        episode = jax.tree.map(partial(jnp.where, last), Episode.begin(env, reset_key), episode)
    step = Step(percept, actor.memory, decision, reward, terminated, valid, outcome.duration)
    value = jnp.asarray(output.value, jnp.float32)
    return Actor(episode, memory, held), Trajectory(step, value, last, jnp.where(last, score, 0.0))
