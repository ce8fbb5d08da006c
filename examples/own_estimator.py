"""Your own estimator of a policy's value from a log, reported beside the built-in ones."""

import numpy as np

import dyna_cpm
from dyna_cpm.library import Log, Nuisances


class PerDecisionImportance:
    """Precup et al. (2000): each reward is weighted by the ratios of the actions up to it."""

    def __call__(self, log: Log, nuisances: Nuisances, discount: float) -> np.ndarray:
        ratios = np.where(log.valid, nuisances.chance / log.propensity, 0.0)
        weights = np.concatenate([x.cumprod() for x in np.split(ratios, log.starts[1:])])
        return np.bincount(log.episode, weights * discount**log.time * log.reward)


dyna_cpm.collect("avoid-fuzzy-bear", episodes=5000, out="bears.csv")
value = dyna_cpm.evaluate("always=0", log="bears.csv", discount=1, estimator=PerDecisionImportance)
print(value.estimates.own, value.predicted_value)
