"""Appendix I: the best value inside a partial model that has converged on a behavior's data."""

import numpy as np
from jaxtyping import Float

from dyna_cpm.envs.mdp import Mdp, TableBehavior
from dyna_cpm.tabular.solvers import continuation

MAX_TREE = 30_000_000
"""The most numbers that the beliefs of a whole tree may take."""


class TooDeepError(Exception):
    """The tree of histories is too large to enumerate."""


def best_model_value(
    mdp: Mdp, behavior: TableBehavior, discount: float, horizon: int, causal: bool
) -> float:
    """Expectimax over every history, with the belief about the real state as the model's state.

    A belief is conditioned on all that the model is told: on the intended action z in the causal
    model, and on the executed action in the non-causal one, which is its mistake. The maximum
    leaves out actions that the behavior never takes, about which a model learns nothing.
    """
    actions = mdp.num_actions
    executed, blind = behavior.probabilities, np.ones((mdp.num_states, 1))
    if causal:
        follows = TableBehavior(np.eye(actions), behavior.epsilon).probabilities
        view, evidence = behavior.intent, behavior.intent[:, :, None] * (follows > 0)
    else:
        view, evidence = blind, executed[:, None, :]
    moves = continuation(mdp)

    # The root state is known, so there z adds nothing.
    states = np.flatnonzero(mdp.start)
    _afford(len(states) ** 2 * actions)
    belief, level_view, level_evidence = np.eye(len(states)), blind, executed[:, None]
    levels, spent = [], 0
    for depth in range(horizon):
        # Axes: n histories, z, a, and s over the states that are possible at this depth.
        spent += belief.size * level_evidence[0].size
        _afford(spent)
        weighted = np.einsum("ns,sza->anzs", belief, level_evidence[states])
        mass = weighted.sum(-1)
        weighted /= np.where(mass > 0, mass, 1.0)[..., None]
        reward = np.einsum("anzs,sa->anz", weighted, mdp.mean_reward[states])
        chance = belief @ level_view[states]

        rows = [moves[states * actions + action] for action in range(actions)]
        states = np.unique(np.concatenate([row.indices for row in rows]))
        survival = np.zeros_like(reward)
        if depth + 1 < horizon and len(states):
            _afford(spent + reward.size * len(states))
            flat = weighted.reshape(actions, -1, weighted.shape[-1])
            arrived = np.stack([b @ row[:, states] for b, row in zip(flat, rows, strict=True)])
            survival = arrived.sum(-1).reshape(reward.shape)
            belief = arrived[survival.reshape(actions, -1) > 0] / survival[survival > 0, None]
        levels.append((np.where(mass > 0, reward, -np.inf), survival, chance))
        if not survival.any():
            break
        level_view, level_evidence = view, evidence
    return float(mdp.start[mdp.start > 0] @ _back_up(levels, discount))


def _back_up(levels: list[tuple], discount: float) -> Float[np.ndarray, "roots"]:
    values = np.zeros(0)
    for q, survival, chance in reversed(levels):
        q[survival > 0] += discount * survival[survival > 0] * values
        values = (chance * np.where(chance > 0, q.max(0), 0.0)).sum(-1)
    return values


def _afford(numbers: int) -> None:
    if numbers > MAX_TREE:
        raise TooDeepError
