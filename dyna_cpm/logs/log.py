"""A checked log, as flat arrays."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float, Int, UInt64

from dyna_cpm.logs.schema import Observations, Schema


@dataclass(frozen=True, eq=False)
class Log:
    """N rows, episode after episode. A cut episode's last row is only there to bootstrap from."""

    schema: Schema
    observations: Observations
    first: Bool[np.ndarray, "N"]
    ended: Bool[np.ndarray, "N"]
    action: Int[np.ndarray, "N"]
    reward: Float[np.ndarray, "N"]
    available: Bool[np.ndarray, "N A"]
    labels: UInt64[np.ndarray, "E"]
    """A hash of each episode's label."""
    intended: Int[np.ndarray, "N"] | None = None
    probabilities: Float[np.ndarray, "N A"] | None = None
    propensity: Float[np.ndarray, "N"] | None = None
    notes: list[str] = field(default_factory=list)
    """How the file was read, where a user might expect otherwise."""

    def __len__(self) -> int:
        return len(self.first)

    @property
    def num_actions(self) -> int:
        return len(self.schema.actions)

    @cached_property
    def acted(self) -> Bool[np.ndarray, "N"]:
        return self.ended | ~np.roll(self.first, -1)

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
    def fingerprints(self) -> UInt64[np.ndarray, "E"]:
        """A hash of each episode's label and rewards, by which a later log's copy is recognised."""
        rewards = self.reward.astype(np.float32).view(np.uint32).astype(np.uint64)
        mixed = (rewards + np.uint64(1)) * (self.time.astype(np.uint64) * 2 + 0x9E3779B97F4A7C15)
        return np.add.reduceat(mixed ^ (mixed >> 29), self.starts) + self.labels

    def taken(self, per_action: Float[np.ndarray, "N A"]) -> Float[np.ndarray, "N"]:
        return np.take_along_axis(per_action, self.action[:, None], axis=1)[:, 0]
