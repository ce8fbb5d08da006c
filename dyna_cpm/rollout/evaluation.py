"""Plays trained agents, without exploration, and records what they predicted and what they got."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from dyna_cpm.agent.policy import AgentPolicy
from dyna_cpm.core.errors import NonFiniteError
from dyna_cpm.core.runtime import free_memory
from dyna_cpm.core.types import Environment
from dyna_cpm.envs.pools import HostEnv, PoolSettings
from dyna_cpm.rollout.teams import (
    JUST_CUT,
    RUNNING,
    SEGMENT,
    Decider,
    Segment,
    line_up,
)

NEGLIGIBLE_WEIGHT = 1e-5
MAX_TAIL = 20_000
MIN_EPISODES, MAX_EPISODES = 32, 32_768
STEP_BUDGET = 3_000_000
"""For each agent on a device; a tenth of it for grids."""
SEARCH_NODES = 50_000
"""The searches of one step make about this many evaluations at most."""


class Episodes(NamedTuple):
    """N episodes of each agent, of which the first K steps are recorded."""

    score: Float[np.ndarray, "seeds N"]
    truncated: Bool[np.ndarray, "seeds N"]
    """Stopped without an ending, while its rewards still mattered."""
    overtime: Bool[np.ndarray, "seeds N"]
    """Still running at the time limit."""
    predicted: Float[np.ndarray, "seeds N K"]
    returns: Float[np.ndarray, "seeds N K"]
    beyond: Float[np.ndarray, "seeds N K"]
    """Where the environment cut the episode: the agent's value of the rest, discounted."""
    alive: Bool[np.ndarray, "seeds N K"]


def play(
    env: Environment | HostEnv,
    players: AgentPolicy | Sequence[Decider],
    discount: float,
    seed: int,
    episodes: int | None = None,
    recorded: int = 1,
    host_steps: int = 0,
    threads: bool = True,
) -> Episodes:
    """Plays `episodes`, or as many as fit a budget: `host_steps` for an environment on the host.

    Every episode begun is finished. The score stops at the time limit. Returns go on past it,
    until the discount ends them or the environment does.
    """
    if isinstance(env, HostEnv):
        width, budget = env.size or min(episodes or MIN_EPISODES, MIN_EPISODES), host_steps
    else:
        width = min(episodes or MAX_EPISODES, 256 if env.spec.is_grid else 1024)
        budget = STEP_BUDGET // (10 if env.spec.is_grid else 1)
    if isinstance(players, AgentPolicy) and (search := players.search):
        nodes, memory = search.nodes(players.architecture), search.memory(players.architecture)
        budget = int(budget // (4 * nodes))
        if not (isinstance(env, HostEnv) and env.size):
            fitting = min(SEARCH_NODES / nodes, free_memory() / 2 / memory / players.seeds)
            width = max(1, min(width, int(fitting)))

    with line_up(env, players, PoolSettings(width, (seed,), False, threads)) as team:
        first, steps = _wave(team.wave(0), env.spec.time_limit, discount, recorded)
        if episodes is None:
            fitting = min(budget // steps, MAX_EPISODES)
            episodes = width * max(fitting // width, math.ceil(MIN_EPISODES / width))
        waves = [first]
        while len(waves) * width < episodes:
            waves.append(_wave(team.wave(len(waves)), env.spec.time_limit, discount, recorded)[0])
    longest = max(wave.alive.shape[-1] for wave in waves)

    def join(*parts: np.ndarray) -> np.ndarray:
        if parts[0].ndim == 3:
            parts = tuple(np.pad(p, [(0, 0), (0, 0), (0, longest - p.shape[-1])]) for p in parts)
        return np.concatenate(parts, axis=1)[:, :episodes]

    played = Episodes(*map(join, *waves))
    if not all(np.isfinite(x).all() for x in (played.returns, played.predicted, played.beyond)):
        raise NonFiniteError("A reward or a predicted value was not finite during evaluation.")
    return played


def _wave(
    segments: Iterable[Segment], time_limit: int, discount: float, recorded: int
) -> tuple[Episodes, int]:
    """The episodes, and how many steps the longest took."""
    fades = (
        math.log(NEGLIGIBLE_WEIGHT) / math.log(max(discount, 1e-9)) if discount < 1 else math.inf
    )
    horizon = max(time_limit + 1, recorded + min(fades, MAX_TAIL))
    score = tail = length = stopped = np.zeros(())
    kept, steps = [], 0
    for value, reward, status in segments:
        t, alive, at_cut = steps + np.arange(SEGMENT), status == RUNNING, status == JUST_CUT
        # Rewards, and below them the values at cuts, which are discounted in the same way.
        gains = np.where([alive, at_cut], [reward, value], 0.0).astype(float)
        score = score + gains[0] @ (t < time_limit)
        tail = tail + gains @ np.where(t < recorded, 0.0, discount ** np.maximum(t - recorded, 0))
        length, stopped = length + alive.sum(-1), stopped + at_cut.any(-1)
        if steps < recorded:
            kept.append([x[..., t < recorded] for x in (np.where(alive, value, 0.0), gains, alive)])
        steps += SEGMENT
        if steps >= horizon:
            break
    value, returns, alive = (np.concatenate(x, axis=-1) for x in zip(*kept, strict=True))
    for t in reversed(range(returns.shape[-1])):
        returns[..., t] = tail = returns[..., t] + discount * tail
    truncated = ((stopped > 0) | (length >= horizon)) & (length < fades)
    return Episodes(
        score, truncated, length > time_limit, value, returns[0], returns[1], alive
    ), int(length.max())
