"""Small pieces that the networks share."""

import haiku as hk
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

VALUE_HEAD = "value_head"
CHANGE_HEAD = f"change_{VALUE_HEAD}"
"""Gives a difference of two values."""
REWARD_HEAD = "reward_head"


def linear(x: Float[Array, "*batch I"], width: int, name: str) -> Float[Array, "*batch O"]:
    initializer = hk.initializers.VarianceScaling(distribution="uniform")
    return hk.Linear(width, w_init=initializer, name=name)(x)


def head(x: Float[Array, "*batch I"], width: int, name: str) -> Float[Array, "*batch O"]:
    """An output layer. It starts at zero: no preference, no value."""
    return hk.Linear(width, w_init=jnp.zeros, name=name)(x)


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
    """As a product, which on a CPU is several times as fast as a reduction."""
    return jnp.dot(x, jnp.full(x.shape[-1], 1 / x.shape[-1]), precision="highest")[..., None]
