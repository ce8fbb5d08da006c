"""Refuses a run that would not fit in memory, before anything is allocated."""

import jax

from dyna_cpm.core.errors import UserError
from dyna_cpm.core.runtime import free_memory
from dyna_cpm.core.settings import Experiment
from dyna_cpm.rollout.fit import Loop
from dyna_cpm.rollout.sharing import Sharing


def compile_if_it_fits(loop: Loop, experiment: Experiment) -> None:
    """Shapes give the size of the state at once, and the compiler that of an update."""
    shapes, sharing = loop.state_shapes(), loop.sharing
    assert isinstance(sharing, Sharing)
    sizes = {
        "replay.capacity": _bytes(shapes.experience.replay),
        "acting.environments": _bytes(shapes.experience.actors),
        "network.width": _bytes(shapes.learner),
    }
    mesh, share = sharing.mesh, sharing.mesh.size if sharing.by_seed else 1
    # The devices of a CPU share one memory, in which a checkpoint then joins their parts.
    copies = 1 if mesh.local_devices[0].memory_stats() else len(mesh.local_devices)
    free = free_memory()
    sizes = {setting: size * copies / share for setting, size in sizes.items()}
    joined = sum(sizes.values()) if copies > 1 else 0

    def check() -> None:
        if (needed := sum(sizes.values()) + joined) > free:
            seeds = ", or --seeds" if experiment.seeds > 1 else ""
            raise UserError(
                f"This run needs at least {needed / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} "
                f"GB is free. Lower {max(sizes, key=sizes.__getitem__)}{seeds}."
            )

    check()
    sizes["replay.windows, replay.window_length or simulation.depth"] = loop.compile() * copies
    check()


def _bytes(shapes: object) -> float:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))
