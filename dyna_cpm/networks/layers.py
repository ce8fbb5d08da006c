"""Small pieces that the networks share."""

import haiku as hk
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

VALUE_HEAD = "value_head"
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


def activate(x: Float[Array, "*batch I"]) -> Float[Array, "*batch I"]:
    """Layer normalisation, then a rectifier."""
    return jax.nn.relu(jax.nn.standardize(x, epsilon=1e-5))
