"""Several processes, on one host or many, that train one run. The first alone writes its folder."""

import jax
import numpy as np
from jax.experimental import multihost_utils


def is_first() -> bool:
    return jax.process_index() == 0


def to_host[Tree](tree: Tree) -> Tree:
    """Whole NumPy arrays. Every process must ask."""
    if jax.process_count() == 1:
        return jax.tree.map(np.asarray, tree)
    return multihost_utils.process_allgather(tree, tiled=True)


def anyone(*flags: bool) -> list[bool]:
    """Whether any process raised each flag. It waits for all of them."""
    if jax.process_count() == 1:
        return list(flags)
    return multihost_utils.process_allgather(np.array(flags)).any(0).tolist()


def wait_for_all() -> None:
    anyone(False)
