"""From one observation to a feature vector."""

import haiku as hk
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from dyna_cpm.interfaces import Observation
from dyna_cpm.networks.layers import activate, embed, linear
from dyna_cpm.settings import NetworkSettings
from dyna_cpm.spec import EnvSpec

KERNEL = 3


class Encoder(hk.Module):
    def __init__(self, spec: EnvSpec, settings: NetworkSettings):
        super().__init__(name="encoder")
        self._spec, self._settings = spec, settings

    def __call__(self, observation: Observation) -> Float[Array, "F"]:
        width = self._settings.width
        if self._spec.num_states is not None:
            x = activate(embed(observation, self._spec.num_states, width, "states"))
        elif self._spec.is_grid:
            x = linear(_patches(observation), self._settings.channels, "convolution")
            x = activate(x.reshape(-1))
        else:
            x = activate(self._vector(observation.reshape(-1).astype(jnp.float32)))
        return activate(linear(x, width, "output"))

    @hk.transparent
    def _vector(self, vector: Float[Array, "D"]) -> Float[Array, "F"]:
        width, counts = self._settings.width, self._spec.categories
        codes, numbers = jnp.split(vector, [len(counts)])
        # A constant input, or normalisation would take away the vector's length.
        x = linear(jnp.append(numbers, 1.0), width, "input")
        if counts:
            rows = codes.astype(jnp.int32) + np.cumsum([0, *counts[:-1]])
            x += embed(rows, sum(counts), width, "categories").mean(0)
        return x


def _patches(grid: Observation) -> Float[Array, "rows columns patch"]:
    """Every 3x3 patch. In a loop on a CPU, a matrix product on these beats XLA's convolution."""
    rows, columns = grid.shape[0] - KERNEL + 1, grid.shape[1] - KERNEL + 1
    shifted = [grid[i : i + rows, j : j + columns] for i in range(KERNEL) for j in range(KERNEL)]
    return jnp.concatenate(shifted, axis=-1).astype(jnp.float32)
