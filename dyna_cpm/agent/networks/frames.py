"""ConvDRAW (Gregor et al., 2016): a frame drawn in steps, conditioned on the model's state."""

import math
from typing import NamedTuple

import haiku as hk
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from dyna_cpm.agent.networks.layers import head, layer_norm_relu, linear
from dyna_cpm.core.settings import FrameSettings
from dyna_cpm.core.spec import Shape

MAX_SIDE = 8
"""Of the latent grid. Each of its cells draws one patch of the frame."""

Cells = Float[Array, "down across channels"]


class FrameFit(NamedTuple):
    frame: Float[Array, "*frame"]
    kl: Float[Array, ""]
    """Of the posterior from the prior, summed over steps; 0 for a sample."""


class FrameModel(hk.Module):
    def __init__(self, shape: Shape, settings: FrameSettings):
        super().__init__(name="frames")
        self._shape, self._settings = shape, settings

    def __call__(
        self, h: Float[Array, "H"], real: Float[Array, "*frame"] | None, key: PRNGKeyArray
    ) -> FrameFit:
        (rows, columns, colours), settings = self._shape, self._settings
        tall, wide = math.ceil(rows / MAX_SIDE), math.ceil(columns / MAX_SIDE)
        grid, channels = (math.ceil(rows / tall), math.ceil(columns / wide)), settings.channels
        context = linear(h, math.prod(grid) * channels, "context").reshape(*grid, channels)
        # What h says of the frame as a whole, such as its colours, goes to every cell alike.
        context = layer_norm_relu(context + linear(h, channels, "everywhere"))
        if real is not None:
            margins = (0, grid[0] * tall - rows), (0, grid[1] * wide - columns), (0, 0)
            patches = jnp.pad(real, margins, "edge").reshape(grid[0], tall, grid[1], wide, colours)
            real = patches.swapaxes(1, 2).reshape(*grid, -1)

        def draw(carry: tuple, noise: Cells) -> tuple[tuple, Array]:
            encoder, decoder, canvas = carry
            mean, spread = _gaussian(decoder.hidden, settings.latents, "prior")
            kl = jnp.zeros(())
            if real is not None:
                seen = linear(jnp.concatenate([real, real - canvas], -1), channels, "read")
                encoder = _conv_lstm(encoder, seen + decoder.hidden, "encoder")
                # The posterior is written relative to the prior, and so starts equal to it.
                shift, ratio = _gaussian(encoder.hidden, settings.latents, "posterior")
                kl = jnp.sum((shift**2 + ratio**2 - 1) / 2 - jnp.log(ratio))
                noise = shift + ratio * noise
            told = jnp.concatenate([mean + spread * noise, canvas], -1)
            decoder = _conv_lstm(decoder, context + linear(told, channels, "told"), "decoder")
            return (encoder, decoder, canvas + head(decoder.hidden, canvas.shape[-1], "write")), kl

        blank, canvas = jnp.zeros_like(context), jnp.zeros((*grid, tall * wide * colours))
        start = hk.LSTMState(blank, blank), hk.LSTMState(context, blank), canvas
        noise = jax.random.normal(key, (settings.steps, *grid, settings.latents))
        (_, _, canvas), kl = hk.scan(hk.to_module(draw)(name="step"), start, noise, unroll=2)
        frame = canvas.reshape(*grid, tall, wide, colours).swapaxes(1, 2)
        return FrameFit(frame.reshape(grid[0] * tall, -1, colours)[:rows, :columns], kl.sum())


def _gaussian(x: Cells, latents: int, name: str) -> tuple[Cells, Cells]:
    mean, raw = jnp.split(head(x, 2 * latents, name), 2, -1)
    return mean, jnp.exp(4 * jnp.tanh(raw / 4))


def _conv_lstm(state: hk.LSTMState, inputs: Cells, name: str) -> hk.LSTMState:
    """The 3 x 3 convolution is a product of shifted copies: in a loop on a CPU, XLA's is slow."""
    (down, across, channels), joined = inputs.shape, jnp.concatenate([inputs, state.hidden], -1)
    # The mean over the grid lets distant cells agree within a few steps.
    mixed = linear(joined, channels, f"{name}_mix") + linear(
        joined.mean((0, 1)), channels, f"{name}_mean"
    )
    padded = jnp.pad(mixed, [(1, 1), (1, 1), (0, 0)])
    beside = jnp.concatenate([padded[:, j : j + across] for j in range(3)], -1)
    around = jnp.concatenate([beside[i : i + down] for i in range(3)], -1)
    write, candidate, keep, read = jnp.split(linear(around, 4 * channels, name), 4, -1)
    cell = jax.nn.sigmoid(keep + 1) * state.cell + jax.nn.sigmoid(write) * jnp.tanh(candidate)
    return hk.LSTMState(jax.nn.sigmoid(read) * jnp.tanh(cell), cell)
