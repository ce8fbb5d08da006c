"""Lays a log's rows out in parallel lanes, along which an LSTM carries its memory."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Bool, Int

from dyna_cpm.data.log import Log
from dyna_cpm.ope.neural.fitting import CHUNK

WINDOW = 32
"""Rows through which a gradient flows. Memory itself lasts for the whole episode."""
TRAINING_LANES = 16
READING_LANES = 64
BURN_IN = 256
"""The most rows by which a lane starts early, to meet its first episode at the beginning."""


def training_windows(
    log: Log, episodes: Bool[np.ndarray, "E"], rng: np.random.Generator
) -> Iterator[Int[np.ndarray, "CHUNK lanes WINDOW"]]:
    """Rows for truncated backpropagation: each lane goes round a ring of shuffled episodes."""
    rows = np.flatnonzero(episodes[log.episode])
    ring = rows[np.argsort(rng.permutation(len(episodes))[log.episode[rows]], kind="stable")]
    place = np.arange(TRAINING_LANES) * len(ring) // TRAINING_LANES
    ahead = np.arange(CHUNK * WINDOW).reshape(CHUNK, 1, WINDOW)
    while True:
        yield ring.take(place[:, None] + ahead, mode="wrap")
        place = (place + ahead.size) % len(ring)


def reading_windows(
    log: Log, episodes: Bool[np.ndarray, "E"]
) -> Iterator[tuple[Int[np.ndarray, "lanes WINDOW"], Bool[np.ndarray, "lanes WINDOW"]]]:
    """Rows, and which of them count: each row of these episodes does once."""
    rows = np.flatnonzero(episodes[log.episode])
    edges = np.arange(READING_LANES + 1) * len(rows) // READING_LANES
    low, high = edges[:-1, None], edges[1:, None]
    begin = low - np.minimum(log.time[rows[low]], BURN_IN)
    for offset in range(0, (high - begin).max(), WINDOW):
        place = begin + offset + np.arange(WINDOW)
        yield rows.take(place, mode="clip"), (low <= place) & (place < high)
