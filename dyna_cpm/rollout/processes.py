"""Several processes, on one host or many, that train one run. The first alone writes its folder."""

from typing import TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from dyna_cpm.core.errors import UserError

Tree = TypeVar("Tree")
HEARTBEAT_SECONDS = 30


def join(coordinator: str, processes: int | None, process_id: int | None) -> None:
    """Waits for the others. The first process listens on the address given, and on no other."""
    if jax.distributed.is_initialized():
        return
    address = None if coordinator == "slurm" else coordinator
    try:
        jax.distributed.initialize(
            address,
            processes,
            process_id,
            cluster_detection_method="deactivate" if address else "slurm",
            heartbeat_timeout_seconds=HEARTBEAT_SECONDS,
            coordinator_bind_address=address,
        )
    except (RuntimeError, ValueError) as error:
        raise UserError(f"--coordinator {coordinator}: {str(error).splitlines()[0]}") from None


def is_first() -> bool:
    return jax.process_index() == 0


def to_host(tree: Tree) -> Tree:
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
