"""Means with 95% intervals."""

from dataclasses import dataclass

import numpy as np
import scipy
from jaxtyping import Float

RESAMPLES = 2000


@dataclass(frozen=True)
class Estimate:
    """A mean and its 95% interval."""

    mean: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.mean:.4g}  [{self.low:.4g}, {self.high:.4g}]"

    @classmethod
    def of(cls, samples: Float[np.ndarray, "N"]) -> "Estimate":
        """Student's interval for independent samples. A single sample gives only itself."""
        samples = np.asarray(samples, float)
        error = samples.std(ddof=1) / np.sqrt(len(samples)) if len(samples) > 1 else 0.0
        return cls.around(samples.mean(), error, len(samples))

    @classmethod
    def around(cls, mean: float, standard_error: float, samples: int) -> "Estimate":
        half = float(scipy.special.stdtrit(max(samples - 1, 1), 0.975) * standard_error)
        return cls(float(mean), float(mean) - half, float(mean) + half)

    @classmethod
    def over_runs(cls, samples: Float[np.ndarray, "seeds episodes"]) -> "Estimate":
        """Over episodes for one agent. For several, over the agents: training varies too."""
        return cls.of(samples[0] if len(samples) == 1 else samples.mean(1))


def interquartile_mean(
    scores: Float[np.ndarray, "tasks runs"], minus: Float[np.ndarray, "tasks runs"] | None = None
) -> Estimate:
    """Of all runs, less that of `minus`, with a bootstrap interval that resamples within tasks.

    From Agarwal et al. (2021), "Deep reinforcement learning at the edge of the statistical
    precipice". Each resample is one run short, which offsets the bootstrap's narrowness.
    """
    rng = np.random.default_rng(0)

    def point_and_draws(scores: np.ndarray) -> np.ndarray:
        tasks, runs = scores.shape
        picks = rng.integers(runs, size=(RESAMPLES, tasks, max(runs - 1, 1)))
        draws = scores[np.arange(tasks)[:, None], picks].reshape(RESAMPLES, -1)
        return np.append(_middle_half(scores.ravel()), _middle_half(draws))

    point, *draws = point_and_draws(scores) - (0 if minus is None else point_and_draws(minus))
    return Estimate(float(point), *np.quantile(draws, [0.025, 0.975]).tolist())


def _middle_half(values: Float[np.ndarray, "*batch N"]) -> Float[np.ndarray, "*batch"]:
    """The mean between the quartiles. A value that straddles one counts in part."""
    edges = np.clip(np.linspace(0, 1, values.shape[-1] + 1), 0.25, 0.75)
    return np.sort(values) @ (2 * np.diff(edges))
