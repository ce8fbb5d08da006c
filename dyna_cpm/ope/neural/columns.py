"""A log's rows as the history model reads and generates them: codes and numbers, by column."""

from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from dyna_cpm.data.log import Log

MAX_LEVELS = 12
"""A column of numbers with no more distinct values than this is generated as a category."""
REWARD_BINS = 4


class Row(NamedTuple):
    """What the model knows on arriving at a decision: all of it is the backdoor z."""

    codes: Int[Array, "... J"]
    numbers: Float[Array, "... C"]
    previous_outcome: Int[Array, "..."]
    """The bin of the last reward."""
    previous_action: Int[Array, "..."]
    time: Int[Array, "..."]


@dataclass(frozen=True)
class Shape:
    """What the compiled programs depend on."""

    actions: int
    sizes: tuple[int, ...]
    """Of each column of codes."""
    early: tuple[int, ...]
    """The codes that are generated first. Those in neither list stay as the episode began."""
    late: tuple[int, ...]
    """Those generated given the rest of their row: masks, and what the logger intended."""
    numbers: int
    moving: tuple[int, ...]
    """The numbers that change within episodes."""
    observed: tuple[int, ...]
    """Where each entry of the encoded observation is, among the codes and then the numbers."""
    masks: tuple[tuple[int, int], ...]
    """Each action that is not always available, and its column of codes."""
    reward_bins: int
    bins_are_exact: bool
    """Whether each holds a single reward."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Columns:
    shape: Shape = field(metadata={"static": True})
    levels: Float[Array, "sum_of_sizes"]
    """The encoded value of each code, column after column."""
    trend: Float[Array, "3 C"]
    """Slope, intercept and residual spread of each number's regression on its last value."""
    limits: Float[Array, "2 C"]
    """The logged range of each number, and a margin for the noise of one step."""
    bin_rewards: Float[Array, "2 R"]
    """The mean reward in each bin, where the episode goes on and where it ends."""
    reward_unit: Float[Array, ""]
    last_time: Int[Array, ""]
    has_horizon: Bool[Array, ""]
    """Whether all episodes that last until `last_time` end there."""

    def observation(self, row: Row) -> Float[Array, "... D"]:
        """As `Schema.encode` gives it. The policy sees this alone."""
        offsets = np.cumsum([0, *self.shape.sizes])[:-1].astype(int)
        values = jnp.concatenate([self.levels[row.codes + offsets], row.numbers], axis=-1)
        return values[..., np.array(self.shape.observed, int)]

    def available(self, row: Row) -> Bool[Array, "... A"]:
        allowed = jnp.ones((*row.time.shape, self.shape.actions), bool)
        if not self.shape.masks:
            return allowed
        actions, columns = np.transpose(self.shape.masks)
        allowed = allowed.at[..., actions].set(row.codes[..., columns] > 0)
        return allowed | ~allowed.any(-1, keepdims=True)

    def has_strayed(self, row: Row) -> Bool[Array, "..."]:
        """Whether a simulation has left all that the log shows."""
        is_outside = (row.numbers <= self.limits[0]) | (row.numbers >= self.limits[1])
        return is_outside[..., np.array(self.shape.moving, int)].any(-1)

    def clock(self, row: Row) -> Float[Array, "... 3"]:
        """How new the episode is and, where all have one limit, how near that is."""
        elapsed = self.has_horizon * jnp.minimum(row.time / (self.last_time + 1), 1.0)
        is_last = self.has_horizon & (row.time >= self.last_time)
        return jnp.stack([jnp.exp(-row.time / 2), elapsed, 3.0 * is_last], axis=-1)


def tabulate(
    log: Log, backdoor: Int[np.ndarray, "N"] | None, late: int | None
) -> tuple[Columns, Row, Int[np.ndarray, "N"]]:
    """The columns, all rows, and the bin of each row's reward.

    `late` is the entry of the observation that holds the intended action, if one does.
    """
    counts, encoded = log.schema.category_counts, log.encoded
    levels = [np.arange(count) for count in counts]
    discrete, continuous = list(range(len(counts))), []
    for entry in range(len(counts), encoded.shape[1]):
        distinct = np.unique(encoded[:, entry])
        is_discrete = len(distinct) <= MAX_LEVELS
        (discrete if is_discrete else continuous).append(entry)
        levels += [distinct] * is_discrete
    codes = [np.searchsorted(x, encoded[:, j]) for x, j in zip(levels, discrete, strict=True)]

    masked = np.flatnonzero(~log.available.all(0)).tolist()
    masks = tuple((action, len(codes) + index) for index, action in enumerate(masked))
    for extra in [*log.available.T[masked], *([] if backdoor is None else [backdoor])]:
        codes.append(extra.astype(int))
        levels.append(np.arange(extra.max() + 1))
    codes = np.array(codes, np.int32).reshape(-1, len(log)).T
    numbers, steps = encoded[:, continuous], np.flatnonzero(log.goes_on)

    def changing(values: np.ndarray) -> list[int]:
        decided = steps[log.valid[steps + 1]] if log.valid[steps + 1].any() else steps
        return np.flatnonzero((values[decided] != values[decided + 1]).any(0)).tolist()

    is_late = [entry == late for entry in discrete] + [True] * (len(levels) - len(discrete))
    places = [*range(len(discrete)), *range(len(levels), len(levels) + len(continuous))]
    reward_bin, bin_rewards = _reward_bins(log)
    shape = Shape(
        actions=log.num_actions,
        sizes=tuple(map(len, levels)),
        early=tuple(j for j in changing(codes) if not is_late[j]),
        late=tuple(j for j in changing(codes) if is_late[j]),
        numbers=len(continuous),
        moving=tuple(changing(numbers)),
        observed=tuple(places[index] for index in np.argsort(discrete + continuous)),
        masks=masks,
        reward_bins=bin_rewards.shape[1],
        bins_are_exact=len(np.unique(log.reward[log.valid])) <= MAX_LEVELS,
    )
    trend = _trend(numbers[steps], numbers[steps + 1])
    last_time = log.time[log.valid].max()
    at_last = log.time == last_time
    arrays = (
        np.concatenate([[], *levels]).astype(np.float32),
        trend,
        np.stack([numbers.min(0) - 4 * trend[2], numbers.max(0) + 4 * trend[2]]),
        bin_rewards,
        np.float32(log.reward[log.valid].std() or 1.0),
        np.int32(last_time),
        log.terminated[at_last].all() & (at_last.sum() > 4),
    )
    before = [np.where(log.first, 0, np.roll(x, 1)) for x in (reward_bin, log.action)]
    rows = Row._make((codes, numbers, *(x.astype(np.int32) for x in (*before, log.time))))
    return Columns(shape, *jax.device_put(arrays)), rows, reward_bin


def _reward_bins(log: Log) -> tuple[Int[np.ndarray, "N"], Float[np.ndarray, "2 R"]]:
    """Each distinct reward is a bin, or else each quartile is."""
    rewards = log.reward[log.valid]
    edges = np.unique(rewards)[:-1]
    if len(edges) >= MAX_LEVELS:
        edges = np.unique(np.quantile(rewards, np.arange(1, REWARD_BINS) / REWARD_BINS))
    reward_bin, size = np.searchsorted(edges, log.reward).astype(np.int32), len(edges) + 1
    outcome = (reward_bin + size * log.terminated)[log.valid]
    sums, counts = (np.bincount(outcome, x, 2 * size).reshape(2, size) for x in (rewards, None))
    pooled = np.where(counts.any(0), sums.sum(0) / np.maximum(counts.sum(0), 1), rewards.mean())
    means = np.where(counts > 0, sums / np.maximum(counts, 1), pooled)
    return reward_bin, means.astype(np.float32)


def _trend(
    before: Float[np.ndarray, "N C"], after: Float[np.ndarray, "N C"]
) -> Float[np.ndarray, "3 C"]:
    centred = before - before.mean(0)
    slope = np.mean(centred * after, axis=0) / (centred.var(0) + 1e-12)
    residual = after - slope * before
    return np.stack([slope, residual.mean(0), residual.std(0) + 1e-6]).astype(np.float32)
