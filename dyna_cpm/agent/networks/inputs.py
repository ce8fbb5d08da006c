"""Prepares observations for the encoder, by statistics of those seen so far.

A user's numbers are standardised. A grid gets a *view*: its surroundings as seen from the cell
that is the only one of its kind, which in most games is the player.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Shaped

from dyna_cpm.agent.networks.pictures import Background
from dyna_cpm.core.settings import NetworkSettings
from dyna_cpm.core.sizes import is_large, shrunk
from dyna_cpm.core.spec import EnvSpec
from dyna_cpm.core.types import Observation

FOCUS_UPDATES = 50
"""The kind of cell to look from is settled after this many updates."""


class InputStatistics(NamedTuple):
    """A field is None where it is not needed."""

    mean: Float[Array, "numbers"] | None = None
    variance: Float[Array, "numbers"] | None = None
    uniqueness: Float[Array, "kinds"] | None = None
    """For each kind of cell, the share of frames in which exactly one cell fits it best."""
    peak: Float[Array, "grids"] | None = None
    """The largest magnitude in each grid, for a model that generates them."""
    backgrounds: dict[str, Background] | None = None
    """Of the large pictures, by their place among the arrays."""
    is_flag: Bool[Array, "numbers"] | None = None
    """The number has only ever been 0 or 1. Scaled by its spread, a rare 1 would drown the rest."""


class Inputs(NamedTuple):
    arrays: list[Shaped[Array, "..."]]
    view: Shaped[Array, "side side channels"] | None


def initial_statistics(
    spec: EnvSpec, settings: NetworkSettings, generates: bool
) -> InputStatistics:
    statistics = InputStatistics()
    if spec.parts and len(spec.shapes[-1]) == 1:
        numbers = spec.shapes[-1][0] - len(spec.categories)
        statistics = InputStatistics(jnp.zeros(numbers), jnp.ones(numbers))
        if settings.codes:
            statistics = statistics._replace(is_flag=jnp.ones(numbers, bool))
    if spec.is_grid and settings.view_radius:
        statistics = statistics._replace(uniqueness=jnp.zeros(len(_kinds(spec))))
    if spec.is_grid and generates:
        statistics = statistics._replace(peak=jnp.zeros(sum(len(x) == 3 for x in spec.shapes)))
    if settings.large_pictures:
        large = {str(k): shrunk(x) for k, x in enumerate(spec.shapes) if is_large(x)}
        blank = {k: Background(jnp.zeros(shape), jnp.ones(())) for k, shape in large.items()}
        statistics = statistics._replace(backgrounds=blank)
    return statistics


def track_inputs(
    spec: EnvSpec,
    statistics: InputStatistics,
    observations: Observation,
    real: Bool[Array, "B T"],
    count: Int[Array, ""],
) -> InputStatistics:
    """Adds a batch of windows to the mean of `count` earlier ones."""
    (mean, variance, uniqueness, peak, backgrounds, is_flag), rate = statistics, 1 / (count + 1)
    arrays = jax.tree.leaves(observations)
    if mean is not None and variance is not None:
        numbers = arrays[-1][..., len(spec.categories) :]
        share = (real / jnp.maximum(real.sum(), 1))[..., None]
        mean += rate * jnp.sum(share * (numbers - mean), axis=(0, 1))
        variance = (1 - rate) * variance + rate * jnp.sum(share * (numbers - mean) ** 2, (0, 1))
        if is_flag is not None:
            is_flag &= ((numbers == 0) | (numbers == 1) | ~real[..., None]).all((0, 1))
    if uniqueness is not None:
        grids = arrays[0][:, 0].astype(jnp.float32)
        fit = grids.reshape(len(grids), -1, grids.shape[-1]) @ _kinds(spec).T
        unique = jnp.sum(fit == fit.max(1, keepdims=True), axis=1) == 1
        uniqueness += rate * (count < FOCUS_UPDATES) * (unique.mean(0) - uniqueness)
    if peak is not None:
        largest = [jnp.abs(grid.astype(jnp.float32)).max() for grid in arrays[: len(peak)]]
        peak = jnp.maximum(peak, jnp.stack(largest))
    if backgrounds is not None:
        backgrounds = {k: x.after(arrays[int(k)][:, 0], rate) for k, x in backgrounds.items()}
    return InputStatistics(mean, variance, uniqueness, peak, backgrounds, is_flag)


def prepare(
    spec: EnvSpec, settings: NetworkSettings, statistics: InputStatistics, observation: Observation
) -> Inputs:
    arrays, view = jax.tree.leaves(observation), None
    if statistics.mean is not None and statistics.variance is not None:
        codes, numbers = jnp.split(arrays[-1], [len(spec.categories)])
        # The floor keeps a constant's rounding errors small; arcsinh tames a rare outlier.
        spread = jnp.sqrt(statistics.variance) + 1e-6 * jnp.abs(statistics.mean) + 1e-12
        if statistics.is_flag is not None:
            spread = jnp.where(statistics.is_flag, 1.0, spread)
        arrays[-1] = jnp.concatenate([codes, jnp.arcsinh((numbers - statistics.mean) / spread)])
    if statistics.uniqueness is not None:
        kind = jnp.asarray(_kinds(spec))[statistics.uniqueness.argmax()]
        view = _view(arrays[0], kind, settings.view_radius)
    return Inputs(arrays, view)


def unit_grids(statistics: InputStatistics, observation: Observation) -> list[Float[Array, "..."]]:
    """The observation's grids, scaled to a largest magnitude of 1."""
    peaks = [] if statistics.peak is None else jnp.where(statistics.peak > 0, statistics.peak, 1.0)
    return [grid / peak for grid, peak in zip(jax.tree.leaves(observation), peaks, strict=False)]


def as_numbers(spec: EnvSpec, statistics: InputStatistics, inputs: Inputs) -> Float[Array, "N"]:
    """One vector of about unit size, with categories one-hot."""
    arrays = unit_grids(statistics, inputs.arrays)
    *arrays, last = *arrays, *inputs.arrays[len(arrays) :]
    arrays.append(one_hot_categories(spec, last))
    return jnp.concatenate([x.ravel().astype(jnp.float32) for x in arrays])


def one_hot_categories(spec: EnvSpec, vector: Shaped[Array, "..."]) -> Float[Array, "N"]:
    if spec.num_states is not None:
        return jax.nn.one_hot(vector, spec.num_states)
    codes, numbers = jnp.split(vector.ravel(), [len(spec.categories)])
    one_hot = [jax.nn.one_hot(codes[i].astype(int), n) for i, n in enumerate(spec.categories)]
    return jnp.concatenate([*one_hot, numbers.astype(jnp.float32)])


def _kinds(spec: EnvSpec) -> Float[np.ndarray, "kinds channels"]:
    """Weights that score a cell: one channel alone or, in a colour image, two."""
    channels = spec.observation_shape[-1]
    lit = np.eye(channels, dtype=bool)
    lit = np.concatenate([lit, ~lit]) if channels == 3 else lit
    return np.where(lit, channels, -1).astype(np.float32)


def _view(
    grid: Shaped[Array, "rows columns channels"], kind: Float[Array, "channels"], radius: int
) -> Shaped[Array, "side side channels"]:
    row, column = jnp.divmod((grid.astype(jnp.float32) @ kind).argmax(), grid.shape[1])
    padded, side = jnp.pad(grid, [(radius, radius), (radius, radius), (0, 0)]), 2 * radius + 1
    return jax.lax.dynamic_slice(padded, (row, column, 0), (side, side, grid.shape[-1]))
