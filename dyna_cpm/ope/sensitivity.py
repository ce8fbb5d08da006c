"""How strong a cause that the log omits would have to be, to erase a gain."""

import numpy as np
import scipy

from dyna_cpm.ope.estimators import Assessment

MAX_ROBUSTNESS = 100.0


def robustness(assessments: list[Assessment], gain: float) -> float:
    """The odds ratio of the marginal sensitivity model at which the worst bias equals `gain`.

    A hidden cause of strength G moves the odds of each logged action by a factor of up to G. At
    worst it puts the weight of the rows not seen on the worst 1 / (1 + G) of the residuals. This
    is Dorn and Guo's sharp bound, to first order, with the residuals of all rows pooled.
    """
    masses, residuals = [], []
    for log, nuisances in assessments:
        assert nuisances.fitted_propensity is not None
        unseen = np.abs(nuisances.weight) * (1 - nuisances.fitted_propensity) * log.row_weights
        masses.append(unseen / len(log.starts) / len(assessments))
        residuals.append(nuisances.residual)
    order = np.concatenate(residuals).argsort()
    mass, residual = np.concatenate(masses)[order], np.concatenate(residuals)[order]
    if not mass.any():
        return MAX_ROBUSTNESS
    shortfall = np.cumsum(mass * (np.average(residual, weights=mass) - residual))
    shares, shortfall = np.append(0, np.cumsum(mass) / mass.sum()), np.append(0, shortfall)

    def gain_left(strength: float) -> float:
        worst = np.interp(1 / (1 + strength), shares, shortfall)
        return gain - (strength - 1 / strength) * float(worst)

    if gain_left(MAX_ROBUSTNESS) > 0:
        return MAX_ROBUSTNESS
    return float(scipy.optimize.brentq(gain_left, 1.0, MAX_ROBUSTNESS))  # pyright: ignore
