"""Compares predicted values with the returns that followed."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from jaxtyping import Bool, Float

from dyna_cpm.evaluation.estimates import Estimate

BINS = 10
TOLERANCE = 0.05
"""An error within this share of the returns' root mean square does not matter."""

Verdict = Literal["calibrated", "too high", "too low", "undecided"]


@dataclass(frozen=True)
class Bin:
    """States with similar predictions."""

    predicted: float
    realised: Estimate
    states: int


def judge(error: Estimate, returns: Float[np.ndarray, "..."]) -> tuple[Verdict, str]:
    """The verdict on `error`, predicted minus real value, and a sentence that gives it."""
    tolerance = TOLERANCE * float(np.sqrt(np.mean(np.square(returns))))
    interval = f"95% interval {error.low:.3g} to {error.high:.3g}, tolerance {tolerance:.3g}"
    if -tolerance <= error.low and error.high <= tolerance:
        return (
            "calibrated",
            f"The predicted value is true: its error is {error.mean:.3g} ({interval}).",
        )
    if abs(error.mean) > tolerance and not error.low <= 0 <= error.high:
        verdict = "too high" if error.mean > 0 else "too low"
        return verdict, f"The predicted value is {verdict}, by {abs(error.mean):.3g} ({interval})."
    return "undecided", f"These episodes cannot tell whether the prediction is true ({interval})."


def by_decile(
    predicted: Float[np.ndarray, "N K"],
    returns: Float[np.ndarray, "N K"],
    alive: Bool[np.ndarray, "N K"],
) -> list[Bin]:
    """Mean return by decile of prediction. Equal predictions share a bin.

    States of one episode share its luck, so the intervals count episodes, not states.
    """
    episode = np.nonzero(alive)[0]
    predicted, returns = predicted[alive], returns[alive]
    edges = np.quantile(predicted, np.linspace(0, 1, BINS + 1)[1:-1], method="inverted_cdf")
    decile = np.searchsorted(edges, predicted)
    bins = []
    for inside in (decile == index for index in np.unique(decile)):
        mean, states = returns[inside].mean(), int(inside.sum())
        residuals = np.bincount(episode[inside], returns[inside] - mean)
        episodes = len(np.unique(episode[inside]))
        error = np.sqrt(np.sum(residuals**2) * episodes / max(episodes - 1, 1)) / states
        realised = Estimate.around(mean, error, episodes)
        bins.append(Bin(float(predicted[inside].mean()), realised, states))
    return bins
