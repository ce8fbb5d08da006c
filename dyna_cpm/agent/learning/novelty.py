"""A bonus for rarely seen observations, counted by a hash (Tang et al., 2017, "#Exploration").

It has a value of its own and only moves the policy, whose choice is still the intended action. No
row of experience, value of the task or model ever holds it.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from dyna_cpm.agent.networks.inputs import Inputs
from dyna_cpm.core.spec import EnvSpec
from dyna_cpm.core.types import Step

BUCKETS = 2**16
DIRECTIONS, CELL = 4, 0.4
"""Standardised numbers are projected on this many directions at most, and rounded to cells."""
SIGNALS = 1500.0
"""With each this many replayed changes of the reward, the bonus falls by a factor of e."""


class Novelty(NamedTuple):
    counts: Float[Array, "buckets"]
    signals: Float[Array, ""]
    """How often a replayed reward differed from the one before. After an ending they are 0."""

    @classmethod
    def start(cls) -> "Novelty":
        return cls(jnp.zeros(BUCKETS), jnp.zeros(()))

    @property
    def need(self) -> Float[Array, ""]:
        """1 while the rewards have said nothing, and soon 0 where they say much."""
        return jnp.exp(-self.signals / SIGNALS)

    def after(
        self, spec: EnvSpec, windows: Step, inputs: Inputs
    ) -> tuple["Novelty", Float[Array, "B T+1"]]:
        """Counts a batch. Also gives each row's bonus, whose mean is 0: ending costs nothing."""
        buckets = jax.vmap(jax.vmap(partial(_bucket, spec)))(inputs)
        counts, valid = self.counts.at[buckets].add(windows.valid), windows.valid
        surprise = -jnp.log1p(counts[buckets])
        bonus = surprise - jnp.sum(surprise * valid) / jnp.maximum(valid.sum(), 1)

        reward, goes_on = windows.reward, valid & ~windows.terminated
        changes = goes_on[:, :-1] & valid[:, 1:] & (reward[:, 1:] != reward[:, :-1])
        stops = valid & windows.terminated & (reward != 0)
        return Novelty(counts, self.signals + changes.sum() + stops.sum()), bonus


def _bucket(spec: EnvSpec, inputs: Inputs) -> Int[Array, ""]:
    """Grids and categories count exactly."""
    rng, (*grids, last) = np.random.default_rng(0), inputs.arrays
    exact = [*grids, last] if last.ndim != 1 else [*grids, last[: len(spec.categories)]]
    if last.ndim == 1:
        numbers = last[len(spec.categories) :].astype(jnp.float32)
        if len(numbers) > DIRECTIONS:
            numbers @= np.linalg.qr(rng.normal(size=(len(numbers), DIRECTIONS)))[0]
        exact.append(jnp.floor(numbers / CELL))
    bits = jnp.concatenate([x.ravel().astype(jnp.float32) for x in exact]).view(jnp.uint32)
    # Whole numbers differ only in their high bits, which a product would lose.
    odd = rng.integers(2**32, size=len(bits), dtype=np.uint32) | 1
    return jnp.sum((bits ^ (bits >> 16)) * odd) // np.uint32(2**32 // BUCKETS)
