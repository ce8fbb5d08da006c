"""From one observation to a feature vector."""

import math

import haiku as hk
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Shaped

from dyna_cpm.agent.networks.inputs import Inputs
from dyna_cpm.agent.networks.layers import embed, layer_norm_relu, linear
from dyna_cpm.core.settings import NetworkSettings
from dyna_cpm.core.spec import EnvSpec

MAX_PATCHES = 12
"""Along one side of a grid. A larger grid gets larger patches, further apart."""


class Encoder(hk.Module):
    def __init__(self, spec: EnvSpec, settings: NetworkSettings):
        super().__init__(name="encoder")
        self._spec, self._settings = spec, settings

    def __call__(self, inputs: Inputs) -> Float[Array, "F"]:
        width = self._settings.width
        hidden = [layer_norm_relu(self._first_layer(array)) for array in inputs.arrays]
        if inputs.view is not None:
            hidden.append(
                layer_norm_relu(linear(inputs.view.ravel().astype(jnp.float32), width, "view"))
            )
        return layer_norm_relu(jnp.stack([linear(x, width, "output") for x in hidden]).sum(0))

    @hk.transparent
    def _first_layer(self, array: Shaped[Array, "..."]) -> Float[Array, "F"]:
        width, counts = self._settings.width, self._spec.categories
        if self._spec.num_states is not None:
            return embed(array, self._spec.num_states, width, "states")
        if array.ndim == 3:
            return linear(_patches(array), self._settings.channels, "convolution").ravel()
        codes, numbers = jnp.split(array.ravel().astype(jnp.float32), [len(counts)])
        # A constant input, or normalisation would take away the vector's length.
        x = linear(jnp.append(numbers, 1.0), width, "input")
        if counts:
            rows = codes.astype(jnp.int32) + np.cumsum([0, *counts[:-1]])
            x += embed(rows, sum(counts), width, "categories").mean(0)
        return x


def _patches(grid: Shaped[Array, "rows columns channels"]) -> Float[Array, "down across patch"]:
    """In a loop on a CPU, a matrix product on these beats XLA's convolution."""
    for axis in (1, 0):
        length = grid.shape[axis]
        stride = math.ceil((length - 2) / MAX_PATCHES)
        # The kernel is widened until the last patch reaches the edge.
        kernel = max(3, stride) + (length - max(3, stride)) % stride
        cuts = [slice(start, length - kernel + start + 1, stride) for start in range(kernel)]
        grid = jnp.concatenate([grid[:, cut] if axis else grid[cut] for cut in cuts], axis=-1)
    return grid.astype(jnp.float32)
