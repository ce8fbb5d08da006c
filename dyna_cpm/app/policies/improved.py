"""A policy from a log at work: in an environment, and for a user's own program."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from dyna_cpm.app.policies.saved import SavedPolicy
from dyna_cpm.core.errors import UserError
from dyna_cpm.core.spec import EnvSpec
from dyna_cpm.data.decisions import TablePolicy
from dyna_cpm.data.env_terms import env_actions, from_env
from dyna_cpm.data.schema import Label, UnknownCategoryError
from dyna_cpm.data.translation import placed
from dyna_cpm.ope.arrays import PerAction, Rows
from dyna_cpm.ope.ensemble import UNKNOWN, Belief, Ensemble


class ImprovedPolicy(SavedPolicy):
    """A policy from `improve`."""

    def __init__(self, ensemble: Ensemble, seed: int | None, fallback: Label | None):
        super().__init__(ensemble.schema.actions, seed)
        self.ensemble, self._blank = ensemble, ensemble.blank_belief(1)
        self._episode_column = ensemble.description.columns.get("episode", "episode")
        self._fallback = None if fallback is None else self._action_index(fallback, "fallback")

    @property
    def has_fallback(self) -> bool:
        return self._fallback is not None

    @property
    def _is_sequential(self) -> bool:
        return not self.ensemble.description.one_step

    def _decide(
        self, memory: Any, observation: Any, mask: Any, previous: int | None
    ) -> tuple[np.ndarray, float, Any]:
        ensemble, schema = self.ensemble, self.ensemble.schema
        memory = self._blank if memory is None else memory
        allowed = schema.allowed(observation) & self._allowed_by(mask)
        try:
            past = np.array([previous is None]), np.array([previous or 0])
            at = ensemble.situations(schema.parse(observation), allowed[None], *past)
        except UnknownCategoryError:
            if self._fallback is None or not allowed[self._fallback]:
                raise
            belief = memory.given(np.array([previous is None]), np.array([previous or 0]))
            policy = np.eye(len(allowed))[self._fallback]
            return policy, float("nan"), memory._replace(joint=belief[..., None] * policy)
        (policy,), (value,), memory = ensemble.act(memory, *at)
        return policy, float(value), memory

    def on_tables(self) -> TablePolicy:
        ensemble, description = self.ensemble.without_values(), self.ensemble.description

        def step(memory: Belief | None, *rows: Any) -> tuple[PerAction, Rows, Belief]:
            at, novelty = ensemble.situations(*rows)
            memory = memory or ensemble.blank_belief(len(novelty))
            policy, _, memory = ensemble.act(memory, at, novelty)
            if self._fallback is not None:
                is_chosen = (novelty >= UNKNOWN) & at.available[:, self._fallback]
                policy[is_chosen] = np.arange(len(self.actions)) == self._fallback
            return policy, novelty > 0, memory

        blank = None if description.one_step else ensemble.blank_belief
        return TablePolicy(ensemble.schema, step, blank, ensemble.has_memory, description.columns)


@dataclass(frozen=True)
class EnsembleDecider:
    """Plays in an environment. Each episode follows one member."""

    ensemble: Ensemble
    spec: EnvSpec

    def blank_memory(self, episodes: Int[np.ndarray, "N"]) -> tuple:
        return episodes % len(self.ensemble), self.ensemble.blank_memory(len(episodes))

    def decide(self, memory: tuple, percepts: Any) -> tuple[np.ndarray, np.ndarray, tuple]:
        member, states = memory
        policies, values, states = decide_in_env(self.ensemble, states, self.spec, percepts)
        episodes = np.arange(len(member))
        return policies[member, episodes], values[member, episodes], (member, states)


def decide_in_env(
    ensemble: Ensemble, memory: list[Any], spec: EnvSpec, percepts: Any
) -> tuple[Float[np.ndarray, "K N A"], Float[np.ndarray, "K N"], list[Any]]:
    """`Ensemble.step`, with observations and actions as in an environment."""
    observations, first, previous = percepts
    actions, allowed = env_actions(ensemble.schema, spec), spec.allowed(observations)
    if allowed is None:
        allowed = np.ones((len(first), spec.num_actions), bool)
    if not allowed[:, actions].any(1).all():
        raise UserError("The environment allows only actions that the log never took.")
    previous = np.argmax(previous[:, None] == actions, axis=1)
    seen = from_env(ensemble.schema, spec, observations)
    at = ensemble.situations(seen, allowed[:, actions], first, previous)
    policies, values, memory = ensemble.step(memory, *at)
    return np.stack([placed(x, actions, spec.num_actions) for x in policies]), values, memory


def tabulate(ensemble: Ensemble, spec: EnvSpec) -> Float[np.ndarray, "K S A"]:
    """Each member's probabilities in each state of a tabular MDP, with no past to remember."""
    states = np.arange(spec.num_states or 0)
    percepts = states, states >= 0, 0 * states
    return decide_in_env(ensemble, ensemble.blank_memory(len(states)), spec, percepts)[0]
