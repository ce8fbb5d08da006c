"""One actor: an endless stream of episodes in one environment."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from dyna_cpm.agent.networks.agent import Agent
from dyna_cpm.core.sampling import choose
from dyna_cpm.core.spec import EnvSpec
from dyna_cpm.core.types import Decision, Environment, Memory, Observation, Outcome, Percept, Step
from dyna_cpm.envs.over_options import NO_OPTION, OverOptions
from dyna_cpm.rollout.behaviors import Behavior, Own


class Episode(NamedTuple):
    """An episode in progress."""

    env_state: Any
    observation: Observation
    length: Int[Array, ""]
    previous_action: Int[Array, ""]
    score: Float[Array, ""]

    @property
    def percept(self) -> Percept:
        return Percept(self.observation, self.length == 0, self.previous_action)


class Actor(NamedTuple):
    episode: Episode
    memory: Memory
    behavior_memory: Memory


class Finish(NamedTuple):
    """Whether an episode ended or was cut at this step, and its score if so."""

    episodes: Int[Array, "..."]
    score: Float[Array, "..."]


def begin(env: Environment, key: PRNGKeyArray) -> Episode:
    zero = jnp.zeros((), jnp.int32)
    return Episode(*env.reset(key), length=zero, previous_action=zero, score=jnp.zeros(()))


def advance(
    env: Environment, episode: Episode, action: Int[Array, ""], key: PRNGKeyArray
) -> tuple[Episode, Outcome]:
    env_state, outcome = env.step(episode.env_state, action, key)
    length, score = episode.length + 1, episode.score + outcome.reward
    if outcome.truncated is not None:
        length = jnp.where(outcome.truncated, env.spec.time_limit, length)
    return Episode(env_state, outcome.observation, length, action, score), outcome


def run_option(
    env: OverOptions, episode: Episode, choice: Int[Array, ""], key: PRNGKeyArray
) -> tuple[Episode, Outcome]:
    """Advances until the option stops. The reward is discounted to its start."""

    def is_running(carry: tuple[Episode, Outcome]) -> Array:
        # One that never stops is stopped, by when its episode is past the limit.
        is_late = carry[0].length - episode.length >= env.spec.time_limit
        return (carry[0].env_state[1] != NO_OPTION) & ~is_late

    def go_on(carry: tuple[Episode, Outcome]) -> tuple[Episode, Outcome]:
        (now, so_far), elapsed = carry, carry[0].length - episode.length
        now, outcome = advance(env, now, choice, jax.random.fold_in(key, elapsed))
        return now, outcome._replace(reward=so_far.reward + env.discount**elapsed * outcome.reward)

    first = advance(env, episode, choice, jax.random.fold_in(key, 0))
    return jax.lax.while_loop(is_running, go_on, first)


def new_actor(
    env: Environment, agent: Agent | None, behavior: Behavior, key: PRNGKeyArray
) -> Actor:
    memory = agent.architecture.blank_memory() if agent else ()
    return Actor(begin(env, key), memory, behavior.blank_memory())


def decide(
    spec: EnvSpec,
    agent: Agent | None,
    behavior: Behavior,
    epsilon: Float[Array, ""],
    memories: tuple[Memory, Memory],
    percept: Percept,
    draw: Float[Array, ""],
) -> tuple[Decision, tuple[Memory, Memory]]:
    """The behavior's decision, and the new memories of the agent and of the behavior.

    `agent` is the learner, if there is one. Its memory follows the episode whoever acts.
    """
    (memory, behavior_memory), allowed = memories, spec.allowed(percept.observation)
    own = None
    if agent is not None:
        s, memory = agent.perceive(memory, percept)
        own = Own(agent, s, agent.policy(s, allowed))
    intent, behavior_memory = behavior.intend(behavior_memory, percept, own)
    if allowed is not None:
        intent = intent * allowed / jnp.sum(intent * allowed)
    # z is not drawn here: replay draws it afresh from its posterior, given the action.
    decision = Decision(percept.previous_action, intent, epsilon, allowed)
    action = choose(decision.probabilities, draw).astype(jnp.int32)
    return decision._replace(action=action), (memory, behavior_memory)


def act(
    env: Environment,
    agent: Agent | None,
    behavior: Behavior,
    epsilon: Float[Array, ""],
    actor: Actor,
    key: PRNGKeyArray,
) -> tuple[Actor, tuple[Step, Finish]]:
    """Records one row of experience, and starts a new episode after an ending or a cut."""
    action_key, step_key, reset_key = jax.random.split(key, 3)
    percept = actor.episode.percept
    memories, draw = (actor.memory, actor.behavior_memory), jax.random.uniform(action_key)
    decision, memories = decide(env.spec, agent, behavior, epsilon, memories, percept, draw)

    valid = actor.episode.length < env.spec.time_limit
    if isinstance(env, OverOptions):
        episode, outcome = run_option(env, actor.episode, decision.action, step_key)
        duration = episode.length - actor.episode.length
    else:
        (episode, outcome), duration = advance(env, actor.episode, decision.action, step_key), None
    reward, terminated = jnp.where(valid, outcome.reward, 0.0), valid & outcome.terminated
    step = Step(percept, actor.memory, decision, reward, terminated, valid, duration=duration)

    over = terminated | ~valid
    score = jnp.where(valid, episode.score, actor.episode.score)
    finish = Finish(over.astype(jnp.int32), jnp.where(over, score, 0.0))
    episode = jax.tree.map(lambda a, b: jnp.where(over, a, b), begin(env, reset_key), episode)
    return Actor(episode, *memories), (step, finish)
