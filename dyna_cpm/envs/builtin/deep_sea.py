"""Deep sea (Osband et al., 2020): only one of 2^size paths pays, and every step on it costs."""

from dataclasses import replace
from typing import Annotated

import numpy as np
from pydantic import Field

from dyna_cpm.core.settings import Seed
from dyna_cpm.envs.builtin.env_options import EnvOptions
from dyna_cpm.envs.mdp import Mdp


class SeaOptions(EnvOptions):
    size: Annotated[int, Field(ge=2, le=60)] = 15
    layout: Seed = 0
    """Seeds which action goes right in each cell."""


def deep_sea(size: int, layout: int = 0) -> Mdp:
    """Each step sinks a row, and goes left or right. The states are the cells within reach."""
    row, column = np.tril_indices(size)
    right = np.random.default_rng(layout).integers(2, size=(len(row), 1)) == np.arange(2)
    below = np.maximum(column[:, None] + np.where(right, 1, -1), 0)
    ends = np.broadcast_to(row[:, None] == size - 1, right.shape)
    arrival = np.where(ends, 0, ((row + 1) * (row + 2) // 2)[:, None] + below)
    rewards = right * ((column[:, None] == size - 1) - 0.01 / size)
    tables = (x[..., None] for x in (np.ones(right.shape), arrival, rewards, ends))
    return replace(Mdp(*tables, start=(row == 0) * 1.0), discount=1.0, horizon=size)  # pyright: ignore
