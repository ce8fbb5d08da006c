"""Sampling from uniform draws, so that one call to the generator serves a whole computation."""

import jax.numpy as jnp
from jaxtyping import Array, Float, Int


def choose(weights: Float[Array, "*batch N"], draw: Float[Array, "*batch"]) -> Int[Array, "*batch"]:
    """The index on which `draw`, uniform in [0, 1), falls. Never one of weight zero."""
    edges = jnp.cumsum(weights, axis=-1)
    passed = (edges > draw[..., None] * edges[..., -1:]) & (weights > 0)
    return jnp.where(passed.any(-1), passed.argmax(-1), weights.argmax(-1))
