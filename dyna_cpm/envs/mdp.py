"""The tabular MDP type."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from dyna_cpm.core.spec import EnvSpec

MIN_TIME_LIMIT = 200


class TableBehavior(NamedTuple):
    """Intend z from `intent[s]`; with chance `epsilon` act uniformly instead."""

    intent: Float[np.ndarray, "S A"]
    epsilon: float

    @property
    def probabilities(self) -> Float[np.ndarray, "S A"]:
        return (1 - self.epsilon) * self.intent + self.epsilon / self.intent.shape[-1]


class Subgoal(NamedTuple):
    """An option, by what it is for. It runs while `inside`, and heads for one of the `goals`."""

    inside: list[int]
    goals: list[int]
    entries: list[int]
    """Where else it may start."""


@dataclass(frozen=True, eq=False)
class Mdp:
    """A finite MDP, stored as up to K outcomes for each state and action."""

    probability: Float[np.ndarray, "S A K"]
    next_state: Int[np.ndarray, "S A K"]
    reward: Float[np.ndarray, "S A K"]
    ends: Bool[np.ndarray, "S A K"]
    start: Float[np.ndarray, "S"]
    discount: float | None = None
    horizon: int | None = None
    behavior: TableBehavior | None = None
    subgoals: tuple[Subgoal, ...] = ()

    @classmethod
    def from_dense(
        cls,
        transitions: Float[np.ndarray, "S A S"],
        rewards: Float[np.ndarray, "S A"],
        start: Float[np.ndarray, "S"],
        terminal: list[int],
        discount: float | None = None,
        horizon: int | None = None,
        behavior: TableBehavior | None = None,
    ) -> "Mdp":
        """Builds an MDP from full tables. Entering a `terminal` state ends the episode."""
        outcomes = np.count_nonzero(transitions, axis=-1).max()
        next_state = np.argsort(transitions == 0, axis=-1, kind="stable")[..., :outcomes]
        probability = np.take_along_axis(transitions, next_state, axis=-1)
        reward = np.repeat(rewards[..., None], outcomes, axis=-1)
        ends = np.isin(next_state, terminal)
        reward[terminal], ends[terminal] = 0.0, True
        return cls(probability, next_state, reward, ends, start, discount, horizon, behavior)

    @classmethod
    def from_moves(
        cls,
        moves: Float[np.ndarray, "S A S"],
        rewards: Float[np.ndarray, "S A"],
        start: Float[np.ndarray, "S"],
        discount: float | None = None,
    ) -> "Mdp":
        """The inverse of `dense_moves`: what a row lacks of 1 is the chance of an ending."""
        ending = 1 - moves.sum(-1, keepdims=True)
        table = np.concatenate([moves, np.where(ending > 1e-12, ending, 0.0)], axis=-1)
        mdp = cls.from_dense(table, rewards, start, [], discount)
        ends = mdp.next_state == len(start)
        return replace(mdp, next_state=np.where(ends, 0, mdp.next_state), ends=ends)

    @property
    def num_states(self) -> int:
        return self.probability.shape[0]

    @property
    def num_actions(self) -> int:
        return self.probability.shape[1]

    @cached_property
    def mean_reward(self) -> Float[np.ndarray, "S A"]:
        return (self.probability * self.reward).sum(-1)

    @cached_property
    def dense_moves(self) -> Float[np.ndarray, "S A S"]:
        """The chance of reaching each state without the episode ending."""
        moves = np.zeros((self.num_states, self.num_actions, self.num_states))
        state, action, _ = np.indices(self.next_state.shape)
        np.add.at(moves, (state, action, self.next_state), self.probability * ~self.ends)
        return moves

    @property
    def spec(self) -> EnvSpec:
        # With no horizon, episodes are cut all the same, or the start might never be seen again.
        time_limit = self.horizon or max(MIN_TIME_LIMIT, 2 * self.num_states)
        return EnvSpec(self.num_actions, time_limit, num_states=self.num_states)
