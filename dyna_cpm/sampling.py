"""Sampling from uniform draws, so that one call to the generator serves a whole computation."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import ArrayLike, Float


def choose(
    weights: Float[ArrayLike, "*batch N"], draw: Float[ArrayLike, "*batch"], xp: Any = jnp
) -> Any:
    """The index on which `draw`, uniform in [0, 1), falls. Never one of weight zero."""
    edges = xp.cumsum(weights, axis=-1)
    passed = (edges > xp.asarray(draw)[..., None] * edges[..., -1:]) & (xp.asarray(weights) > 0)
    return xp.where(passed.any(-1), passed.argmax(-1), xp.argmax(weights, -1))
