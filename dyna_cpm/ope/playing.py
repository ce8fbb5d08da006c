"""A policy from a log at work: in an environment, and for a user's own program."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Int

from dyna_cpm.interfaces import Percept
from dyna_cpm.logs.schema import Label, UnknownCategoryError
from dyna_cpm.ope.ensemble import Ensemble
from dyna_cpm.ope.env_terms import decide_in_env
from dyna_cpm.policy import Policy
from dyna_cpm.spec import EnvSpec


class EnsemblePolicy(Policy):
    """Draws no member in advance. It weighs them by the episode's actions so far, which is the same
    policy and gives the true probability of each action."""

    def __init__(self, ensemble: Ensemble, seed: int | None, fallback: Label | None):
        super().__init__(ensemble.schema.actions, seed)
        self.ensemble, self._blank = ensemble, ensemble.blank_memory(1)
        self._fallback = None if fallback is None else self._action_index(fallback, "fallback")

    @property
    def has_fallback(self) -> bool:
        return self._fallback is not None

    def _decide(
        self, memory: Any, observation: Any, mask: Any, previous: int | None
    ) -> tuple[np.ndarray, float, Any]:
        ensemble, schema = self.ensemble, self.ensemble.schema
        belief, states = np.full(len(ensemble), 1 / len(ensemble)), self._blank
        if previous is not None:
            belief, policies, states = memory
            # An action that no member would take says nothing about which one is acting.
            if (joint := belief * policies[:, previous]).any():
                belief = joint / joint.sum()
        allowed = schema.allowed(observation) & self._allowed_by(mask)
        try:
            past = np.array([previous is None]), np.array([previous or 0])
            at = ensemble.situations(schema.parse(observation), allowed[None], *past)
        except UnknownCategoryError:
            if self._fallback is None or not allowed[self._fallback]:
                raise
            policies = np.eye(len(allowed))[[self._fallback] * len(ensemble)]
            return policies[0], float("nan"), (belief, policies, states)
        policies, values, states = ensemble.step(states, *at)
        policies = policies[:, 0]
        return belief @ policies, float(belief @ values[:, 0]), (belief, policies, states)


@dataclass(frozen=True)
class EnsembleDecider:
    """Plays in an environment. Each episode follows one member."""

    ensemble: Ensemble
    spec: EnvSpec

    def blank_memory(self, episodes: Int[np.ndarray, "N"]) -> tuple:
        return episodes % len(self.ensemble), self.ensemble.blank_memory(len(episodes))

    def decide(self, memory: tuple, percepts: Percept) -> tuple[np.ndarray, np.ndarray, tuple]:
        member, states = memory
        policies, values, states = decide_in_env(self.ensemble, states, self.spec, percepts)
        episodes = np.arange(len(member))
        return policies[member, episodes], values[member, episodes], (member, states)
