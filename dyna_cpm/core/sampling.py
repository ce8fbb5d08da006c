"""Sampling from uniform draws, so that one call to the generator serves a whole computation."""

from typing import Any

from jaxtyping import Float

from dyna_cpm.core.arrays import namespace


def choose(weights: Float[Any, "*batch N"], draw: Float[Any, "*batch"]) -> Any:
    """The index on which `draw`, uniform in [0, 1), falls. Never one of weight zero."""
    xp = namespace(draw)
    edges = xp.cumsum(weights, axis=-1)
    passed = (edges > xp.asarray(draw)[..., None] * edges[..., -1:]) & (xp.asarray(weights) > 0)
    return xp.where(passed.any(-1), passed.argmax(-1), xp.argmax(weights, -1))
