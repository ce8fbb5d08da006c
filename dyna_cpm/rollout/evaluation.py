"""Plays trained agents, without exploration, and records what they predicted and what they got."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from dyna_cpm.agent.planner import Searching
from dyna_cpm.core import trees
from dyna_cpm.core.errors import NonFiniteError
from dyna_cpm.core.protocols import Environment, Policy
from dyna_cpm.core.runtime import free_memory
from dyna_cpm.core.types import Trajectory
from dyna_cpm.envs.pools import HostEnv
from dyna_cpm.rollout.episodes import (
    EVALUATION_STREAM,
    device_segments,
    first_episodes,
    host_rollout,
    host_segments,
)
from dyna_cpm.rollout.policies import is_for_host

NEGLIGIBLE_WEIGHT = 1e-5
MAX_TAIL = 20_000
MIN_EPISODES, MAX_EPISODES = 32, 32_768
STEP_BUDGET = 3_000_000
"""For each agent on a device; a tenth of it for grids and large vectors."""
SEARCH_NODES = 50_000
"""The searches of one step make about this many evaluations at most."""


class Played(NamedTuple):
    """N episodes of each agent, of which the first K steps are recorded."""

    score: Float[np.ndarray, "seeds N"]
    truncated: Bool[np.ndarray, "seeds N"]
    """Stopped without an ending, while its rewards still mattered."""
    length: Float[np.ndarray, "seeds N"]
    predicted: Float[np.ndarray, "seeds N K"]
    returns: Float[np.ndarray, "seeds N K"]
    beyond: Float[np.ndarray, "seeds N K"]
    """Where the environment cut the episode: the agent's value of the rest, discounted."""
    alive: Bool[np.ndarray, "seeds N K"]


def play(
    env: Environment | HostEnv,
    policies: Policy,
    discount: float,
    seed: int,
    episodes: int | None = None,
    recorded: int = 1,
    steps: int | None = None,
    threads: bool = True,
) -> Played:
    """Plays `episodes`, or as many as fit a budget of `steps` for each agent.

    `policies` leads with an axis of agents, or is one policy for the host. Every episode begun is
    finished. The score stops at the time limit. Returns go on past it, until the discount ends
    them or the environment does.
    """
    if isinstance(env, HostEnv) and steps is None:
        steps = 0
    width, budget = _width_and_budget(env, policies, episodes, steps)
    tally = partial(_tally, env.spec.time_limit, discount, recorded)
    with ExitStack() as stack:
        if isinstance(env, HostEnv) or is_for_host(policies):
            agents = [policies] if is_for_host(policies) else trees.unstack(policies)
            opened = partial(host_rollout, env, width, seed, threads=threads)
            pools = [stack.enter_context(opened(agent)) for agent in range(len(agents))]

            def wave(number: int) -> Played:
                return _join([tally(host_segments(*x)) for x in zip(pools, agents, strict=True)], 0)
        else:

            def wave(number: int) -> Played:
                seeds = seed + np.arange(trees.count(policies), dtype=np.int32)
                numbers = EVALUATION_STREAM + number * width + np.arange(width)
                return tally(device_segments(env, policies, seeds, numbers, evaluates=True))

        waves = [wave(0)]
        if episodes is None:
            fitting = min(budget // int(waves[0].length.max()), MAX_EPISODES)
            episodes = width * max(fitting // width, math.ceil(MIN_EPISODES / width))
        waves += map(wave, range(1, math.ceil(episodes / width)))
    played = Played(*(x[:, :episodes] for x in _join(waves, 1)))
    if not all(np.isfinite(x).all() for x in (played.returns, played.predicted, played.beyond)):
        raise NonFiniteError("A reward or a predicted value was not finite during evaluation.")
    return played


def _width_and_budget(
    env: Environment | HostEnv, policies: Policy, episodes: int | None, steps: int | None
) -> tuple[int, int]:
    """Episodes side by side, and steps for each agent."""
    is_large = env.spec.is_large
    width = MIN_EPISODES if isinstance(env, HostEnv) else 256 if is_large else 1024
    width = min(width, episodes or width)
    budget = STEP_BUDGET // (10 if is_large else 1) if steps is None else steps
    if isinstance(policies, Searching):
        search, architecture = policies.search, policies.policy.architecture
        nodes, memory = search.nodes(architecture), search.memory(architecture)
        fitting = min(SEARCH_NODES / nodes, free_memory() / 2 / memory / trees.count(policies))
        width, budget = max(1, min(width, int(fitting))), int(budget // (4 * nodes))
    return getattr(env, "size", None) or width, budget


def _tally(
    time_limit: int, discount: float, recorded: int, segments: Iterator[Trajectory]
) -> Played:
    """One episode of each actor."""
    fades = (
        math.log(NEGLIGIBLE_WEIGHT) / math.log(max(discount, 1e-9)) if discount < 1 else math.inf
    )
    horizon = max(time_limit + 1, recorded + min(fades, MAX_TAIL))
    score = tail = length = stopped = np.zeros(())
    kept, steps = [], 0
    for running, segment in first_episodes(segments):
        valid = segment.steps.valid
        rows: Any = running & valid, running & ~valid, segment.steps.reward, segment.value
        shape = -1, running.shape[-1], len(running)
        alive, at_cut, reward, value = (np.moveaxis(x, 0, -1).reshape(shape) for x in rows)
        t, steps = steps + np.arange(len(running)), steps + len(running)
        # Rewards, and below them the values at truncations, which are discounted in the same way.
        gains = np.where([alive, at_cut], [reward, value], 0.0).astype(float)
        score = score + gains[0] @ (t < time_limit)
        tail = tail + gains @ np.where(t < recorded, 0.0, discount ** np.maximum(t - recorded, 0))
        length, stopped = length + alive.sum(-1), stopped + at_cut.any(-1)
        if t[0] < recorded:
            kept.append([x[..., t < recorded] for x in (np.where(alive, value, 0.0), gains, alive)])
        if steps >= horizon:
            break
    value, returns, alive = (np.concatenate(x, axis=-1) for x in zip(*kept, strict=True))
    for t in reversed(range(returns.shape[-1])):
        returns[..., t] = tail = returns[..., t] + discount * tail
    truncated = ((stopped > 0) | (length >= horizon)) & (length < fades)
    return Played(score, truncated, length, value, returns[0], returns[1], alive)


def _join(parts: Sequence[Played], axis: int) -> Played:
    longest = max(part.alive.shape[-1] for part in parts)

    def padded(x: np.ndarray) -> np.ndarray:
        return x if x.ndim == 2 else np.pad(x, [(0, 0), (0, 0), (0, longest - x.shape[-1])])

    return Played(*(np.concatenate([*map(padded, x)], axis) for x in zip(*parts, strict=True)))
