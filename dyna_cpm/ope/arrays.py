"""Small operations on the rows of a log."""

import numpy as np
import scipy
from jaxtyping import Bool, Float, Int

from dyna_cpm.core.arrays import namespace

Rows = Bool[np.ndarray, "N"]
PerRow = Float[np.ndarray, "N"]
PerAction = Float[np.ndarray, "N A"]
Episodes = Bool[np.ndarray, "E"]
PerEpisode = Float[np.ndarray, "E"]


def ratio(top: np.ndarray | float, bottom: np.ndarray | float) -> np.ndarray:
    """0 where `bottom` is."""
    return np.where(bottom != 0, top / np.where(bottom != 0, bottom, 1), 0.0)


def restrict(policy: PerAction, allowed: Bool[np.ndarray, "N A"]) -> PerAction:
    """`policy` among the allowed actions; uniform where it gives them nothing."""
    policy = policy * allowed
    policy = namespace(policy).where(policy.any(-1, keepdims=True), policy, allowed)
    return policy / policy.sum(-1, keepdims=True)


def distinct_rows(
    values: Float[np.ndarray, "N D"],
) -> tuple[Int[np.ndarray, "M"], Int[np.ndarray, "N"]]:
    """One example of each distinct row, and which of them each row equals."""
    # Column by column: a matrix product may round equal rows differently.
    keys = np.zeros(len(values))
    for column, factor in zip(
        values.T, np.random.default_rng(0).normal(size=values.shape[1]), strict=True
    ):
        keys += factor * column.astype(float)
    return np.unique(keys, return_index=True, return_inverse=True)[1:]


def group_means(values: PerRow, group: Int[np.ndarray, "N"], weight: np.ndarray) -> PerRow:
    """For each row, the weighted mean over the rows of its group."""
    return ratio(np.bincount(group, weight * values), np.bincount(group, weight))[group]


def backward_sum(terms: PerRow, carry: PerRow) -> PerRow:
    """x[i] = terms[i] + carry[i] * x[i + 1]."""
    bands = np.stack([np.roll(-carry, 1), np.ones(len(terms))])
    return scipy.linalg.lapack.dtbtrs(bands, terms[:, None], uplo="U")[0][:, 0]  # pyright: ignore


def running_product(factors: PerRow, first: Rows) -> PerRow:
    """The product of the factors from an episode's first row to each row."""
    return backward_sum((factors * first)[::-1], (factors * ~first)[::-1])[::-1]
