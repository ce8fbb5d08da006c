"""Fitted Q evaluation over cells, solved exactly instead of by iteration."""

from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Float

from dyna_cpm.offline.evidence import Evidence, PerPair, PerRow, Rows, ratio
from dyna_cpm.offline.smooth import within_cells

RowPolicy = Float[np.ndarray, "N A"]
DIRECT_SOLVE = 3000
"""The most cells for which the linear system is factorised."""


class Fit(NamedTuple):
    q: PerPair
    value: PerRow
    taken: PerRow
    """Q of each row's own action."""
    target: PerRow
    """The reward plus the discounted value of the next row."""
    leverage: PerRow
    """Each row's share in the value of its own cell and action."""
    visits: Float[np.ndarray, "M"]
    """The policy's discounted visits to each cell, in one episode."""
    policy: PerPair


def fit_q(evidence: Evidence, policy: RowPolicy, rows: Rows, discount: float) -> Fit:
    """Q for `policy`, from `rows`. An action with no rows counts as its cell's average."""
    log, cell, cells = evidence.log, evidence.cell, evidence.cells.size
    rows = rows & log.acted
    # Within a cell, the rows that count are those where the policy would have done the same.
    weight = evidence.weight * (log.taken(policy) + 1e-3) * rows
    mass = evidence.by_pair(weight)
    share = weight * ratio(1.0, mass).ravel()[evidence.pair]
    mean_policy, counts = evidence.cell_means(policy), evidence.by_pair(rows)
    average = ratio(counts, counts.sum(1, keepdims=True))
    mix = mean_policy * (mass > 0) + average * (mean_policy * (mass == 0)).sum(1, keepdims=True)

    # At discount 1 a loop that no row happened to leave would have an infinite value.
    carried = min(discount, 1 - 1e-3 / (log.time.max() + 1)) if discount == 1 else discount
    flow = share * mix.ravel()[evidence.pair]
    moves = scipy.sparse.coo_array(
        (carried * flow * log.goes_on, (cell, np.roll(cell, -1))), shape=(cells + 1,) * 2
    )
    # A cell with no rows leads to one extra node, which leads to the average cell.
    empty, size = np.flatnonzero(~counts.any(1)), counts.sum(1)
    sources = np.concatenate([empty, np.full(cells, cells)])
    targets = np.concatenate([np.full(len(empty), cells), np.arange(cells)])
    chances = np.concatenate([np.ones(len(empty)), size / max(size.sum(), 1)])
    guesses = scipy.sparse.coo_array((chances, (sources, targets)), shape=moves.shape)
    system = (scipy.sparse.eye_array(cells + 1) - moves - guesses).tocsc()
    system.eliminate_zeros()

    values = _solve(system, np.append(evidence.by_cell(flow * log.reward), 0.0))[:-1]
    starts = np.append(evidence.by_cell(log.first), 0.0) / len(log.starts)
    visits = _solve(system.T.tocsc(), starts)[:-1]
    q = evidence.by_pair(share * (log.reward + carried * log.goes_on * np.roll(values[cell], -1)))
    guess = np.where(counts.any(1), (average * q).sum(1), values)
    q = np.where(mass > 0, q, guess[:, None])
    return Fit(q, *_on_rows(evidence, policy, q[cell], discount), share, visits, mean_policy)


def best_fit(evidence: Evidence, policy: RowPolicy, discount: float) -> Fit:
    """On the whole log. Where cells are groups, the values vary inside them too."""
    log = evidence.log
    fit = fit_q(evidence, policy, log.acted, discount)
    if evidence.exact:
        return fit
    slopes = within_cells(evidence, fit.target)
    level = evidence.by_pair(fit.leverage * log.taken(slopes))
    seen = evidence.by_pair(fit.leverage)[evidence.cell] > 0
    by_row = (fit.q - level)[evidence.cell] + slopes * seen
    value, taken, target = _on_rows(evidence, policy, by_row, discount)
    return fit._replace(value=value, taken=taken, target=target)


def _on_rows(
    evidence: Evidence, policy: RowPolicy, q: Float[np.ndarray, "N A"], discount: float
) -> tuple[PerRow, PerRow, PerRow]:
    log, value = evidence.log, np.einsum("na,na->n", policy, q)
    return value, log.taken(q), log.reward + discount * log.goes_on * np.roll(value, -1)


def _solve(system: "scipy.sparse.csc_array", right: np.ndarray) -> np.ndarray:
    if len(right) <= DIRECT_SOLVE:
        return scipy.sparse.linalg.spsolve(system, right)
    solution, unfinished = scipy.sparse.linalg.lgmres(system, right, rtol=1e-9, maxiter=300)
    return scipy.sparse.linalg.spsolve(system, right) if unfinished else solution


def backward_sum(terms: PerRow, carry: PerRow) -> PerRow:
    """x[i] = terms[i] + carry[i] * x[i + 1]."""
    bands = np.stack([np.roll(-carry, 1), np.ones(len(terms))])
    return scipy.linalg.lapack.dtbtrs(bands, terms[:, None], uplo="U")[0][:, 0]  # pyright: ignore


def running_product(factors: PerRow, first: Rows) -> PerRow:
    """The product of the factors from an episode's first row to each row."""
    return backward_sum((factors * first)[::-1], (factors * ~first)[::-1])[::-1]
