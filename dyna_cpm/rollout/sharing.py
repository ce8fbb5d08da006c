"""How several devices share a run: each takes some of the seeds, or a part of every batch."""

from collections.abc import Callable
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from dyna_cpm.core import trees
from dyna_cpm.core.errors import UserError

DEVICES = "devices"


@dataclass(frozen=True)
class Sharing:
    mesh: Mesh
    by_seed: bool
    source_axis: int | None = None
    """0 where each agent has a source of its own."""
    compiler_options: tuple[tuple[str, Any], ...] = ()

    @classmethod
    def plan(cls, agents: int, windows: int, devices: int | None) -> "Sharing":
        """By default, as many devices as the seeds fill evenly; with several processes, all."""
        known = jax.devices()
        if jax.process_count() > 1:
            devices = len(known)
        elif devices is None:
            devices = max(n for n in range(1, len(known) + 1) if agents % n == 0)
        if devices > len(known):
            raise UserError(f"--devices is {devices}, but JAX has only {len(known)}. Lower it.")
        if agents % devices and windows % devices:
            raise UserError(
                f"{devices} devices can share neither {agents} seeds nor {windows} windows evenly. "
                f"Make --seeds or replay.windows a multiple of {devices}."
            )
        mesh = Mesh(np.array(known[:devices]), (DEVICES,), axis_types=(AxisType.Auto,))
        return cls(mesh, by_seed=agents % devices == 0)

    @property
    def devices(self) -> int:
        return self.mesh.size

    def sharding(self, seed_axis: int | None) -> NamedSharding:
        split = self.by_seed and seed_axis is not None and self.mesh.size > 1
        return NamedSharding(self.mesh, PartitionSpec(DEVICES) if split else PartitionSpec())

    def place[Tree](self, tree: Tree, seed_axis: int | None = 0) -> Tree:
        return jax.device_put(jax.device_get(tree), self.sharding(seed_axis))

    def over_agents(self, function: Callable[..., Any], axes: tuple[int | None, ...]) -> Callable:
        """`jax.vmap`. Devices that have their own seeds never wait for each other."""
        mapped = jax.vmap(function, axes)
        if not self.by_seed:
            return lambda *x: jax.lax.with_sharding_constraint(mapped(*x), self.sharding(None))
        if self.mesh.size == 1:
            return mapped
        specs = tuple(self.sharding(axis).spec for axis in axes)
        out = PartitionSpec(DEVICES)
        return jax.shard_map(mapped, mesh=self.mesh, in_specs=specs, out_specs=out, check_vma=False)

    def split_batch[Tree](self, windows: Tree) -> Tree:
        """The compiler then sums the gradient over the devices."""
        if self.by_seed:
            return windows
        by_window = NamedSharding(self.mesh, PartitionSpec(DEVICES))
        return jax.lax.with_sharding_constraint(windows, by_window)

    def stack[Tree](self, each: list[Tree]) -> Tree:
        return trees.stack(each)

    def unstack[Tree](self, tree: Tree) -> list[Tree]:
        """Copies."""
        return _unstack(tree)

    def to_consume[Tree](self, state: Tree) -> Tree:
        return state


@dataclass(frozen=True)
class OneAgent:
    """In place of `Sharing`: no axis of agents, and devices left to the caller."""

    compiler_options: tuple[tuple[str, Any], ...] = ()
    devices = 1
    source_axis = None

    def sharding(self, seed_axis: int | None) -> None:
        return None

    def place[Tree](self, tree: Tree, seed_axis: int | None = 0) -> Tree:
        return tree

    def over_agents(self, function: Callable[..., Any], axes: tuple[int | None, ...]) -> Callable:
        return function

    def split_batch[Tree](self, windows: Tree) -> Tree:
        return windows

    def stack[Tree](self, each: list[Tree]) -> Tree:
        return each[0]

    def unstack[Tree](self, tree: Tree) -> list[Tree]:
        return [_copy(tree)]

    def to_consume[Tree](self, state: Tree) -> Tree:
        """A copy, since the caller may have kept the state."""
        return _copy(state)


@jax.jit
def _unstack[Tree](tree: Tree) -> list[Tree]:
    return [jax.tree.map(itemgetter(index), tree) for index in range(trees.count(tree))]


@jax.jit
def _copy[Tree](tree: Tree) -> Tree:
    return jax.tree.map(jax.numpy.copy, tree)
