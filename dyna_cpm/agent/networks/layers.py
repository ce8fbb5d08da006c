"""Small pieces that the networks share."""

from typing import Any, Literal

import haiku as hk
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

Purpose = Literal["input", "history", "policy", "reward", "value", "change of value"]
"""Of a layer that some other code treats apart. The last three are in PopArt's units."""


class Linear(hk.Linear):
    purpose: Purpose | None = None


def linear(
    x: Float[Array, "*batch I"],
    width: int,
    name: str,
    purpose: Purpose | None = None,
    initializer: Any = None,
) -> Float[Array, "*batch O"]:
    initializer = initializer or hk.initializers.VarianceScaling(distribution="uniform")
    layer = Linear(width, w_init=initializer, name=name)
    layer.purpose = purpose
    return layer(x)


def head(
    x: Float[Array, "*batch I"], width: int, name: str, purpose: Purpose | None = None
) -> Float[Array, "*batch O"]:
    """An output layer. It starts at zero: no preference, no value."""
    return linear(x, width, name, purpose, jnp.zeros)


def embed(
    index: Int[Array, "*batch"], count: int, width: int, name: str
) -> Float[Array, "*batch O"]:
    return hk.get_parameter(name, (count, width), init=hk.initializers.RandomUniform(-1, 1))[index]


@jax.custom_vjp
def layer_norm_relu(x: Float[Array, "*batch I"]) -> Float[Array, "*batch I"]:
    """Layer normalisation, then a rectifier. Its own gradient takes half the kernels of JAX's."""
    return _forward(x)[0]


def _forward(x: Array) -> tuple[Array, tuple[Array, Array]]:
    mean = _mean(x)
    scale = jax.lax.rsqrt(jnp.maximum(_mean(x * x) - mean * mean, 0.0) + 1e-5)
    normal = (x - mean) * scale
    return jnp.maximum(normal, 0.0), (normal, scale)


def _backward(kept: tuple[Array, Array], gradient: Array) -> tuple[Array]:
    normal, scale = kept
    gradient = jnp.where(normal > 0, gradient, 0.0)
    return (scale * (gradient - _mean(gradient) - normal * _mean(gradient * normal)),)


layer_norm_relu.defvjp(_forward, _backward)


def _mean(x: Float[Array, "*batch I"]) -> Float[Array, "*batch 1"]:
    return x.mean(-1, keepdims=True)
