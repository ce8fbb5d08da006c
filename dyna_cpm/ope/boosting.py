"""scikit-learn's histogram boosting, with one number for each action and its trees kept as data."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from sklearn.ensemble import HistGradientBoostingRegressor
from threadpoolctl import ThreadpoolController

from dyna_cpm.ope.arrays import PerRow, ratio
from dyna_cpm.ope.neural.row_network import Examples
from dyna_cpm.ope.predictors import ByAction, Forest, Predictor, Sum, constant

MIN_ROWS = 100
MAX_TREES = 200
BINS = 64
SETTINGS = {
    "learning_rate": 0.15,
    "max_depth": 5,
    "max_leaf_nodes": 12,
    "min_samples_leaf": 30,
    "n_iter_no_change": 8,
    "max_bins": BINS,
}

_threads = ThreadpoolController()


class _Regression(NamedTuple):
    bins: Float[np.ndarray, "N D"]
    target: PerRow
    weight: PerRow


def boosted(
    has_baseline: bool, seed: int, training: Examples, checking: Examples
) -> tuple[Predictor, Callable[[Examples], Predictor]]:
    """Trees for what the actions share, then trees for what each adds to that.

    Also gives a function that fits as many trees again, to other rows.
    """
    # Binned once here: scikit-learn would do it for every action, and slowly with weights.
    shares = np.arange(1, BINS) / BINS
    edges = np.quantile(np.asarray(training.encoded), shares, axis=0, method="lower").T
    lengths: dict[int | None, int] = {}

    def fit(*examples: Examples) -> Predictor:
        bins = [_binned(np.asarray(x.encoded), edges) for x in examples]
        baselines = [np.zeros(len(x)) for x in bins]

        def stage(action: int | None) -> Forest:
            sets = [_residuals(action, *x) for x in zip(examples, bins, baselines, strict=True)]
            forest = _boost(*sets, trees=lengths.get(action, MAX_TREES), seed=seed)
            lengths[action] = len(forest.roots) - 1
            # A split between the bins k and k + 1 is one at the edge k.
            place = np.clip(forest.threshold, 0, BINS - 2).astype(int)
            return forest._replace(threshold=edges[forest.feature, place])

        baseline = stage(None) if has_baseline else constant(np.zeros(1))
        baselines = [baseline(np.asarray(x.encoded))[:, 0] for x in examples]
        own = ByAction([stage(action) for action in range(training.target.shape[1])])
        return Sum([baseline, own], np.ones(2))

    return fit(training, checking), fit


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
    return Forest._make(
        np.append(a, b.astype(a.dtype), 0) for a, b in zip(first, rest, strict=True)
    )


def _binned(
    encoded: Float[np.ndarray, "N D"], edges: Float[np.ndarray, "D edges"]
) -> Float[np.ndarray, "N D"]:
    columns = map(np.searchsorted, edges, encoded.T, strict=True)
    return np.column_stack(list(columns)).astype(float)


def _residuals(
    action: int | None, data: Examples, bins: Float[np.ndarray, "N D"], baseline: PerRow
) -> _Regression:
    """Of the rows that have a target for this action, or with None for any."""
    columns = slice(None) if action is None else [action]
    weight, target = (np.asarray(x)[:, columns] for x in (data.weight, data.target))
    residual = ratio(np.sum(weight * target, axis=1), weight.sum(1)) - baseline
    return _Regression._make(x[weight.any(1)] for x in (bins, residual, weight.sum(1)))


def _boost(
    data: _Regression, checking: _Regression | None = None, *, trees: int, seed: int
) -> Forest:
    if len(data.target) < MIN_ROWS or not trees or (checking and not len(checking.target)):
        return constant(np.array([data.weight @ data.target / (data.weight.sum() + 1)]))
    stopping = dict(zip(["X_val", "y_val", "sample_weight_val"], checking or (), strict=False))
    model: Any = HistGradientBoostingRegressor(random_state=seed)
    model.set_params(max_iter=trees, early_stopping=bool(stopping), **SETTINGS)
    # Folds run side by side already.
    with _threads.limit(limits=1, user_api="openmp"):
        model.fit(*data, **stopping)
    return forest_of(model, int(model.validation_score_.argmax()) if stopping else trees)
