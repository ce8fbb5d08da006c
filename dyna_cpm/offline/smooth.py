"""What varies smoothly inside grouped cells, which their means would blur."""

import numpy as np
import scipy
from jaxtyping import Float

from dyna_cpm.offline.evidence import Evidence, PerRow, ratio

MAX_ROWS = 60_000
MAX_BUMPS = 100
MAX_LINEAR = 50
ROWS_PER_FEATURE = 30
RIDGE = 1.0
BLOCK = 50_000


def within_cells(evidence: Evidence, target: PerRow) -> Float[np.ndarray, "N A"]:
    """For each action, a ridge regression of `target` on linear and bell-shaped features.

    Only differences inside a cell are fitted, so each cell's own level is left open.
    """
    log, rng, cell = evidence.log, np.random.default_rng(0), evidence.cell
    used = rng.permutation(np.flatnonzero(log.acted))[:MAX_ROWS]
    points = _points(evidence, MAX_LINEAR)
    affordable = len(used) // (ROWS_PER_FEATURE * log.num_actions) - points.shape[1]
    centres = points[used[: np.clip(affordable, 0, MAX_BUMPS)]]
    width = points[used].var(0).sum() + 1e-12

    def features(rows: np.ndarray) -> np.ndarray:
        near = np.exp(-scipy.spatial.distance.cdist(points[rows], centres, "sqeuclidean") / width)
        return np.hstack([points[rows], near])

    solutions = []
    for action in range(log.num_actions):
        rows = used[log.action[used] == action]
        data, weight = np.column_stack([features(rows), target[rows]]), evidence.root_weight[rows]
        members = scipy.sparse.csr_array(
            (weight, (cell[rows], np.arange(len(rows)))), (evidence.cells.size, len(rows))
        )
        data -= ratio(members @ data, members.sum(1)[:, None])[cell[rows]]
        moments = data.T @ (data * weight[:, None])
        solutions.append(
            np.linalg.solve(moments[:-1, :-1] + RIDGE * np.eye(len(moments) - 1), moments[:-1, -1])
        )
    blocks = np.array_split(np.arange(len(log)), 1 + len(log) // BLOCK)
    return np.concatenate([features(block) @ np.transpose(solutions) for block in blocks])


def _points(evidence: Evidence, most: int) -> Float[np.ndarray, "N D"]:
    """The observations as points in at most `most` dimensions. Categories get random places."""
    log, rng = evidence.log, np.random.default_rng(0)
    counts = log.schema.category_counts
    columns = [log.encoded[:, len(counts) :]]
    for index, count in enumerate(counts):
        places = np.eye(count) if count <= 12 else rng.normal(size=(count, 12)) / 12**0.5
        columns.append(places.astype(np.float32)[log.encoded[:, index].astype(int)])
    points = np.hstack(columns)
    if points.shape[1] <= most:
        return points
    sample = points[:: 1 + len(points) // 5000]
    directions = np.linalg.svd(sample - sample.mean(0), full_matrices=False)[2][:most]
    return points @ directions.T
