"""Models of the reward and of the logger: linear, boosted and neural, stacked by held-out loss."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
import scipy
from jaxtyping import Float

from dyna_cpm.ope.arrays import Rows, ratio, restrict
from dyna_cpm.ope.boosting import boosted
from dyna_cpm.ope.neural.row_network import Examples, Likelihood, RowNetwork
from dyna_cpm.ope.predictors import (
    Forest,
    Logistic,
    Perceptron,
    Predictor,
    Softmax,
    Sum,
    constant,
)

HIDDEN = (64, 64)
LEAST_WEIGHT = 0.05
"""A model with less is left out of the stack."""

Refit = Callable[[Examples], Predictor]
"""Fits a model again, to more rows, for as long as was found best."""


def fit_stack(
    data: Examples, validation: Rows, categories: list[int], likelihood: Likelihood, seed: int
) -> Predictor:
    """Targets are standardised, lie from 0 to 1, or are probabilities, as `likelihood` needs."""
    training, checking = (
        Examples._make(x[rows] for x in data) for rows in (~validation, validation)
    )
    if not (np.any(training.weight) and np.any(checking.weight)):
        return _means(data, shared=likelihood != "categorical")
    learners = [partial(_constant, shared) for shared in (True, False)]
    if data.encoded.shape[1]:
        networks = (RowNetwork(tuple(categories), hidden, likelihood) for hidden in [(), HIDDEN])
        learners += [partial(_network, network, seed) for network in networks]
        learners.append(partial(boosted, likelihood != "categorical", seed))
    models, refits = zip(*(learn(training, checking) for learn in learners), strict=True)
    predictions = np.stack([model(np.asarray(checking.encoded)) for model in models])
    weights = _stacking_weights(predictions, checking, likelihood)
    kept = np.flatnonzero(weights >= LEAST_WEIGHT)
    return Sum([refits[index](data) for index in kept], weights[kept] / weights[kept].sum())


def _stacking_weights(
    predictions: Float[np.ndarray, "models N A"], data: Examples, likelihood: Likelihood
) -> Float[np.ndarray, "models"]:
    target, weight = np.asarray(data.target, float), np.asarray(data.weight, float)

    def loss(shares: np.ndarray) -> float:
        mixed = np.tensordot(shares, predictions, 1)
        if likelihood != "categorical":
            return float(np.sum(weight * (mixed - target) ** 2))
        chances = restrict(np.maximum(mixed, 1e-5), weight > 0)
        return -float(np.sum(weight * scipy.special.xlogy(target, chances)))

    even = np.full(len(predictions), 1 / len(predictions))
    unit = loss(even) or 1.0
    found = scipy.optimize.minimize(
        lambda shares: loss(shares) / unit,
        even,
        bounds=[(0, 1)] * len(even),
        constraints={"type": "eq", "fun": lambda shares: shares.sum() - 1},
        tol=1e-8,
    )
    return found.x


def _means(data: Examples, shared: bool) -> Forest:
    target, weight = np.asarray(data.target, float), np.asarray(data.weight, float)
    overall = ratio(np.sum(weight * target), weight.sum())
    own = ratio(np.sum(weight * target, axis=0), weight.sum(0))
    return constant(np.where(weight.any(0) & (not shared), own, overall))


def _constant(shared: bool, training: Examples, checking: Examples) -> tuple[Predictor, Refit]:
    return _means(training, shared), partial(_means, shared=shared)


def _network(
    network: RowNetwork, seed: int, training: Examples, checking: Examples
) -> tuple[Predictor, Refit]:
    def stored(params: Any) -> Predictor:
        embedding, weights, biases = jax.device_get(params)
        weights[-1], biases[-1] = (np.asarray(network.per_action(x[-1])) for x in (weights, biases))
        embedding = embedding if network.hidden else network.per_action(embedding)
        outputs = Perceptron(np.asarray(embedding), network.offsets, weights, biases)
        links = {"categorical": Softmax, "bernoulli": Logistic}
        return links[network.likelihood](outputs) if network.likelihood in links else outputs

    def refit(data: Examples) -> Predictor:
        updates = fitted.updates * len(data.encoded) // len(training.encoded)
        return stored(network.fit(data, updates, seed).params)

    fitted = network.fit(training, checking, seed)
    return stored(fitted.params), refit
