"""Compares predicted values with the returns that followed."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from jaxtyping import Float, Int

from dyna_cpm.reporting.estimates import Estimate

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


def tolerance_for(returns: Float[np.ndarray, "..."]) -> float:
    return TOLERANCE * float(np.sqrt(np.mean(np.square(returns))))


def judge(error: Estimate, returns: Float[np.ndarray, "..."]) -> tuple[Verdict, str]:
    """The verdict on `error`, predicted minus real value, and a sentence that gives it."""
    tolerance = tolerance_for(returns)
    interval = f"95% interval {error.low:.3g} to {error.high:.3g}, tolerance {tolerance:.3g}"
    if -tolerance <= error.low and error.high <= tolerance:
        within = f"The predicted value is within {TOLERANCE:.0%}"
        return "calibrated", f"{within}: its error is {error.mean:.3g} ({interval})."
    if abs(error.mean) > tolerance and not error.low <= 0 <= error.high:
        verdict = "too high" if error.mean > 0 else "too low"
        return verdict, f"The predicted value is {verdict}, by {abs(error.mean):.3g} ({interval})."
    doubt = f"These episodes cannot tell whether the prediction is within {TOLERANCE:.0%}"
    return "undecided", f"{doubt} ({interval})."


def by_decile(
    predicted: Float[np.ndarray, "N"],
    returns: Float[np.ndarray, "N"],
    episode: Int[np.ndarray, "N"],
    weight: Float[np.ndarray, "N"] | None = None,
) -> list[Bin]:
    """Mean return by decile of prediction. Equal predictions share a bin."""
    edges = np.quantile(predicted, np.linspace(0, 1, BINS + 1)[1:-1], method="inverted_cdf")
    decile = np.searchsorted(edges, predicted)
    weight = np.ones(len(predicted)) if weight is None else weight
    return [
        Bin(
            float(np.average(predicted[rows], weights=weight[rows])),
            clustered_mean(returns[rows], episode[rows], weight[rows]),
            int(rows.sum()),
        )
        for rows in (decile == index for index in np.unique(decile))
    ]


def clustered_mean(
    values: Float[np.ndarray, "N"],
    episode: Int[np.ndarray, "N"],
    weight: Float[np.ndarray, "N"] | None = None,
) -> Estimate:
    """States of one episode share its luck, so the interval counts episodes and not states."""
    weight = np.ones(len(values)) if weight is None else weight
    mean, episodes = np.average(values, weights=weight), int(np.count_nonzero(np.bincount(episode)))
    residuals = np.bincount(episode, weight * (values - mean))
    error = np.sqrt(np.sum(residuals**2) * episodes / max(episodes - 1, 1)) / weight.sum()
    return Estimate.around(mean, error, episodes)


def mean_gap(bins: list[Bin]) -> float:
    """The mean absolute gap between prediction and return."""
    gaps = [abs(b.predicted - b.realised.mean) for b in bins]
    return float(np.average(gaps, weights=[b.states for b in bins]))
