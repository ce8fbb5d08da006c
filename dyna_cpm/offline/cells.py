"""Groups a log's observations into cells, within which rows can stand in for each other.

Where observations repeat, each distinct one is a cell. Otherwise a regression tree groups those
that are alike in their features and in what the logger did and got there.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from dyna_cpm.logs.log import Log

MAX_EXACT_CELLS = 20_000
MAX_GROUPED_CELLS = 1024
MIN_REPEATS = 5
ROWS_PER_ACTION = 25
"""The least that a grouped cell holds, on average for each action."""
TREE_ROWS = 100_000
TREE_NUMBERS = 20_000_000
SKETCH = 8
"""The tree keeps at most this many directions of the features close within a cell."""


class Cells(NamedTuple):
    """A binary tree over encoded observations."""

    feature: Int[np.ndarray, "nodes"]
    threshold: Float[np.ndarray, "nodes"]
    children: Int[np.ndarray, "nodes 2"]
    cell: Int[np.ndarray, "nodes"]

    @property
    def size(self) -> int:
        return int(self.cell.max()) + 1

    def pruned(self, leaves: int) -> "Cells":
        """The tree when it had this many leaves. Nodes are numbered as they were added."""
        kept = slice(2 * leaves - 1)
        children = np.where(self.children[kept] < kept.stop, self.children[kept], -1)
        return _numbered(self.feature[kept], self.threshold[kept], children)

    def locate(self, encoded: Float[np.ndarray, "N D"]) -> Int[np.ndarray, "N"]:
        node = np.zeros(len(encoded), np.int32)
        moving = np.flatnonzero(self.cell[node] < 0)
        while len(moving):
            at = node[moving]
            right = encoded[moving, self.feature[at]] > self.threshold[at]
            node[moving] = at = self.children[at, right.astype(np.int8)]
            moving = moving[self.cell[at] < 0]
        return self.cell[node]


def find_cells(log: Log) -> tuple[Cells, bool]:
    """The cells, and whether each holds one distinct observation."""
    encoded, rng = log.encoded, np.random.default_rng(0)
    _, examples = np.unique(encoded @ rng.normal(size=encoded.shape[1]), return_index=True)
    alone = encoded.shape[1] == 1
    rows_each = MIN_REPEATS * (1 if alone else log.num_actions)
    repeats = len(examples) <= min(MAX_EXACT_CELLS, max(1, len(log) / rows_each))
    if repeats or (alone and log.schema.category_counts):
        return _separate(encoded[examples]), True

    from sklearn.tree import DecisionTreeRegressor

    rows = np.flatnonzero(log.acted)
    rows = rows[:: 1 + len(rows) // min(TREE_ROWS, TREE_NUMBERS // encoded.shape[1])]
    x = encoded[rows]
    features = _standard(x)
    if x.shape[1] > SKETCH:
        features = _standard(features @ rng.normal(size=(x.shape[1], SKETCH)))
    actions = np.eye(log.num_actions)[log.action[rows]]
    outcomes = _standard(np.stack([log.reward[rows], log.ended[rows]], axis=1))
    targets = np.hstack([2 * actions, outcomes / 2, features / np.sqrt(features.shape[1])])
    leaf = max(1, round(ROWS_PER_ACTION * log.num_actions * len(rows) / log.acted.sum()))
    model = DecisionTreeRegressor(
        min_samples_leaf=leaf, max_leaf_nodes=MAX_GROUPED_CELLS, random_state=0
    )
    tree = model.fit(x, targets).tree_
    children = np.stack([tree.children_left, tree.children_right], axis=1)
    return _numbered(tree.feature, tree.threshold, children), False


def _separate(points: Float[np.ndarray, "M D"]) -> Cells:
    """A tree with one leaf for each of these distinct points."""
    groups, nodes = [points], []
    for group in groups:
        if len(group) == 1 or not np.ptp(group, axis=0).any():
            nodes.append((0, 0.0, -1, -1))
            continue
        feature = int(group.std(0, dtype=float).argmax())
        values = np.unique(group[:, feature]).astype(float)
        threshold = values[len(values) // 2 - 1 : len(values) // 2 + 1].mean()
        nodes.append((feature, threshold, len(groups), len(groups) + 1))
        right = group[:, feature].astype(float) > threshold
        groups += [group[~right], group[right]]
    table = np.array(nodes)
    return _numbered(table[:, 0], table[:, 1], table[:, 2:])


def _numbered(feature: np.ndarray, threshold: np.ndarray, children: np.ndarray) -> Cells:
    leaf = children[:, 0] < 0
    cell = np.where(leaf, np.cumsum(leaf) - 1, -1)
    return Cells(
        feature.astype(np.int32), threshold, children.astype(np.int32), cell.astype(np.int32)
    )


def _standard(x: Float[np.ndarray, "N D"]) -> Float[np.ndarray, "N D"]:
    deviation = x.std(0)
    return (x - x.mean(0)) / np.where(deviation > 0, deviation, 1.0)
