"""Means with 95% intervals."""

from dataclasses import dataclass

import numpy as np
import scipy
from jaxtyping import Float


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
