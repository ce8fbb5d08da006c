"""How several devices share a run: each takes some of the seeds, or a part of every batch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from dyna_cpm.core.errors import UserError
from dyna_cpm.core.settings import Experiment

Tree = TypeVar("Tree")
DEVICES = "devices"


@dataclass(frozen=True)
class Sharing:
    mesh: Mesh
    by_seed: bool

    @classmethod
    def plan(cls, experiment: Experiment, devices: int | None) -> "Sharing":
        """By default, as many devices as the seeds fill evenly; with several processes, all."""
        known, agents, windows = jax.devices(), experiment.agents, experiment.replay.windows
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

    def sharding(self, seed_axis: int | None) -> NamedSharding:
        split = self.by_seed and seed_axis is not None and self.mesh.size > 1
        return NamedSharding(self.mesh, PartitionSpec(DEVICES) if split else PartitionSpec())

    def place(self, tree: Tree, seed_axis: int | None = 0) -> Tree:
        return jax.device_put(jax.device_get(tree), self.sharding(seed_axis))

    def over_seeds(self, function: Callable[..., Any], axes: tuple[int | None, ...]) -> Callable:
        """`jax.vmap`. Devices that have their own seeds never wait for each other."""
        mapped = jax.vmap(function, axes)
        if not self.by_seed:
            return lambda *x: jax.lax.with_sharding_constraint(mapped(*x), self.sharding(None))
        if self.mesh.size == 1:
            return mapped
        specs = tuple(self.sharding(axis).spec for axis in axes)
        out = PartitionSpec(DEVICES)
        return jax.shard_map(mapped, mesh=self.mesh, in_specs=specs, out_specs=out, check_vma=False)

    def split_batch(self, windows: Tree) -> Tree:
        """The compiler then sums the gradient over the devices."""
        if self.by_seed:
            return windows
        by_window = NamedSharding(self.mesh, PartitionSpec(DEVICES))
        return jax.lax.with_sharding_constraint(windows, by_window)
