"""Models of the reward and of the logger: linear, boosted and neural, stacked by held-out loss."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
import scipy
from jaxtyping import Float
from sklearn.ensemble import HistGradientBoostingRegressor
from threadpoolctl import ThreadpoolController

from dyna_cpm.agent.row_network import Examples, Likelihood, RowNetwork
from dyna_cpm.ope.arrays import PerAction, PerRow, Rows, ratio, restrict
from dyna_cpm.ope.predictors import (
    ByAction,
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
MIN_BOOSTED_ROWS = 100
BOOSTING = {"learning_rate": 0.12, "max_leaf_nodes": 15, "min_samples_leaf": 30, "max_bins": 127}
MAX_TREES = 200

Refit = Callable[[Examples], Predictor]
"""Fits a model again, to more rows, for as long as was found best."""

_threads = ThreadpoolController()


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
        learners.append(partial(_boosted, likelihood != "categorical", seed))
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


def _boosted(
    has_baseline: bool, seed: int, training: Examples, checking: Examples
) -> tuple[Predictor, Refit]:
    """Trees for what the actions share, then trees for what each adds to that."""
    lengths: dict[int | None, int] = {}

    def fit(data: Examples, checking: Examples | None = None) -> Predictor:
        def stage(action: int | None, baseline: Predictor) -> Forest:
            columns = slice(None) if action is None else [action]
            sets = [_residuals(x, columns, baseline) for x in (data, checking) if x is not None]
            forest = _boost(*sets, trees=lengths.get(action, MAX_TREES), seed=seed)
            lengths[action] = len(forest.roots) - 1
            return forest

        baseline = stage(None, constant(np.zeros(1))) if has_baseline else constant(np.zeros(1))
        own = ByAction([stage(action, baseline) for action in range(data.target.shape[1])])
        return Sum([baseline, own], np.ones(2))

    return fit(training, checking), fit


def _residuals(
    data: Examples, columns: slice | list[int], baseline: Predictor
) -> tuple[PerAction, PerRow, PerRow]:
    """The features, target and weight of the rows that know a target in these columns."""
    weight = np.asarray(data.weight)[:, columns]
    rows = weight.any(1)
    encoded, weight = np.asarray(data.encoded)[rows], weight[rows]
    target = np.sum(weight * np.asarray(data.target)[rows][:, columns], axis=1) / weight.sum(1)
    return encoded, target - baseline(encoded)[:, 0], weight.sum(1)


def _boost(data: tuple, checking: tuple | None = None, *, trees: int, seed: int) -> Forest:
    x, y, weight = data
    stopping = {}
    if checking is not None:
        stopping = dict(zip(["X_val", "y_val", "sample_weight_val"], checking, strict=True))
    if len(y) < MIN_BOOSTED_ROWS or not trees or (checking and not len(checking[1])):
        return constant(np.array([weight @ y / (weight.sum() + 1)]))
    model = HistGradientBoostingRegressor(
        max_iter=trees, n_iter_no_change=8, random_state=seed, **BOOSTING
    )
    # Folds run side by side already.
    with _threads.limit(limits=1, user_api="openmp"):
        model.set_params(early_stopping=bool(stopping)).fit(x, y, weight, **stopping)
    return forest_of(model, int(model.validation_score_.argmax()) if stopping else trees)


def forest_of(model: Any, trees: int) -> Forest:
    """A boosted model's constant and its first trees. scikit-learn has no public view of them."""
    nodes = [tree.nodes for (tree,) in model._predictors[:trees]]
    first = constant(np.ravel(model._baseline_prediction))
    if not nodes:
        return first
    sizes = [len(x) for x in nodes]
    roots, nodes = np.cumsum([1, *sizes[:-1]]), np.concatenate(nodes)
    children = np.column_stack([nodes["left"], nodes["right"]]) + np.repeat(roots, sizes)[:, None]
    children = np.where(nodes["is_leaf"][:, None], -1, children)
    rest = roots, nodes["feature_idx"], nodes["num_threshold"], children, nodes["value"][:, None]
    return Forest(
        *(np.concatenate([a, b.astype(a.dtype)]) for a, b in zip(first, rest, strict=True))
    )
