"""Options (Sutton, Precup and Singh, 1999): their policies, their models and interruption."""

from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import scipy
from jaxtyping import Bool, Float, Int

from dyna_cpm.core.errors import UserError
from dyna_cpm.envs.entry import EnvEntry
from dyna_cpm.envs.mdp import Mdp, Subgoal
from dyna_cpm.tabular.solvers import NEARLY_ONE, Values, continuation, optimal_policy

if TYPE_CHECKING:
    from dyna_cpm.core.protocols import Environment

SUBGOAL_DISCOUNT = 0.99
"""The most with which an option's policy is found: at 1 it would be in no hurry."""


class Options(NamedTuple):
    """O options, of which the first A are the actions."""

    available: Bool[np.ndarray, "S O"]
    policy: Int[np.ndarray, "S O"]
    stops: Bool[np.ndarray, "S O"]

    @classmethod
    def of(cls, mdp: Mdp, discount: float, with_actions: bool = True) -> "Options":
        """Without `with_actions`, an action is available only where no option is."""
        states = np.arange(mdp.num_states)
        everywhere, discount = states >= 0, min(discount, SUBGOAL_DISCOUNT)
        columns = [(everywhere, 0 * states + a, everywhere) for a in range(mdp.num_actions)]
        for subgoal in mdp.subgoals:
            inside = np.isin(states, subgoal.inside)
            starts = inside | np.isin(states, subgoal.entries)
            columns.append((starts, _policy_for(mdp, subgoal, discount), ~inside))
        available, policy, stops = (np.stack(x, axis=1) for x in zip(*columns, strict=True))
        if not with_actions:
            available[:, : mdp.num_actions] = ~available[:, mdp.num_actions :].any(1, keepdims=True)
        return cls(available, policy, stops)

    @property
    def choices(self) -> Int[np.ndarray, "S J"]:
        """The available options of each state, in order, and round again where there are few."""
        counts = self.available.sum(1, keepdims=True)
        order = np.argsort(~self.available, axis=1, kind="stable")
        return np.take_along_axis(order, np.arange(counts.max()) % counts, axis=1)


class OptionModels(NamedTuple):
    reward: Float[np.ndarray, "S O"]
    """Discounted, until the option stops."""
    arrival: Float[np.ndarray, "S O S"]
    """The chance of stopping in each state, discounted by the time that it takes."""

    @classmethod
    def of(cls, mdp: Mdp, options: Options, discount: float) -> "OptionModels":
        states, moves, models = np.arange(mdp.num_states), continuation(mdp), []
        for policy, stops in zip(options.policy.T, options.stops.T, strict=True):
            step = min(discount, NEARLY_ONE) * moves[states * mdp.num_actions + policy]
            system = scipy.sparse.eye_array(len(states)) - step * ~stops
            ends = np.column_stack([mdp.mean_reward[states, policy], step.toarray() * stops])
            models.append(scipy.sparse.linalg.splu(system.tocsc()).solve(ends))
        solved = np.stack(models, axis=1)
        return cls(solved[..., 0], np.maximum(solved[..., 1:], 0))

    def values(self, later: Values) -> Float[np.ndarray, "S O"]:
        return self.reward + self.arrival @ later


def option_mdp(mdp: Mdp, options: Options, discount: float) -> Mdp:
    """The semi-MDP over `options.choices`, for the usual solvers at the same discount.

    The discount of an option's later steps appears as a chance of ending.
    """
    reward, arrival = OptionModels.of(mdp, options, discount)
    chosen = np.arange(mdp.num_states)[:, None], options.choices
    return Mdp.from_moves(arrival[chosen] / (discount or 1), reward[chosen], mdp.start, discount)


def interrupted(mdp: Mdp, options: Options, values: Values, discount: float) -> Options:
    """Also stop wherever going on is worth less than `values`, those of choosing afresh."""
    going_on = OptionModels.of(mdp, options, discount).values(values)
    margin = 1e-12 * np.abs(values).max()
    return options._replace(stops=options.stops | (going_on < values[:, None] - margin))


def over_options(entry: EnvEntry, discount: float) -> EnvEntry:
    """The environment with its options as further actions."""
    if (mdp := entry.mdp) is None or not mdp.subgoals:
        raise UserError(
            f"--options: {entry.name} has none. Name four-rooms, or an MDP file with the key "
            "'options'."
        )
    options = Options.of(mdp, discount)
    spec = replace(entry.spec, num_actions=options.choices.shape[1])

    def build() -> "Environment":
        import jax.numpy as jnp

        from dyna_cpm.envs.over_options import OverOptions
        from dyna_cpm.envs.tabular import TabularEnv

        choices, policy, stops = map(jnp.asarray, (options.choices, options.policy, options.stops))
        return OverOptions(TabularEnv.from_mdp(mdp), choices, policy, stops, discount, spec)

    return replace(entry, spec=spec, build=build, mdp=None)


def _policy_for(mdp: Mdp, subgoal: Subgoal, discount: float) -> Int[np.ndarray, "S"]:
    """Leaving by a goal is worth 1, and by any other way 0. The task plays no part."""
    reaches = np.isin(mdp.next_state, subgoal.goals)
    leaves = ~np.isin(mdp.next_state, subgoal.inside)
    return optimal_policy(replace(mdp, reward=reaches * 1.0, ends=leaves), discount).argmax(1)
