"""One actor: an endless stream of episodes in one environment."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from dyna_cpm.experience.behaviors import Behavior
from dyna_cpm.interfaces import Decision, Environment, Memory, Observation, Percept, Step
from dyna_cpm.networks.agent import Agent
from dyna_cpm.sampling import choose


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
) -> tuple[Episode, Float[Array, ""], Array]:
    """The episode after `action`, the reward, and whether it ended."""
    env_state, (observation, reward, ended) = env.step(episode.env_state, action, key)
    episode = Episode(env_state, observation, episode.length + 1, action, episode.score + reward)
    return episode, reward, ended


def new_actor(
    env: Environment, agent: Agent | None, behavior: Behavior, key: PRNGKeyArray
) -> Actor:
    memory = agent.architecture.blank_memory() if agent else ()
    return Actor(begin(env, key), memory, behavior.blank_memory())


def act(
    env: Environment,
    agent: Agent | None,
    behavior: Behavior,
    epsilon: Float[Array, ""],
    actor: Actor,
    key: PRNGKeyArray,
) -> tuple[Actor, tuple[Step, Finish]]:
    """Records one row of experience, and starts a new episode after an ending or a cut.

    `agent` is the learner, if there is one. Its memory follows the episode whoever acts.
    """
    action_key, step_key, reset_key = jax.random.split(key, 3)
    percept = actor.episode.percept
    memory, own_policy = (), jnp.full(env.spec.num_actions, 1 / env.spec.num_actions)
    if agent is not None:
        s, memory = agent.observe(actor.memory, percept)
        own_policy = jax.nn.softmax(agent.policy(s))
    intent, behavior_memory = behavior.intend(actor.behavior_memory, percept, own_policy)
    # z is not drawn here: replay draws it afresh from its posterior, given the action.
    decision = Decision(percept.previous_action, intent, epsilon)
    action = choose(decision.probabilities, jax.random.uniform(action_key)).astype(jnp.int32)

    acted = actor.episode.length < env.spec.time_limit
    episode, reward, ended = advance(env, actor.episode, action, step_key)
    reward, ended = jnp.where(acted, reward, 0.0), acted & ended
    step = Step(percept, actor.memory, decision._replace(action=action), reward, ended, acted)

    over = ended | ~acted
    finish = Finish(over.astype(jnp.int32), jnp.where(over, actor.episode.score + reward, 0.0))
    episode = jax.tree.map(lambda a, b: jnp.where(over, a, b), begin(env, reset_key), episode)
    return Actor(episode, memory, behavior_memory), (step, finish)
