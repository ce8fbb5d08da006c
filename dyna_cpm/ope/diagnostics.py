"""Predictions set against episodes that they were not fitted to."""

import numpy as np

from dyna_cpm.ope.arrays import backward_sum, ratio
from dyna_cpm.ope.engine import Engine, Evaluated
from dyna_cpm.ope.estimators import Valuation
from dyna_cpm.reporting.calibration import Bin, by_decile


def value_deciles(
    engine: Engine, policies: list[Evaluated], valuation: Valuation, discount: float
) -> list[Bin]:
    """Predicted values against logged returns, corrected towards the policy as in Retrace."""
    whole, logged, parts = engine.logger.log, engine.logger.propensity, []
    for policy, (log, nuisances), episodes in zip(
        policies, valuation.assessments, valuation.counted, strict=True
    ):
        rows = episodes[whole.episode]
        propensity = nuisances.fitted_propensity if logged is None else logged[rows]
        assert propensity is not None
        correction = ratio(nuisances.chance, propensity)
        errors = log.valid * (log.reward + discount * log.following(nuisances.value) - nuisances.q)
        traces = discount * np.minimum(log.following(correction), 1)
        realised = nuisances.value + correction * backward_sum(errors, traces)
        found = policy.decide(episodes)[1], realised, whole.groups[whole.episode[rows]]
        parts.append(
            [x[log.valid] for x in (*found, log.row_weights * whole.weights[episodes].mean())]
        )
    return by_decile(*map(np.concatenate, zip(*parts, strict=True)))
