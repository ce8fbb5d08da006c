"""Reductions for losses that are written for one window and mapped over a batch of them."""

import jax
import jax.numpy as jnp
from jax.scipy.special import xlogy
from jaxtyping import Array, Float, Shaped

WINDOWS = "windows"
"""The name of the mapped axis."""

Terms = dict[str, Float[Array, ""]]
"""Losses by name."""


def batch_mean(x: Float[Array, "..."], weight: Shaped[Array, "..."]) -> Float[Array, ""]:
    """The weighted mean over this window and all the others; 0 when no weight is given."""
    x, weight = jnp.broadcast_arrays(x, weight.astype(x.dtype))
    total, mass = jax.lax.psum((jnp.sum(x * weight), jnp.sum(weight)), WINDOWS)
    return total / jnp.maximum(mass, 1e-6)


def normalize(
    advantage: Float[Array, "*shape"], weight: Shaped[Array, "..."], reward_unit: Float[Array, ""]
) -> Float[Array, "*shape"]:
    """Advantages of about unit size. Ones far smaller than the rewards are not blown up."""
    advantage = jax.lax.stop_gradient(advantage / reward_unit)
    return advantage / jnp.sqrt(batch_mean(advantage**2, weight) + 0.1**2)


def standardise(x: Float[Array, "T F"], weight: Shaped[Array, "T"]) -> Float[Array, "T F"]:
    """Each feature, over the batch. One that varies far less than the others is not blown up."""
    means = jax.vmap(batch_mean, (1, None))
    centred = x - means(x, weight)
    variance = means(centred**2, weight)
    return centred / jnp.sqrt(variance + 0.1 * variance.mean() + 1e-6)


def entropy(logits: Float[Array, "*batch A"]) -> Float[Array, "*batch"]:
    return -jnp.sum(jax.nn.softmax(logits) * jax.nn.log_softmax(logits), axis=-1)


def kl_divergence(
    target: Float[Array, "*batch N"], logits: Float[Array, "*batch N"]
) -> Float[Array, "*batch"]:
    return jnp.sum(xlogy(target, target) - target * jax.nn.log_softmax(logits), axis=-1)


def pick(
    values: Float[Array, "*batch N"], index: Shaped[Array, "*batch"]
) -> Float[Array, "*batch"]:
    """`values[..., index]`, as a sum, whose gradient needs no scatter."""
    return jnp.sum(values * jax.nn.one_hot(index, values.shape[-1]), axis=-1)
