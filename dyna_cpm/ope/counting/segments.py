"""Finds states in observations that never repeat: separate clouds of noisy measurements."""

import numpy as np
from jaxtyping import Float

from dyna_cpm.ope.arrays import distinct_rows
from dyna_cpm.ope.counting.counts import Counts
from dyna_cpm.ope.dependence import numbers_predict, outcomes
from dyna_cpm.ope.logger import Logger
from dyna_cpm.ope.predictors import Segments

Moments = Float[np.ndarray, "K 1+2*C"]
"""Of each component of a mixture: its rows, their sums, and the sums of their squares."""
COMPONENTS = 48
ROWS_PER_COMPONENT = 100
FITTED_ROWS = 12_000
MAX_NUMBERS = 256
FIRST_STEPS, LATER_STEPS = 30, 3
LEAST_VARIANCE = 1e-3
MAX_CONFUSION = 0.04
"""The share of rows that may be put in the wrong segment."""


def segmented(logger: Logger, discount: float) -> Counts | None:
    """The log as a table of segments, if its numbers tell nothing that their segment does not."""
    log = logger.log
    numbers = log.encoded[:, len(log.schema.category_counts) :]
    if not 0 < numbers.shape[1] <= MAX_NUMBERS or len(log) < 4 * ROWS_PER_COMPONENT:
        return None
    segments = _fit_mixture(Segments.powers(numbers[:: 1 + len(log) // FITTED_ROWS]))
    table = Counts(logger, *distinct_rows(segments(log.encoded)), segments)
    are_separate = table.size > 1 and segments.doubt(log.encoded).mean() <= MAX_CONFUSION
    if not are_separate or not table.are_plentiful:
        return None
    targets = outcomes(log, table.state, discount)
    return None if numbers_predict(logger, table.state, numbers, targets) else table


def _fit_mixture(powers: Float[np.ndarray, "N 1+2*C"]) -> Segments:
    """Gaussians by EM. It starts with some to spare, joins them in pairs, and chooses by BIC."""
    rows, width = powers.shape
    seeds = np.random.default_rng(0).permutation(rows)[
        : min(COMPONENTS, rows // ROWS_PER_COMPONENT)
    ]
    moments, steps, fits = (powers[seeds] + powers.mean(0)) / 2, FIRST_STEPS, []
    while len(moments) > 1:
        for _ in range(steps - 1):
            moments, _ = _em_step(powers, moments)
        moments, log_likelihood = _em_step(powers, moments)
        fits.append((log_likelihood - len(moments) * width * np.log(rows) / 2, moments))
        moments, steps = _join_likest(moments), LATER_STEPS
    fits.append((_em_step(powers, moments)[1] - width * np.log(rows) / 2, moments))
    return Segments(_log_densities(max(fits, key=lambda fit: fit[0])[1]))


def _em_step(powers: Float[np.ndarray, "N 1+2*C"], moments: Moments) -> tuple[Moments, float]:
    densities = powers @ _log_densities(moments)
    largest = densities.max(1, keepdims=True)
    shares = np.exp(np.maximum(densities - largest, -50))
    total = shares.sum(1, keepdims=True)
    return (shares / total).T @ powers, float(np.sum(largest + np.log(total)))


def _join_likest(moments: Moments) -> Moments:
    """The two components whose rows lose the least likelihood as one."""

    def cost(moments: Moments) -> np.ndarray:
        return moments[..., 0] * np.log(_gaussians(moments)[1]).sum(-1)

    loss = cost(moments[:, None] + moments) - np.add.outer(cost(moments), cost(moments))
    np.fill_diagonal(loss, np.inf)
    pair = list(np.unravel_index(loss.argmin(), loss.shape))
    return np.vstack([np.delete(moments, pair, axis=0), moments[pair].sum(0)])


def _gaussians(moments: Moments) -> tuple[Float[np.ndarray, "K C"], Float[np.ndarray, "K C"]]:
    mean, square = np.split(moments[..., 1:] / moments[..., :1], 2, axis=-1)
    return mean, np.maximum(square - mean**2, LEAST_VARIANCE)


def _log_densities(moments: Moments) -> Float[np.ndarray, "1+2*C K"]:
    (mean, variance), share = _gaussians(moments), moments[:, 0] / moments[:, 0].sum()
    constant = np.log(share) - np.sum(np.log(variance) + mean**2 / variance, axis=1) / 2
    return np.column_stack([constant, mean / variance, -0.5 / variance]).T
