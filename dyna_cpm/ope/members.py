"""The policies of which `improve` saves several: one without memory, and one with."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from dyna_cpm.logs.log import Log
from dyna_cpm.ope.arrays import PerAction, PerRow, restrict
from dyna_cpm.ope.predictors import Predictor


class Situations(NamedTuple):
    """N decisions in the policy's terms."""

    encoded: Float[np.ndarray, "N D"]
    available: Bool[np.ndarray, "N A"]
    first: Bool[np.ndarray, "N"]
    previous_action: Int[np.ndarray, "N"]

    @classmethod
    def of(cls, log: Log) -> "Situations":
        return cls(log.encoded, log.available, log.first, np.roll(log.action, 1))

    def take(self, rows: np.ndarray) -> "Situations":
        return Situations(*(x[rows] for x in self))


class RowPolicy(NamedTuple):
    """Takes the action that it prefers. Where it trusts none, it copies the logger (SPIBB)."""

    q: Predictor
    logger: Predictor
    """The logger's probabilities."""
    preference: Predictor | None = None
    """Minus infinity for an action that is not trusted. By default it is `q`."""
    caution: float = 0.0
    """Times the logarithm of the logger's probability, this is added to the preference."""
    least_chance: float = 0.0
    """An action that the logger takes less often is not trusted."""

    def blank_memory(self, episodes: int) -> Any:
        return ()

    def step(self, memory: Any, at: Situations) -> tuple[PerAction, PerRow, Any]:
        return *self.along(at), memory

    def along(self, at: Situations) -> tuple[PerAction, PerRow]:
        q, logger = self.q(at.encoded), self.logger(at.encoded)
        preference = q if self.preference is None else self.preference(at.encoded)
        policy = self.choose(preference, logger, at.available)
        return policy, np.einsum("na,na->n", policy, q)

    def choose(
        self, preference: PerAction, logger: PerAction, available: Bool[np.ndarray, "N A"]
    ) -> PerAction:
        logger = restrict(np.maximum(logger, 0), available)
        trusted = available & np.isfinite(preference) & (logger >= self.least_chance)
        score = np.where(trusted, preference + self.caution * np.log(logger + 1e-12), -np.inf)
        preferred = np.arange(score.shape[1]) == score.argmax(1)[:, None]
        return np.where(trusted.any(1, keepdims=True), preferred, logger)

    @property
    def is_copy(self) -> bool:
        return self.least_chance > 1

    def copying(self) -> "RowPolicy":
        """The policy that trusts nothing."""
        return self._replace(least_chance=2.0)
