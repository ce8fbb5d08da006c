"""The search for the internal reward under which an agent does best by its designer's."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

Fitness = Callable[[Float[Array, "R"], PRNGKeyArray], Float[Array, "L"]]
"""From a reward's parameters, the designer's utility of one life, at each of L lifetimes."""
LIVES_AT_ONCE = 10


class Found(NamedTuple):
    best: Float[np.ndarray, "L R"]
    fitness: Float[np.ndarray, "L lives"]
    """Of new lives: on those that chose it, the best is partly the luckiest."""
    designers: Float[np.ndarray, "L lives"]
    """Of the first candidate, on the same new lives."""
    by_candidate: Float[np.ndarray, "C L"]


def best_reward(
    fitness: Fitness, candidates: Float[np.ndarray, "C R"], lives: int, seed: int
) -> Found:
    """Tries every candidate on the same lives, side by side, and separately for each lifetime."""
    search_keys, test_keys = jax.random.split(jax.random.key(seed), (2, lives))
    by_candidate = np.asarray(_try(fitness, candidates, search_keys)).mean(1)
    best = candidates[by_candidate.argmax(0)]
    tested = np.asarray(_try(fitness, np.concatenate([candidates[:1], best]), test_keys))
    return Found(best, np.diagonal(tested[1:], axis1=0, axis2=2).T, tested[0].T, by_candidate)


@partial(jax.jit, static_argnums=0)
def _try(fitness: Fitness, candidates: Array, keys: PRNGKeyArray) -> Float[Array, "C lives L"]:
    over_candidates = partial(jax.vmap(fitness, (0, None)), candidates)
    return jax.lax.map(over_candidates, keys, batch_size=LIVES_AT_ONCE).swapaxes(0, 1)
