"""A first-person picture of upright boxes, with one ray for each column."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, UInt8

HALF_WIDTH, HALF_HEIGHT = 1.4, 0.67
"""Of the picture at a depth of 1: about 110 by 68 degrees."""
EYE_HEIGHT, FADING, FAR = 0.5, 0.12, 1e6
SKY, FLOOR = np.array([185, 200, 225], np.uint8), np.array([55, 50, 50], np.uint8)


class Boxes(NamedTuple):
    corners: Float[Array, "N 2 2"]
    """The lowest (x, y) of each, then the highest."""
    present: Bool[Array, "N"]
    height: float
    colours: Float[Array, "2 3"]
    """Of a face that a ray meets by moving in x, and in y."""
    fades: bool
    """Darker with distance."""


def render(
    eye: Float[Array, "2"], facing: Float[Array, "2"], groups: Sequence[Boxes], size: int
) -> UInt8[Array, "size size 3"]:
    """`groups` go from the tallest to the lowest."""
    across = ((np.arange(size) + 0.5) / size * 2 - 1).astype(np.float32)
    rays = facing + HALF_WIDTH * across[:, None] * jnp.array([-facing[1], facing[0]])
    rise = -HALF_HEIGHT * across[:, None]
    picture, nearest = jnp.asarray(np.where(rise[..., None] > 0, SKY, FLOOR)), FAR
    for boxes in groups:
        depth, face = _first_hit(eye, rays, boxes)
        height = EYE_HEIGHT + rise * depth
        covers = (depth < nearest) & (height >= 0) & (height <= boxes.height)
        colour = boxes.colours[face] / (1 + FADING * boxes.fades * depth[:, None])
        picture = jnp.where(covers[..., None], colour.astype(jnp.uint8), picture)
        nearest = jnp.minimum(depth, nearest)
    return picture


def _first_hit(
    eye: Float[Array, "2"], rays: Float[Array, "size 2"], boxes: Boxes
) -> tuple[Float[Array, "size"], Array]:
    """A ray is in a box from its last entry into one of the two slabs until its first exit."""
    crossings = (boxes.corners - eye)[:, :, None] / jnp.where(rays == 0, 1 / FAR, rays)
    enters, leaves = crossings.min(1), crossings.max(1).min(-1)
    depth = enters.max(-1)
    depth = jnp.where(boxes.present[:, None] & (depth > 0) & (depth <= leaves), depth, FAR)
    nearest = depth.min(0)
    return nearest, jnp.any((depth == nearest) & (enters[..., 1] > enters[..., 0]), axis=0) * 1
