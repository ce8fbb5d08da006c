"""What a one-step log's observations say of the reward, and of the logger's choice."""

import numpy as np

from dyna_cpm.ope.arrays import Rows, ratio, restrict
from dyna_cpm.ope.assist import keeping
from dyna_cpm.ope.logger import Logger
from dyna_cpm.ope.members import RowPolicy
from dyna_cpm.ope.neural.row_network import Examples, Likelihood
from dyna_cpm.ope.predictors import Predictor, Sum, constant
from dyna_cpm.ope.stacking import fit_stack

MAX_TRAINING_ROWS = 300_000
VALIDATION_SHARE = 0.2
MAX_STABILISED_WEIGHT = 20.0


def fit_row_models(logger: Logger, training: Rows, seed: int) -> RowPolicy:
    """As the policy that takes the best predicted reward, with no guard yet."""
    log, rng = logger.log, np.random.default_rng([seed, 1])
    rows = rng.permutation(np.flatnonzero(training))[:MAX_TRAINING_ROWS]
    validation = rng.random(log.groups.max() + 1)[log.groups[rows]] < VALIDATION_SHARE
    if not VALIDATION_SHARE / 2 < validation.mean() < 2 * VALIDATION_SHARE:
        # The groups are too few to spare some.
        validation = np.arange(len(rows)) < VALIDATION_SHARE * len(rows)
    encoded, weight = log.encoded[rows], log.weights[rows, None]
    taken = log.action[rows, None] == np.arange(log.num_actions)

    def stack(target: np.ndarray, weight: np.ndarray, likelihood: Likelihood) -> Predictor:
        data = Examples._make(x.astype(np.float32) for x in (encoded, target, weight))
        return fit_stack(data, validation, log.schema.category_counts, likelihood, seed)

    if log.schema.assists:
        blind = keeping(log)
    else:
        known = logger.chances
        target = taken if known is None else known[rows]
        blind = stack(target, weight * log.available[rows], "categorical")
        if logger.propensity is not None:
            # Stabilised weights: 1, unless the logger acted on more than the observation.
            chance = restrict(np.maximum(blind(encoded), 1e-9), log.available[rows])[taken]
            stabilised = (chance / logger.propensity[rows])[:, None]
            weight = weight * np.clip(stabilised, 1 / MAX_STABILISED_WEIGHT, MAX_STABILISED_WEIGHT)

    reward = log.reward[rows]
    is_binary = len(np.unique(reward)) == 2
    centre, unit = (reward.min(), np.ptp(reward)) if is_binary else (reward.mean(), reward.std())
    target = taken * ratio(reward - centre, unit)[:, None]
    q = stack(target, weight * taken, "bernoulli" if is_binary else "normal")
    return RowPolicy(Sum([q, constant(np.ones(1))], np.array([unit, centre])), blind)
