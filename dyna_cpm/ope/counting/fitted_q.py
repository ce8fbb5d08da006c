"""Fitted Q evaluation over a table of states, solved exactly instead of by iteration."""

from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Float

from dyna_cpm.ope.arrays import PerAction, PerRow, Rows, ratio
from dyna_cpm.ope.counting.counts import Counts, PerPair

DIRECT_SOLVE = 3000
"""The most states for which the linear system is factorised."""


class Fit(NamedTuple):
    q: PerPair
    value: PerRow
    taken: PerRow
    """Q of each row's own action."""
    target: PerRow
    """The reward plus the discounted value of the next row."""
    leverage: PerRow
    """Each row's share in the value of its own state and action."""
    visits: Float[np.ndarray, "M"]
    """The policy's discounted visits to each state, in one episode."""
    policy: PerPair


def fit_q(table: Counts, policy: PerAction, rows: Rows, discount: float) -> Fit:
    """Q for `policy`, from `rows`. An action with no rows counts as its state's average."""
    log, state, states = table.log, table.state, table.size
    rows = rows & log.valid
    # Within a state, the rows that count are those where the policy would have done the same.
    weight = table.weight * (log.taken(policy) + 1e-3) * rows
    mass = table.by_pair(weight)
    share = weight * ratio(1.0, mass).ravel()[table.pair]
    mean_policy, counts = table.state_means(policy, log.weights[log.episode]), table.by_pair(rows)
    average = ratio(counts, counts.sum(1, keepdims=True))
    mix = mean_policy * (mass > 0) + average * (mean_policy * (mass == 0)).sum(1, keepdims=True)

    # At discount 1 a loop that no row happened to leave would have an infinite value.
    carried = min(discount, 1 - 1e-3 / (log.time.max() + 1)) if discount == 1 else discount
    flow = share * mix.ravel()[table.pair]
    moves = scipy.sparse.coo_array(
        (carried * flow * log.goes_on, (state, np.roll(state, -1))), shape=(states + 1,) * 2
    )
    # A state with no rows leads to one extra node, which leads to the average state.
    empty, size = np.flatnonzero(~counts.any(1)), counts.sum(1)
    sources = np.concatenate([empty, np.full(states, states)])
    targets = np.concatenate([np.full(len(empty), states), np.arange(states)])
    chances = np.concatenate([np.ones(len(empty)), size / max(size.sum(), 1)])
    guesses = scipy.sparse.coo_array((chances, (sources, targets)), shape=moves.shape)
    system = (scipy.sparse.eye_array(states + 1) - moves - guesses).tocsc()
    system.eliminate_zeros()

    values = _solve(system, np.append(table.by_state(flow * log.reward), 0.0))[:-1]
    starts = np.append(table.by_state(log.first * log.weights[log.episode]), 0.0) / len(log.starts)
    visits = _solve(system.T.tocsc(), starts)[:-1]
    q = table.by_pair(share * (log.reward + carried * log.goes_on * np.roll(values[state], -1)))
    guess = np.where(counts.any(1), (average * q).sum(1), values)
    q = np.where(mass > 0, q, guess[:, None])
    value = np.einsum("na,na->n", policy, q[state])
    target = log.reward + discount * log.following(value)
    return Fit(q, value, log.taken(q[state]), target, share, visits, mean_policy)


def _solve(system: "scipy.sparse.csc_array", right: np.ndarray) -> np.ndarray:
    if len(right) <= DIRECT_SOLVE:
        return scipy.sparse.linalg.spsolve(system, right)
    solution, unfinished = scipy.sparse.linalg.lgmres(system, right, rtol=1e-9, maxiter=300)
    return scipy.sparse.linalg.spsolve(system, right) if unfinished else solution
