"""A checked log, as flat arrays."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float, Int, UInt64

from dyna_cpm.data.schema import Observations, Schema


@dataclass(frozen=True, eq=False)
class Log:
    """N rows, episode after episode. A cut episode's last row is only there to bootstrap from."""

    schema: Schema
    observations: Observations
    first: Bool[np.ndarray, "N"]
    terminated: Bool[np.ndarray, "N"]
    action: Int[np.ndarray, "N"]
    reward: Float[np.ndarray, "N"]
    available: Bool[np.ndarray, "N A"]
    labels: UInt64[np.ndarray, "E"]
    """A hash of each episode's label."""
    intended: Int[np.ndarray, "N"] | None = None
    probabilities: Float[np.ndarray, "N A"] | None = None
    propensity: Float[np.ndarray, "N"] | None = None
    group: Int[np.ndarray, "E"] | None = None
    weight: Float[np.ndarray, "E"] | None = None
    notes: list[str] = field(default_factory=list)
    """How the file was read, where a user might expect otherwise."""
    dropped: int = 0
    """Decisions that were left out as incomplete."""
    columns: dict[str, str] = field(default_factory=dict)
    """The user's own names for the columns that acting needs too."""

    def __len__(self) -> int:
        return len(self.first)

    @property
    def num_actions(self) -> int:
        return len(self.schema.actions)

    @cached_property
    def valid(self) -> Bool[np.ndarray, "N"]:
        return self.terminated | ~np.roll(self.first, -1)

    @cached_property
    def goes_on(self) -> Bool[np.ndarray, "N"]:
        """Whether the next row is what followed this one."""
        return ~np.roll(self.first, -1)

    @cached_property
    def episode(self) -> Int[np.ndarray, "N"]:
        return np.cumsum(self.first) - 1

    @cached_property
    def starts(self) -> Int[np.ndarray, "E"]:
        return np.flatnonzero(self.first)

    @cached_property
    def time(self) -> Int[np.ndarray, "N"]:
        return np.arange(len(self)) - self.starts[self.episode]

    @cached_property
    def encoded(self) -> Float[np.ndarray, "N D"]:
        return self.schema.encode(self.observations, len(self))

    @cached_property
    def groups(self) -> Int[np.ndarray, "E"]:
        """Numbered from 0. Episodes of different groups are independent."""
        if self.group is None:
            return np.arange(len(self.starts))
        return np.unique(self.group, return_inverse=True)[1]

    @cached_property
    def weights(self) -> Float[np.ndarray, "E"]:
        """With a mean of 1."""
        return (
            np.ones(len(self.starts)) if self.weight is None else self.weight / self.weight.mean()
        )

    @cached_property
    def row_weights(self) -> Float[np.ndarray, "N"]:
        """Each decision's episode's weight; 0 on a cut's last row."""
        return self.weights[self.episode] * self.valid

    @property
    def is_one_step(self) -> bool:
        return not self.goes_on.any() and bool(self.terminated.all())

    def taken(self, per_action: Float[np.ndarray, "N A"]) -> Float[np.ndarray, "N"]:
        return np.take_along_axis(per_action, self.action[:, None], axis=1)[:, 0]

    def following(self, values: Float[np.ndarray, "N"]) -> Float[np.ndarray, "N"]:
        """The next row's value; 0 on an episode's last."""
        return np.where(self.goes_on, np.roll(values, -1), 0)

    def select(self, episodes: Bool[np.ndarray, "E"]) -> "Log":
        rows = episodes[self.episode]
        by_row = [
            "first",
            "terminated",
            "action",
            "reward",
            "available",
            "intended",
            "probabilities",
            "propensity",
        ]
        kept = dict.fromkeys(by_row, rows) | dict.fromkeys(["labels", "group", "weight"], episodes)
        present = {name: mask for name, mask in kept.items() if getattr(self, name) is not None}
        return replace(
            self,
            observations={name: values[rows] for name, values in self.observations.items()},
            **{name: getattr(self, name)[mask] for name, mask in present.items()},
        )

    def without_backdoor(self) -> "Log":
        """As if it held neither intended actions nor probabilities."""
        return replace(self, intended=None, probabilities=None, propensity=None)
