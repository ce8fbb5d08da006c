"""Rows that wait to be learned from, in a queue for each actor.

Actors on the host do not yield rows at one rate: a truncation adds a row, and a step on which a
vector environment restarts yields none. The learner takes the same number from each.
"""

from typing import Any

import jax
import numpy as np
from jaxtyping import Bool


class Backlog:
    def __init__(self, actors: int):
        self.counts = np.zeros(actors, int)
        self._arrays: list[np.ndarray] = []

    def push(self, rows: Any, which: Bool[np.ndarray, "actors"]) -> None:
        """`rows` is a pytree whose arrays lead with an actor axis."""
        leaves, self._structure = jax.tree.flatten(rows)
        if not self._arrays:
            self._arrays = [np.zeros((1, *x.shape), x.dtype) for x in leaves]
        if self.counts.max() == len(self._arrays[0]):
            self._arrays = [np.concatenate([x, x]) for x in self._arrays]
        actors = np.flatnonzero(which)
        places = self.counts[actors]
        for array, leaf in zip(self._arrays, leaves, strict=True):
            array[places, actors] = leaf[actors]
        self.counts += which

    def pop(self, count: int) -> Any:
        """Each actor's oldest rows: [count, actors, ...]."""
        oldest, left = [x[:count].copy() for x in self._arrays], self.counts.max() - count
        for array in self._arrays:
            array[:left] = array[count : count + left]
        self.counts -= count
        return jax.tree.unflatten(self._structure, oldest)
