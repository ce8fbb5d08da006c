"""Large pictures: how they are shrunk and standardised, and the convolutions that read them."""

import math
from typing import NamedTuple

import haiku as hk
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Shaped

from dyna_cpm.agent.networks.layers import layer_norm_relu, linear
from dyna_cpm.core.sizes import shrunk
from dyna_cpm.core.spec import Shape

LUMA = np.array([0.299, 0.587, 0.114], np.float32)
LAYERS = ((4, 4, 1), (3, 2, 2), (3, 1, 2))
"""Each one's kernel, stride, and multiple of `network.channels`."""


class Background(NamedTuple):
    mean: Float[Array, "rows columns channels"]
    variance: Float[Array, ""]
    """About that mean, over all the pixels."""

    def after(self, pictures: Shaped[Array, "B ..."], rate: Float[Array, ""]) -> "Background":
        mean = self.mean + rate * (pictures.mean(0) - self.mean)
        variance = (1 - rate) * self.variance + rate * jnp.mean((pictures - mean) ** 2)
        return Background(mean, variance)

    def standardise(
        self, pictures: Shaped[Array, "T ..."], before: Shaped[Array, "T ..."] | None
    ) -> Float[Array, "T ..."]:
        """Each one's change from the one `before` follows, as further channels."""
        pictures = pictures.astype(jnp.float32)
        parts = [pictures - x for x in (self.mean, before) if x is not None]
        spread = jnp.sqrt(self.variance) + 1e-3 * jnp.abs(self.mean).max() + 1e-12
        return jnp.concatenate(parts, axis=-1) / spread


def shrink(
    picture: Shaped[Array, "*batch rows columns channels"], shape: Shape, dtype: str
) -> Shaped[Array, "*batch down across colours"]:
    """Means of blocks, in the picture's own type. `shape` and `dtype` are the environment's."""
    target, batch = shrunk(shape), picture.shape[:-3]
    if picture.shape[-3:] == target:
        return picture
    x = picture.astype(jnp.float32)
    if target[-1] != shape[-1]:
        x = sum(weight * x[..., k : k + 1] for k, weight in enumerate(LUMA))
    tall, wide = (math.ceil(shape[axis] / target[axis]) for axis in (0, 1))
    beyond = [(0, tall * target[0] - shape[0]), (0, wide * target[1] - shape[1]), (0, 0)]
    x = jnp.pad(x, [(0, 0)] * len(batch) + beyond)
    blocks = x.reshape(*batch, target[0], tall, target[1], wide, target[2])
    total = sum(blocks[..., i, :, j, :] for i in range(tall) for j in range(wide))
    mean = jnp.asarray(total) / (tall * wide)
    return mean > 0 if dtype == "bool" else mean.astype(dtype)


@hk.transparent
def convolutions(
    picture: Float[Array, "rows columns channels"], channels: int
) -> Float[Array, "F"]:
    """The last layer is left for the caller to normalise."""
    x = picture
    for index, (kernel, stride, multiple) in enumerate(LAYERS):
        x = layer_norm_relu(x.ravel()).reshape(x.shape) if index else x
        # Padded, so that the last patch reaches the edge.
        beyond = [(0, max(kernel - side, (kernel - side) % stride)) for side in x.shape[:2]]
        x = jnp.pad(x, [*beyond, (0, 0)])
        x = linear(patches(x, (kernel, kernel), (stride, stride)), multiple * channels, "layer")
    return x.ravel()


def patches(
    grid: Shaped[Array, "rows columns channels"], kernels: Shape, strides: Shape
) -> Float[Array, "down across patch"]:
    """In a loop on a CPU, a matrix product on these beats XLA's convolution."""
    if kernels == strides:
        (tall, wide), (rows, columns, _) = kernels, grid.shape
        blocks = grid.reshape(rows // tall, tall, columns // wide, -1).swapaxes(1, 2)
        return blocks.reshape(*blocks.shape[:2], -1).astype(jnp.float32)
    for axis in (1, 0):
        length, kernel, stride = grid.shape[axis], kernels[axis], strides[axis]
        cuts = [slice(start, length - kernel + start + 1, stride) for start in range(kernel)]
        grid = jnp.concatenate([grid[:, cut] if axis else grid[cut] for cut in cuts], axis=-1)
    return grid.astype(jnp.float32)
