"""A bonus for rarely seen things, counted by a hash (Tang et al., 2017, "#Exploration").

It has a value of its own and only moves the policy, whose choice is still the intended action. No
row of experience, value of the task or model ever holds it.
"""

import math
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Shaped

from dyna_cpm.agent.networks.inputs import Inputs
from dyna_cpm.core.spec import EnvSpec
from dyna_cpm.core.types import Step

BUCKETS = 2**16
DIRECTIONS, CELL = 4, 0.4
"""Standardised numbers are projected on this many directions at most, and rounded to cells."""
MAX_SIDE = 20
"""Of a larger grid only evenly spaced cells are counted."""
LARGEST_BONUS = 30.0
"""As a multiple of the mean."""
SIGNALS = 1500.0
"""With each this many replayed changes of the reward, the bonus falls by a factor of e."""


class Novelty(NamedTuple):
    counts: Float[Array, "buckets"]
    endings: Float[Array, "3"]
    """Counted by the sign of their reward."""
    signals: Float[Array, ""]
    """How often a replayed reward differed from the one before. After an ending they are 0."""

    @classmethod
    def start(cls) -> "Novelty":
        return cls(jnp.zeros(BUCKETS), jnp.zeros(3), jnp.zeros(()))

    @property
    def need(self) -> Float[Array, ""]:
        """1 while the rewards have said nothing, and soon 0 where they say much."""
        return jnp.exp(-self.signals / SIGNALS)

    def after(
        self, spec: EnvSpec, windows: Step, inputs: Inputs
    ) -> tuple["Novelty", Float[Array, "B T"]]:
        """Counts where a batch's steps led, and gives each one's bonus. Their mean is 0."""
        valid, reward = windows.valid[:, :-1], windows.reward[:, :-1]
        terminated, sign = windows.terminated[:, :-1], jnp.sign(reward).astype(jnp.int32)
        buckets = jax.vmap(jax.vmap(partial(_buckets, spec)))(inputs)
        counts = self.counts.at[buckets[:, 1:]].add((valid & ~terminated)[..., None])
        endings = self.endings.at[sign].add(valid & terminated)

        # A place is as rare as the rarest thing in it.
        seen = jnp.where(terminated, endings[sign], counts[buckets[:, 1:]].min(-1))
        # A return pays nothing, or it would pay to stand still in a rare place.
        place = buckets.sum(-1)
        is_return = jnp.tril(place[:, 1:, None] == place[:, None, :-1]).any(-1)
        rarity = (valid & (terminated | ~is_return)) / (1 + seen)
        bonus = jnp.minimum(rarity / (rarity.mean() + 1e-20), LARGEST_BONUS)

        following = jnp.where(terminated, 0.0, windows.reward[:, 1:])
        changes = valid & (terminated | windows.valid[:, 1:]) & (following != reward)
        return Novelty(counts, endings, self.signals + changes.sum()), bonus - bonus.mean()


def _buckets(spec: EnvSpec, inputs: Inputs) -> Int[Array, "things"]:
    """The things in an observation: each cell of a grid, in its place, and the vector as one."""
    rng, hashes = np.random.default_rng(0), []
    for array in inputs.arrays:
        if array.ndim == 3:
            down, across = (math.ceil(side / MAX_SIDE) for side in array.shape[:2])
            hashes.append(_hash(array[::down, ::across].reshape(-1, array.shape[-1]), rng))
            continue
        codes, numbers = jnp.split(array.ravel().astype(jnp.float32), [len(spec.categories)])
        if len(numbers) > DIRECTIONS:
            numbers @= np.linalg.qr(rng.normal(size=(len(numbers), DIRECTIONS)))[0]
        hashes.append(_hash(jnp.append(codes, jnp.floor(numbers / CELL))[None], rng))
    return jnp.concatenate(hashes)


def _hash(things: Shaped[Array, "things N"], rng: np.random.Generator) -> Int[Array, "things"]:
    bits = things.astype(jnp.float32).view(jnp.uint32)
    odd = rng.integers(2**32, size=things.shape, dtype=np.uint32) | 1
    # Whole numbers differ only in their high bits, which a product would lose.
    hashed = jnp.sum(((bits ^ (bits >> 16)) + 1) * odd, axis=-1)
    return (hashed // np.uint32(2**32 // BUCKETS)).astype(jnp.int32)
