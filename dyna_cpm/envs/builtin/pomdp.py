"""Partially observed systems: float-reset and tiger."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from dyna_cpm.core.spec import EnvSpec
from dyna_cpm.envs.mdp import Mdp

TIME_LIMIT = 100
Test = tuple[tuple[int, int], ...]
"""Pairs of an action and the observation that follows it. A history has the same form."""


@dataclass(frozen=True, eq=False)
class Pomdp:
    dynamics: Float[np.ndarray, "A O S S"]
    """The chance of seeing o and arriving in s', for an action in s."""
    rewards: Float[np.ndarray, "S A"]
    start: Float[np.ndarray, "S"]
    first_observation: Float[np.ndarray, "O"]
    """It says nothing of the state."""
    discount: float
    actions: tuple[str, ...]

    def filter(self, history: Sequence[tuple[int, int]]) -> Float[np.ndarray, "S"]:
        """The belief after `history`; all zeros if that cannot happen."""
        belief = self.start
        for step in history:
            belief = belief @ self.dynamics[step]
            belief = belief / (belief.sum() or 1)
        return belief

    def outcome(self, test: Sequence[tuple[int, int]]) -> Float[np.ndarray, "S"]:
        """From each state: the chance of the test's observations, if its actions are taken."""
        chances = np.ones(len(self.start))
        for step in reversed(test):
            chances = self.dynamics[step] @ chances
        return chances

    @property
    def spec(self) -> EnvSpec:
        return EnvSpec(len(self.actions), TIME_LIMIT, (1,), categories=(self.dynamics.shape[1],))

    def as_mdp(self) -> tuple[Mdp, Int[np.ndarray, "O*S"]]:
        """An MDP over the last observation and the state, and what each of its states shows."""
        actions, observations, states, _ = self.dynamics.shape
        moves = self.dynamics.transpose(2, 0, 1, 3).reshape(states, actions, -1)
        mdp = Mdp.from_moves(
            np.tile(moves, (observations, 1, 1)),
            np.tile(self.rewards, (observations, 1)),
            np.outer(self.first_observation, self.start).ravel(),
        )
        return mdp, np.arange(observations).repeat(states)


def float_reset() -> Pomdp:
    """From Littman, Sutton and Singh (2001). It has no rewards of its own: here a 1 pays 1."""
    dynamics, states = np.zeros((2, 2, 5, 5)), np.arange(5)
    for direction in (-1, 1):
        dynamics[0, 0, states, np.clip(states + direction, 0, 4)] += 0.5
    dynamics[1, 1, 0, 0] = dynamics[1, 0, 1:, 0] = 1.0
    rewards = dynamics[:, 1].sum(-1).T
    return Pomdp(dynamics, rewards, np.eye(5)[0], np.eye(2)[0], 0.95, ("float", "reset"))


def tiger() -> Pomdp:
    """State and observation 0 mean left."""
    dynamics, even = np.full((3, 2, 2, 2), 0.25), np.full(2, 0.5)
    dynamics[0] = [np.diag([0.85, 0.15]), np.diag([0.15, 0.85])]
    rewards = np.array([[-1.0, -100, 10], [-1, 10, -100]])
    return Pomdp(dynamics, rewards, even, even, 0.95, ("listen", "open-left", "open-right"))


POMDPS = {"float-reset": float_reset, "tiger": tiger}
