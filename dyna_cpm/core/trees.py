"""Pytrees whose arrays lead with an axis of agents or of episodes."""

from collections.abc import Sequence
from types import EllipsisType

import jax
import numpy as np
from jax.core import Tracer


def count(tree: object) -> int:
    return len(jax.tree.leaves(tree)[0])


def is_traced(tree: object) -> bool:
    return any(isinstance(x, Tracer) for x in jax.tree.leaves(tree))


def select[Tree](tree: Tree, index: int | slice | EllipsisType) -> Tree:
    """A copy. It is cut on the host, which compiles nothing."""
    return jax.device_put(jax.tree.map(lambda x: np.array(np.asarray(x)[index]), tree))


def unstack[Tree](tree: Tree) -> list[Tree]:
    return [select(tree, index) for index in range(count(tree))]


def stack[Tree](trees: Sequence[Tree], axis: int = 0) -> Tree:
    return jax.tree.map(lambda *x: np.stack(x, axis), *trees)


def repeat[Tree](tree: Tree, times: int) -> Tree:
    """Along a new first axis, on the host."""
    return jax.tree.map(lambda x: np.repeat(np.asarray(x)[None], times, axis=0), tree)


def zeros[Tree](like: Tree, *shape: int) -> Tree:
    """With these first axes, on the host. `like` may be traced."""
    return jax.tree.map(lambda x: np.zeros((*shape, *x.shape), x.dtype), like)


def append[Tree](earlier: Tree, final: Tree) -> Tree:
    return jax.tree.map(lambda xs, x: jax.numpy.concatenate([xs, x[None]]), earlier, final)
