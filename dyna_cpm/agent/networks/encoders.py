"""From one observation to a feature vector."""

import math

import haiku as hk
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Shaped

from dyna_cpm.agent.networks.inputs import Inputs, one_hot_categories
from dyna_cpm.agent.networks.layers import embed, layer_norm_relu, linear
from dyna_cpm.core.importing import name_of
from dyna_cpm.core.settings import NetworkSettings
from dyna_cpm.core.spec import EnvSpec

MAX_PATCHES = 12
"""Along one side of a grid. A larger grid gets larger patches, further apart."""


class Encoder(hk.Module):
    """Subclass it and write `__call__`, in Haiku, for one observation.

    It is given each picture as [rows, columns, channels] in its own units, and then one vector of
    all the rest: categories one-hot, then standardised numbers. It returns features of any shape.
    """

    def __init__(self, spec: EnvSpec, settings: NetworkSettings):
        super().__init__(name="encoder")
        self.spec, self.settings = spec, settings

    def __init_subclass__(cls):
        super().__init_subclass__()
        name_of(cls)

    def __call__(self, *arrays: Float[Array, "..."]) -> Float[Array, "..."]:
        raise NotImplementedError("An encoder needs a method __call__.")

    def features(self, inputs: Inputs) -> Float[Array, "S"]:
        *arrays, last = inputs.arrays
        last = last if last.ndim == 3 else one_hot_categories(self.spec, last)
        found = self(*(x.astype(jnp.float32) for x in (*arrays, last)))
        return layer_norm_relu(linear(found.ravel(), self.settings.width, "output"))


class DefaultEncoder(Encoder):
    @hk.name_like("__call__")
    def features(self, inputs: Inputs) -> Float[Array, "S"]:
        width = self.settings.width
        hidden = [layer_norm_relu(self._first_layer(array)) for array in inputs.arrays]
        if inputs.view is not None:
            view = inputs.view.ravel().astype(jnp.float32)
            hidden.append(layer_norm_relu(linear(view, width, "view")))
        return layer_norm_relu(jnp.stack([linear(x, width, "output") for x in hidden]).sum(0))

    @hk.transparent
    def _first_layer(self, array: Shaped[Array, "..."]) -> Float[Array, "F"]:
        width, counts = self.settings.width, self.spec.categories
        if self.spec.num_states is not None:
            return embed(array, self.spec.num_states, width, "states")
        if array.ndim == 3:
            return linear(_patches(array), self.settings.channels, "convolution").ravel()
        codes, numbers = jnp.split(array.ravel().astype(jnp.float32), [len(counts)])
        # A constant input, or normalisation would take away the vector's length.
        x = linear(jnp.append(numbers, 1.0), width, "input", purpose="input")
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
