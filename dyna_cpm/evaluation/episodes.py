"""Plays a trained agent, without exploration, and records what it predicted and what it got."""

import math
from functools import partial
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from dyna_cpm.errors import NonFiniteError
from dyna_cpm.experience.acting import advance, begin
from dyna_cpm.interfaces import Environment
from dyna_cpm.networks.agent import Agent, Architecture, Weights
from dyna_cpm.sampling import choose

SEGMENT = 8
"""Steps between two checks for whether every episode is over."""
NEGLIGIBLE_WEIGHT = 1e-5
MAX_TAIL = 20_000
MAX_EPISODES = 32_768
STEP_BUDGET = 3_000_000
EVALUATION_STREAM = 2**31
"""Folded into the seed. Training folds in its update count, which is smaller."""


class Episodes(NamedTuple):
    """N episodes of each agent, of which the first K steps are recorded."""

    score: Float[np.ndarray, "seeds N"]
    cut: Bool[np.ndarray, "seeds N"]
    """Still running, with rewards that matter, when play stopped."""
    predicted: Float[np.ndarray, "seeds N K"]
    returns: Float[np.ndarray, "seeds N K"]
    alive: Bool[np.ndarray, "seeds N K"]


class Team(Protocol):
    """Agents that each play many episodes at once. Arrays have shape [seeds, episodes, ...]."""

    def begin(self, env: Environment, width: int, seed: int, wave: int) -> tuple:
        """The players, whose last entry says which episodes are still running."""
        ...

    def segment(self, env: Environment, players: tuple) -> tuple[tuple, tuple]:
        """The players SEGMENT steps later, and each step's value, reward and whether it counted."""
        ...


class TrainedAgents(NamedTuple):
    architecture: Architecture
    weights: Weights

    def begin(self, env: Environment, width: int, seed: int, wave: int) -> tuple:
        seeds = seed + np.arange(len(self.weights.units.value_mean), dtype=np.int32)
        return begin_episodes(env, self.architecture, width, seeds, wave)

    def segment(self, env: Environment, players: tuple) -> tuple[tuple, tuple]:
        return _segment(env, self.architecture, self.weights, players)


def play(
    env: Environment,
    team: Team,
    discount: float,
    seed: int,
    episodes: int | None = None,
    recorded: int = 1,
) -> Episodes:
    """Plays `episodes`, or as many as fit a budget of steps. Every episode begun is finished.

    The score stops at the time limit. Returns go on past it, until the discount ends them.
    """
    width = min(episodes or MAX_EPISODES, 256 if env.spec.is_grid else 1024)

    def play_wave(wave: int) -> tuple[Episodes, int]:
        return _wave(env, team, team.begin(env, width, seed, wave), discount, recorded)

    first, steps = play_wave(0)
    if episodes is None:
        budget = STEP_BUDGET // (10 if env.spec.is_grid else 1)
        episodes = width * int(np.clip(budget // (width * steps), 1, MAX_EPISODES // width))
    waves = [first] + [play_wave(wave)[0] for wave in range(1, math.ceil(episodes / width))]
    longest = max(wave.alive.shape[-1] for wave in waves)

    def join(*parts: np.ndarray) -> np.ndarray:
        if parts[0].ndim == 3:
            parts = tuple(np.pad(p, [(0, 0), (0, 0), (0, longest - p.shape[-1])]) for p in parts)
        return np.concatenate(parts, axis=1)[:, :episodes]

    played = Episodes(*map(join, *waves))
    if not (np.isfinite(played.returns).all() and np.isfinite(played.predicted).all()):
        raise NonFiniteError("A reward or a predicted value was not finite during evaluation.")
    return played


def _wave(
    env: Environment, team: Team, players: tuple, discount: float, recorded: int
) -> tuple[Episodes, int]:
    """The episodes that `players` have begun, and how many steps they took."""
    fades = (
        math.log(NEGLIGIBLE_WEIGHT) / math.log(max(discount, 1e-9)) if discount < 1 else math.inf
    )
    horizon = max(env.spec.time_limit, recorded + min(fades, MAX_TAIL))
    score, tail = np.zeros(players[-1].shape), np.zeros(players[-1].shape)
    kept, steps, running = [], 0, np.ones(score.shape, bool)
    while steps < horizon and running.any():
        players, segment = team.segment(env, players)
        (value, reward, alive), running = jax.device_get((segment, players[-1]))
        t, reward = steps + np.arange(SEGMENT), reward.astype(float)
        score += reward @ (t < env.spec.time_limit)
        tail += reward @ np.where(t < recorded, 0.0, discount ** np.maximum(t - recorded, 0))
        if steps < recorded:
            kept.append([x[..., t < recorded] for x in (value, reward, alive)])
        steps += SEGMENT
    value, returns, alive = (np.concatenate(x, axis=-1) for x in zip(*kept, strict=True))
    for t in reversed(range(returns.shape[-1])):
        returns[..., t] = tail = returns[..., t] + discount * tail
    return Episodes(score, running & (fades > MAX_TAIL), value, returns, alive), steps


@partial(jax.jit, static_argnums=(1, 2))
def begin_episodes(
    env: Environment, architecture: Architecture, width: int, seeds: Array, wave: Array
) -> tuple:
    def one_player(key: Array) -> tuple:
        reset_key, key = jax.random.split(key)
        return begin(env, reset_key), architecture.blank_memory(), key, jnp.ones((), bool)

    def one_agent(seed: Array) -> tuple:
        key = jax.random.fold_in(jax.random.key(seed), jnp.uint32(EVALUATION_STREAM) + wave)
        return jax.vmap(one_player)(jax.random.split(key, width))

    return jax.vmap(one_agent)(seeds)


@partial(jax.jit, static_argnums=1)
def _segment(
    env: Environment, architecture: Architecture, weights: Weights, players: tuple
) -> tuple:
    def step(agent: Agent, player: tuple, _: None) -> tuple:
        episode, memory, key, alive = player
        key, action_key, step_key = jax.random.split(key, 3)
        s, memory = agent.observe(memory, episode.percept)
        action = choose(jax.nn.softmax(agent.policy(s)), jax.random.uniform(action_key))
        episode, reward, ended = advance(env, episode, action.astype(jnp.int32), step_key)
        record = jnp.where(alive, agent.value(s), 0.0), jnp.where(alive, reward, 0.0), alive
        return (episode, memory, key, alive & ~ended), record

    def one_player(weights: Weights, player: tuple) -> tuple:
        return jax.lax.scan(partial(step, Agent(architecture, weights)), player, length=SEGMENT)

    return jax.vmap(jax.vmap(one_player, (None, 0)))(weights, players)
