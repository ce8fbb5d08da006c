"""What an agent needs to know about an environment."""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

Shape = tuple[int, ...]
MASK = "action_mask"
LARGE_VECTOR = 1000
SMALLEST_PICTURE = 12
"""A two-dimensional array with a shorter side is read as a vector."""


@dataclass(frozen=True)
class Part:
    """One array of an observation as the user's environment gives it."""

    path: tuple[str | int, ...]
    """The keys and positions that lead to it."""
    shape: Shape
    dtype: str
    values: tuple[tuple[int, int], ...] = ()
    """Where the entries are categories: each one's first value and number of values."""
    encoding: Literal["words", "cells"] | None = None
    """How the array is made from what the environment gives; see `envs.minigrid`."""

    @property
    def name(self) -> str:
        return "_".join(map(str, self.path))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def grid_axes(self) -> tuple[int, ...]:
        """A picture's axes, rows and columns first; none for any other part."""
        shape = self.shape
        if len(shape) == 3:
            channels_first = shape[0] < min(shape[1:]) and (shape[1] == shape[2] or shape[0] <= 4)
            axes = (1, 2, 0) if channels_first else (0, 1, 2)
        else:
            axes = {2: (0, 1), 4: (1, 2, 0, 3)}.get(len(shape), ())
        smallest = SMALLEST_PICTURE if len(shape) == 2 else 3
        is_picture = axes and not self.values and min(shape[axis] for axis in axes[:2]) >= smallest
        return axes if is_picture else ()

    @property
    def packed_type(self) -> str:
        """Of a picture."""
        return "float32" if np.dtype(self.dtype).itemsize > 4 else self.dtype


@dataclass(frozen=True)
class EnvSpec:
    """Shapes and limits of a discrete-action environment.

    The agent sees one array, or where there are `parts`, a tuple: the grids, then one vector.
    """

    num_actions: int
    time_limit: int
    """Steps after which an episode is cut. A cut is not an ending."""
    observation_shape: Shape = ()
    """Of the first array."""
    num_states: int | None = None
    """Set when the observation is the index of the full state."""
    categories: tuple[int, ...] = ()
    """A vector's first entries are the codes of categories, with this many values each."""
    more_shapes: tuple[Shape, ...] = ()
    parts: tuple[Part, ...] = ()
    """What the arrays were packed from."""
    masked: bool = False
    """The last part, and so the vector's last entries, say which actions are allowed."""
    action: Part | None = None
    """The user's form of an action, where that is not its index."""
    has_traps: bool = False
    """A mask may allow nothing, and then any action will do."""

    @property
    def shapes(self) -> tuple[Shape, ...]:
        return self.observation_shape, *self.more_shapes

    @property
    def types(self) -> list[str]:
        """Of each array, at most: a built-in environment does not state its own."""
        grids = [part.packed_type for part in self.parts if part.grid_axes]
        return [*grids, *["float32"] * (len(self.shapes) - len(grids))]

    @property
    def is_grid(self) -> bool:
        return len(self.observation_shape) == 3

    @property
    def is_large(self) -> bool:
        """Then a step or a new episode is likely to be costly."""
        return self.is_grid or math.prod(self.observation_shape) > LARGE_VECTOR

    @property
    def flat_size(self) -> int:
        """Of the observation as one vector, with categories one-hot."""
        entries = sum(map(math.prod, self.shapes))
        return self.num_states or entries + sum(self.categories) - len(self.categories)

    @cached_property
    def actions(self) -> list[Any]:
        """Each action in the user's terms: a number, or a tuple with one for each entry."""
        if self.action is None:
            return list(range(self.num_actions))
        ranges = [range(first, first + count) for first, count in self.action.values]
        return list(itertools.product(*ranges) if self.action.shape else ranges[0])

    def allowed(self, observation: Any) -> Any:
        """The action mask, or None. A last observation may allow nothing: that allows all."""
        if not self.masked:
            return None
        mask = observation[-1][..., -self.num_actions :] > 0
        return mask | ~mask.any(-1, keepdims=True)

    def fits(self, other: "EnvSpec") -> bool:
        """Whether an agent for one can act in the other. Time limits and types may differ."""

        def form(spec: EnvSpec) -> tuple:
            parts = spec.parts or [Part((), spec.observation_shape, "")]
            layout = [(part.path, part.shape, part.values, part.encoding) for part in parts]
            return layout, spec.num_states, spec.masked, spec.actions

        return form(self) == form(other)

    def describe(self) -> str:
        """The parts that an agent's networks depend on, in words."""
        actions = f"{self.num_actions} actions" + (
            f" from {self.actions[0]} to {self.actions[-1]}" if self.action else ""
        )
        if self.num_states is not None:
            return f"{self.num_states} states and {actions}"
        parts = self.parts or [Part((), self.observation_shape, "")]
        return f"observations {', '.join(map(_describe, parts))} and {actions}"


def _describe(part: Part) -> str:
    ranges = dict.fromkeys(f"{first} to {first + count - 1}" for first, count in part.values)
    text = f"'{part.name}' " if part.path else ""
    return f"{text}of shape {part.shape}" + (f" ({', '.join(ranges)})" if ranges else "")
