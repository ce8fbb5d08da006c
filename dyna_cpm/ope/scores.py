"""One score for each episode, whose mean is an estimate, and the interval that they support."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy
from jaxtyping import Float

from dyna_cpm.data.log import Log
from dyna_cpm.ope.arrays import PerEpisode, PerRow, ratio
from dyna_cpm.reporting.estimates import Estimate

NORMAL_QUANTILE = 1.96


@dataclass(frozen=True, eq=False)
class Scores:
    """Two on one log can be compared episode by episode."""

    log: Log
    by_episode: PerEpisode
    model_variance: float = 0.0
    """Of errors that the scores cannot reflect: the model's, and where the log shows nothing."""
    jumps: tuple[float, float] = (0.0, 0.0)
    """How far one more rare outcome would move the estimate, down and up."""
    limits: tuple[float, float] = (-np.inf, np.inf)
    """Of the values that are possible at all."""

    @cached_property
    def mean(self) -> float:
        return float(np.average(self.by_episode, weights=self.log.weights))

    @cached_property
    def _influence(self) -> Float[np.ndarray, "G"]:
        """Each group's part in the error of the mean."""
        log = self.log
        return np.bincount(log.groups, log.weights * (self.by_episode - self.mean)) / len(
            log.starts
        )

    @cached_property
    def _effective_groups(self) -> float:
        mass = np.bincount(self.log.groups, self.log.weights)
        return max(2.0, float(mass.sum() ** 2 / np.sum(mass**2)))

    @property
    def standard_error(self) -> float:
        groups = self._effective_groups
        sampling = np.sum(self._influence**2) * groups / (groups - 1)
        return float(np.sqrt(sampling + self.model_variance))

    @property
    def estimate(self) -> Estimate:
        """A score interval, as Wilson's is for a proportion.

        Were the truth d further out, the variance would be larger by about d times the size of
        the outcomes that make that tail. Each end is the d at which it is just not rejected. For
        symmetric scores and many episodes this is Student's interval.
        """
        quantile = float(scipy.special.stdtrit(self._effective_groups - 1, 0.975))
        own = float(ratio(np.sum(self._influence**3), np.sum(self._influence**2)))

        def reach(jump: float) -> float:
            half = NORMAL_QUANTILE**2 * jump / 2
            return half + float(np.hypot(quantile * self.standard_error, half))

        down, up = reach(max(self.jumps[0], -own)), reach(max(self.jumps[1], own))
        return Estimate(
            *np.clip([self.mean, self.mean - down, self.mean + up], *self.limits).tolist()
        )

    def __sub__(self, other: "Scores") -> "Scores":
        jumps = max(self.jumps[0], other.jumps[1]), max(self.jumps[1], other.jumps[0])
        variance = self.model_variance + other.model_variance
        limits = self.limits[0] - other.estimate.high, self.limits[1] - other.estimate.low
        return Scores(self.log, self.by_episode - other.by_episode, variance, jumps, limits)

    def widened(self, variance: float) -> "Scores":
        return replace(self, model_variance=self.model_variance + variance)


def rare_jumps(log: Log, leverage: PerRow, residual: PerRow) -> tuple[float, float]:
    """For an estimate that sums `leverage` times `residual`, as a mean over episodes.

    The residuals of all rows show the tails, which the few rows that count may have missed.
    """
    rows = log.valid
    share = np.abs(leverage * log.row_weights / len(log.starts))[rows]
    typical_share = ratio(np.sum(share**3), np.sum(share**2))
    residual = residual[rows] - residual[rows].mean()
    down, up = (np.sum(np.maximum(side * residual, 0) ** 3) for side in (-1, 1))
    # Half of what the two tails have in common is left to the variance.
    common = min(down, up) / 2
    sizes = typical_share * ratio(np.array([down, up]) - common, np.sum(residual**2))
    return float(sizes[0]), float(sizes[1])
