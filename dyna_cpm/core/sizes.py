"""What an agent keeps of its observations, and the room that this takes. Nothing here needs JAX."""

import math
from typing import NamedTuple

import numpy as np

from dyna_cpm.core.settings import NetworkSettings
from dyna_cpm.core.spec import EnvSpec, Shape

HISTORY_ACTIONS, HISTORY_NUMBERS = 32, 96
"""With more actions, or a longer vector, a history leaves them out."""
LARGE_SIDE, SHRUNK_SIDE = 48, 84
"""A picture is large from the first. It is shrunk to the second, at most."""
ATARI_ROWS, ATARI_COLUMNS = range(210, 251), 160
MAX_CODED_ENTRIES = 2048


class HistoryLayout(NamedTuple):
    """The entries of one step in a history."""

    actions: int
    numbers: int

    @classmethod
    def of(cls, spec: EnvSpec) -> "HistoryLayout":
        in_grids = sum(math.prod(shape) for shape in spec.shapes if len(shape) == 3)
        numbers = spec.flat_size - in_grids
        return cls(
            actions=spec.num_actions if spec.num_actions <= HISTORY_ACTIONS else 0,
            numbers=numbers if numbers <= HISTORY_NUMBERS else 0,
        )

    @property
    def rewards(self) -> int:
        return self.actions or 1

    @property
    def size(self) -> int:
        return self.rewards + self.actions + self.numbers


def is_large(shape: Shape) -> bool:
    return len(shape) == 3 and min(shape[:2]) >= LARGE_SIDE


def shrunk(shape: Shape) -> Shape:
    """By a whole factor along each side. An Atari screen loses its colours too."""
    if not is_large(shape):
        return shape
    rows, columns, channels = shape
    is_atari = rows in ATARI_ROWS and columns == ATARI_COLUMNS and channels == 3
    sides = (math.ceil(side / math.ceil(side / SHRUNK_SIDE)) for side in (rows, columns))
    return *sides, 1 if is_atari else channels


def shows_motion(shape: Shape) -> bool:
    """Whether the picture before it is kept. One with more channels is taken for a stack."""
    return is_large(shape) and shape[-1] <= 3


def holds_codes(spec: EnvSpec, index: int) -> bool:
    """Whether that array is a small grid of whole numbers, and not yet one-hot."""
    grids = [part for part in spec.parts if part.grid_axes]
    if index >= len(grids) or grids[index].encoding:
        return False
    return np.dtype(grids[index].dtype).kind in "iu" and grids[index].size <= MAX_CODED_ENTRIES


def row_bytes(spec: EnvSpec, network: NetworkSettings) -> int:
    """What one step takes in the replay, but for its few single numbers."""
    shapes = [shrunk(shape) if network.large_pictures else shape for shape in spec.shapes]
    arrays = [math.prod(x) * np.dtype(t).itemsize for x, t in zip(shapes, spec.types, strict=True)]
    floats = spec.num_actions
    if network.memory:
        floats += 2 * network.width
        floats += (network.history + 2) * HistoryLayout.of(spec).size if network.history else 0
        if network.large_pictures and shows_motion(spec.observation_shape):
            arrays.append(arrays[0])
    return sum(arrays) + 4 * floats
