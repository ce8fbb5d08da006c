"""Policy evaluation and optimal values.

Below discount 1 values ignore the time limit. At discount 1 they stop at `horizon`, if given.
"""

from collections.abc import Callable, Iterator

import numpy as np
import scipy
from jaxtyping import Float

from dyna_cpm.core.errors import UserError
from dyna_cpm.envs.mdp import Mdp

Policy = Float[np.ndarray, "S A"]
Values = Float[np.ndarray, "S"]

# Stands in for 1 in linear systems, which are singular there if an episode can go on for ever.
NEARLY_ONE = 1 - 1e-12
MAX_SWEEPS = 1_000_000
UNBOUNDED = 1e7
"""Undiscounted values beyond this many times the largest reward count as infinite."""


def continuation(mdp: Mdp) -> "scipy.sparse.csr_array":
    """[S * A, S]: the chance of reaching each state without the episode ending."""
    pairs = mdp.num_states * mdp.num_actions
    rows = np.repeat(np.arange(pairs), mdp.probability.shape[-1])
    entries = (mdp.probability * ~mdp.ends).ravel(), (rows, mdp.next_state.ravel())
    matrix = scipy.sparse.csr_array(entries, shape=(pairs, mdp.num_states))
    matrix.eliminate_zeros()
    return matrix


def action_values(mdp: Mdp, values: Values, discount: float) -> Float[np.ndarray, "S A"]:
    later = (mdp.probability * ~mdp.ends * values[mdp.next_state]).sum(-1)
    return mdp.mean_reward + discount * later


def policy_values(mdp: Mdp, policy: Policy, discount: float, horizon: int | None = None) -> Values:
    policy = policy / policy.sum(-1, keepdims=True)
    states = mdp.num_states
    mix = scipy.sparse.csr_array(
        (policy.ravel(), np.arange(policy.size), np.arange(states + 1) * mdp.num_actions)
    )
    moves, rewards = mix @ continuation(mdp), (policy * mdp.mean_reward).sum(-1)
    if discount == 1 and horizon is not None:
        return _iterate(lambda values: rewards + moves @ values, states, horizon)
    system = scipy.sparse.eye_array(states) - min(discount, NEARLY_ONE) * moves
    return np.atleast_1d(scipy.sparse.linalg.spsolve(system.tocsc(), rewards))


def optimal_values(mdp: Mdp, discount: float, horizon: int | None = None) -> Values:
    if discount == 1 and horizon is not None:
        return _iterate(lambda v: action_values(mdp, v, 1.0).max(-1), mdp.num_states, horizon)
    return policy_values(mdp, optimal_policy(mdp, discount), discount)


def optimal_policy(mdp: Mdp, discount: float) -> Policy:
    """A best deterministic policy with no time limit, by policy iteration."""
    states, one_hot = np.arange(mdp.num_states), np.eye(mdp.num_actions)
    actions = mdp.mean_reward.argmax(-1)
    seen: set[bytes] = set()
    while actions.tobytes() not in seen:
        seen.add(actions.tobytes())
        values = policy_values(mdp, one_hot[actions], discount)
        q = action_values(mdp, values, min(discount, NEARLY_ONE))
        better = q.max(-1) > q[states, actions] + 1e-14 * np.abs(q).max(-1)
        actions = np.where(better, q.argmax(-1), actions)
    return one_hot[actions]


def value_iteration(mdp: Mdp, discount: float, first: Values | None = None) -> Iterator[Values]:
    """The values after each synchronous sweep, until they stop changing."""
    values = np.zeros(mdp.num_states) if first is None else first
    for _ in range(MAX_SWEEPS):
        values, previous = action_values(mdp, values, discount).max(-1), values
        yield values
        if np.abs(values - previous).max() <= 1e-13 * np.abs(values).max():
            return


def linear_program(mdp: Mdp, discount: float) -> Values:
    """The least values that no action improves on."""
    own = scipy.sparse.kron(scipy.sparse.eye_array(mdp.num_states), np.ones((mdp.num_actions, 1)))
    scale = np.abs(mdp.mean_reward).max() or 1.0
    limits = discount * continuation(mdp) - own, -mdp.mean_reward.ravel() / scale
    solved = scipy.optimize.linprog(np.ones(mdp.num_states), *limits, bounds=(None, None))
    if not solved.success:
        raise UserError(
            "The linear program has no solution here, where an episode can go on for ever. Give a "
            "--discount below 1."
        )
    return scale * solved.x


def start_value(mdp: Mdp, values: Values) -> float:
    """The mean over start states; infinite where undiscounted rewards never stop."""
    value = float(mdp.start @ values)
    unbounded = abs(value) > UNBOUNDED * np.abs(mdp.mean_reward).max()
    return float(np.copysign(np.inf, value)) if unbounded else value


def _iterate(backup: Callable[[Values], Values], states: int, sweeps: int) -> Values:
    values = np.zeros(states)
    for _ in range(sweeps):
        values, previous = backup(values), values
        if np.array_equal(values, previous):
            break
    return values
