"""Agents that each play many episodes at once, on the device or from the host."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from dyna_cpm.agent.networks.agent import Architecture
from dyna_cpm.agent.policy import AgentPolicy, batch_of
from dyna_cpm.core.sampling import choose
from dyna_cpm.core.types import Environment, Memory, Percept
from dyna_cpm.envs.adapters.jax_pool import open_pool
from dyna_cpm.envs.pools import HostEnv, Pool, PoolSettings
from dyna_cpm.rollout.acting import advance, begin

SEGMENT = 8
"""Steps between two checks for whether every episode is over."""
EVALUATION_STREAM = 2**31
"""Folded into the seed. Training folds in its update count, which is smaller."""
OVER, JUST_CUT, RUNNING = 0, 1, 2


class Segment(NamedTuple):
    value: Float[np.ndarray, "seeds N SEGMENT"]
    reward: Float[np.ndarray, "seeds N SEGMENT"]
    status: Int[np.ndarray, "seeds N SEGMENT"]
    """Before each step. A cut's last observation gets a value, and takes no step."""


class Team(Protocol):
    def wave(self, number: int) -> Iterator[Segment]:
        """New episodes, until all are over."""
        ...


class Decider(Protocol):
    """One agent, deciding for a batch of episodes."""

    def blank_memory(self, episodes: Int[np.ndarray, "N"]) -> Any: ...

    def decide(self, memory: Any, percepts: Percept) -> tuple[np.ndarray, np.ndarray, Any]:
        """Probabilities, values and the new memory."""
        ...


def deciders(strategy: AgentPolicy) -> list[Decider]:
    return [_AgentDecider(strategy.select(seed)) for seed in range(strategy.seeds)]


@contextmanager
def line_up(
    env: Environment | HostEnv, players: AgentPolicy | Sequence[Decider], settings: PoolSettings
) -> Iterator[Team]:
    """The agents take the seeds that count up from `opening`'s first."""
    if isinstance(players, AgentPolicy):
        if not isinstance(env, HostEnv):
            yield _DeviceTeam(env, players, settings.size, settings.seeds[0])
            return
        players = deciders(players)
    with ExitStack() as stack:
        seeds = [(settings.seeds[0] + index, EVALUATION_STREAM) for index in range(len(players))]
        openings = (replace(settings, seeds=own) for own in seeds)
        pools = [stack.enter_context(closing(open_pool(env, own))) for own in openings]
        yield _HostTeam([Player(*pair) for pair in zip(pools, players, strict=True)])


class Player:
    """One agent in one pool."""

    def __init__(self, pool: Pool, decider: Decider):
        self.pool, self._decider = pool, decider
        self._rng = np.random.default_rng([*pool.settings.seeds, 1])

    def begin(self, wave: int) -> None:
        size = self.pool.settings.size
        self._memory = self._decider.blank_memory(wave * size + np.arange(size))
        first, nothing = np.ones(size, bool), np.zeros(size, np.int32)
        self.percept = Percept._make((self.pool.reset(), first, nothing))
        self.status = np.full(size, RUNNING)

    def step(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """One column of a `Segment`."""
        status, running = self.status, self.status == RUNNING
        value = reward = np.zeros(len(status))
        self.status = np.full_like(status, OVER)
        if not status.any():
            return value, reward, status
        policy, value, self._memory = self._decider.decide(self._memory, self.percept)
        if running.any():
            if (
                not running.all()
                and (allowed := self.pool.spec.allowed(self._upcoming)) is not None
            ):
                # A vector environment plays on in new episodes, which count for nothing.
                policy = np.where(running[:, None], policy, allowed)
            action = choose(policy, self._rng.random(len(status))).astype(np.int32)
            last, self._upcoming, reward, terminated, truncated, moved = self.pool.step(action)
            self.percept = Percept._make((last, np.zeros_like(running), action))
            status = np.where(running & ~moved, JUST_CUT, status)
            self.status = np.where(running & moved & ~terminated, RUNNING - truncated, OVER)
        return value, reward, status


class _HostTeam(NamedTuple):
    players: list[Player]

    def wave(self, number: int) -> Iterator[Segment]:
        for player in self.players:
            player.begin(number)
        while any(player.status.any() for player in self.players):
            steps = np.array([[player.step() for _ in range(SEGMENT)] for player in self.players])
            yield Segment(*steps.transpose(2, 0, 3, 1))


class _AgentDecider(NamedTuple):
    strategy: AgentPolicy

    def blank_memory(self, episodes: Int[np.ndarray, "N"]) -> Memory:
        return batch_of(self.strategy.architecture.blank_memory(), len(episodes))

    def decide(self, memory: Memory, percepts: Percept) -> tuple[np.ndarray, np.ndarray, Memory]:
        policy, value, memory = _decide(self.strategy, memory, percepts)
        return np.asarray(policy), np.asarray(value), memory


_decide = jax.jit(jax.vmap(AgentPolicy.decide, (None, 0, 0)))


class _DeviceTeam(NamedTuple):
    env: Environment
    agents: AgentPolicy
    width: int
    seed: int

    def wave(self, number: int) -> Iterator[Segment]:
        seeds = self.seed + np.arange(self.agents.seeds, dtype=np.int32)
        players = _begin(self.env, self.agents.architecture, self.width, seeds, number)
        while np.any(jax.device_get(players[-1])):
            players, segment = _segment(self.env, self.agents, players)
            yield Segment(*jax.device_get(segment))


@partial(jax.jit, static_argnums=(1, 2))
def _begin(
    env: Environment, architecture: Architecture, width: int, seeds: Array, wave: Array
) -> tuple:
    def one_player(key: Array) -> tuple:
        reset_key, key = jax.random.split(key)
        return begin(env, reset_key), architecture.blank_memory(), key, jnp.int32(RUNNING)

    def one_agent(seed: Array) -> tuple:
        key = jax.random.fold_in(jax.random.key(seed), jnp.uint32(EVALUATION_STREAM) + wave)
        return jax.vmap(one_player)(jax.random.split(key, width))

    return jax.vmap(one_agent)(seeds)


@jax.jit
def _segment(env: Environment, agents: AgentPolicy, players: tuple) -> tuple:
    def step(agent: AgentPolicy, player: tuple, _: None) -> tuple:
        episode, memory, key, status = player
        key, action_key, step_key = jax.random.split(key, 3)
        policy, value, memory = agent.decide(memory, episode.percept)
        action = choose(policy, jax.random.uniform(action_key)).astype(jnp.int32)
        episode, (_, reward, terminated, truncated) = advance(env, episode, action, step_key)
        goes_on = (status == RUNNING) & ~terminated
        following = jnp.where(goes_on, status - (0 if truncated is None else truncated), OVER)
        return (episode, memory, key, following), (value, reward, status)

    def one_player(agent: AgentPolicy, player: tuple) -> tuple:
        return jax.lax.scan(partial(step, agent), player, length=SEGMENT)

    return jax.vmap(jax.vmap(one_player, (None, 0)))(agents, players)
