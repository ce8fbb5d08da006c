"""From one observation to a feature vector."""

import math

import haiku as hk
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Shaped

from dyna_cpm.agent.networks.inputs import Inputs, one_hot_categories
from dyna_cpm.agent.networks.layers import embed, layer_norm_relu, linear
from dyna_cpm.agent.networks.pictures import convolutions, patches
from dyna_cpm.core.importing import name_of
from dyna_cpm.core.settings import NetworkSettings
from dyna_cpm.core.sizes import holds_codes, is_large
from dyna_cpm.core.spec import EnvSpec

MAX_PATCHES = 12
"""Along one side of a grid. A larger grid gets larger patches, further apart."""
CODES = 16
"""Whole numbers below this may be codes, and each gets a channel."""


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
        hidden = [layer_norm_relu(self._first_layer(*x)) for x in enumerate(inputs.arrays)]
        if inputs.view is not None:
            view = self._with_codes(0, inputs.view).ravel().astype(jnp.float32)
            hidden.append(layer_norm_relu(linear(view, width, "view")))
        return layer_norm_relu(jnp.stack([linear(x, width, "output") for x in hidden]).sum(0))

    @hk.transparent
    def _first_layer(self, index: int, array: Shaped[Array, "..."]) -> Float[Array, "F"]:
        width, counts = self.settings.width, self.spec.categories
        if self.spec.num_states is not None:
            return embed(array, self.spec.num_states, width, "states")
        if self.settings.large_pictures and is_large(self.spec.shapes[index]):
            return convolutions(array, self.settings.channels)
        if array.ndim == 3:
            found = _coarse_patches(self._with_codes(index, array))
            return linear(found, self.settings.channels, "convolution").ravel()
        codes, numbers = jnp.split(array.ravel().astype(jnp.float32), [len(counts)])
        # A constant input, or normalisation would take away the vector's length.
        x = linear(jnp.append(numbers, 1.0), width, "input", purpose="input")
        if counts:
            rows = codes.astype(jnp.int32) + np.cumsum([0, *counts[:-1]])
            x += embed(rows, sum(counts), width, "categories").mean(0)
        return x

    @hk.transparent
    def _with_codes(self, index: int, grid: Shaped[Array, "..."]) -> Shaped[Array, "..."]:
        """A small whole number is one-hot, and any other is still read as a brightness."""
        if not (self.settings.codes and holds_codes(self.spec, index)):
            return grid
        grid = grid.astype(jnp.float32)
        one_hot = (grid[..., None] == np.arange(CODES)).reshape(*grid.shape[:2], -1)
        return jnp.concatenate([one_hot, grid / CODES], axis=-1)


def _coarse_patches(grid: Shaped[Array, "rows columns C"]) -> Float[Array, "down across patch"]:
    strides = [math.ceil((length - 2) / MAX_PATCHES) for length in grid.shape[:2]]
    # The kernel is widened until the last patch reaches the edge.
    kernels = [
        max(3, stride) + (length - max(3, stride)) % stride
        for length, stride in zip(grid.shape, strides, strict=False)
    ]
    return patches(grid, tuple(kernels), tuple(strides))
