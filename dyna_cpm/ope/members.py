"""The policies of which `improve` saves several: one without memory, and one with."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from dyna_cpm.core.arrays import namespace, softmax
from dyna_cpm.data.log import Log
from dyna_cpm.ope.arrays import PerAction, PerRow, restrict
from dyna_cpm.ope.predictors import Encoded, Predictor, contrasts

Allowed = Bool[np.ndarray, "N A"]
DISTRUST = 200
"""In units of softness, how far an action that is not trusted ranks below the others."""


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
    prices: Float[np.ndarray, "A"] | None = None
    """Taken from the preferences, to keep to a budget."""
    softness: float = 0.0
    """With prices it draws among near ties, so that a budget can split a group of like rows."""

    def blank_memory(self, episodes: int) -> Any:
        return ()

    def step(self, memory: Any, at: Situations) -> tuple[PerAction, PerRow, Any]:
        return *self.along(at), memory

    def along(self, at: Situations) -> tuple[PerAction, PerRow]:
        q, preference, logger = self.predictions(at.encoded)
        policy = self.choose(preference, logger, at.available)
        return policy, namespace(q).einsum("na,na->n", policy, q)

    def predictions(self, encoded: Encoded) -> tuple[PerAction, PerAction, PerAction]:
        """Values, preferences and the logger's probabilities."""
        # Trees read whole columns.
        encoded = np.asfortranarray(encoded) if namespace(encoded) is np else encoded
        q = self.q(encoded)
        return q, q if self.preference is None else self.preference(encoded), self.logger(encoded)

    def choose(self, preference: PerAction, logger: PerAction, available: Allowed) -> PerAction:
        if self.prices is not None:
            return self.at_prices(self.scores(preference, logger, available), self.prices)
        xp = namespace(available)
        score, trusted, logger = self._guard(preference, logger, available)
        preferred = (
            xp.arange(score.shape[1]) == xp.where(trusted, score, -np.inf).argmax(1)[:, None]
        )
        return xp.where(trusted.any(1, keepdims=True), preferred, logger)

    def scores(self, preference: PerAction, logger: PerAction, available: Allowed) -> PerAction:
        """Of every available action: a budget or a rule may force one that is not trusted."""
        xp = namespace(available)
        score, trusted, logger = self._guard(preference, logger, available)
        least = xp.where(trusted, score, np.inf).min(1, keepdims=True)
        score = xp.where(trusted, score, least - DISTRUST * self.softness)
        copying = self.softness * xp.log(logger + 1e-12)
        return xp.where(available, xp.where(trusted.any(1, keepdims=True), score, copying), -np.inf)

    def at_prices(self, scores: PerAction, prices: Float[np.ndarray, "A"]) -> PerAction:
        return softmax((scores - prices) / self.softness)

    def _guard(
        self, preference: PerAction, logger: PerAction, available: Allowed
    ) -> tuple[PerAction, Allowed, PerAction]:
        xp = namespace(available)
        logger = restrict(xp.maximum(logger, 0), available)
        trusted = available & (preference > -np.inf) & (logger >= self.least_chance)
        return preference + self.caution * xp.log(logger + 1e-12), trusted, logger

    @property
    def is_copy(self) -> bool:
        return self.least_chance > 1

    def without_values(self) -> "RowPolicy":
        return self._replace(q=contrasts(self.q)) if self.preference is None else self

    def unguarded(self) -> "RowPolicy":
        """Prices belong to the preferences that they were found for, so with them it stays."""
        return RowPolicy(self.q, self.logger) if self.prices is None else self

    def copying(self) -> "RowPolicy":
        """The policy that trusts nothing."""
        return self._replace(least_chance=2.0)
