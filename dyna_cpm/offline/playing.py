"""A policy from a log at work: in an environment, and for a user's own program."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Int

from dyna_cpm.interfaces import Percept
from dyna_cpm.logs.schema import Label, UnknownCategoryError
from dyna_cpm.offline.ensemble import Ensemble
from dyna_cpm.offline.env_terms import decide_in_env
from dyna_cpm.policy import Policy
from dyna_cpm.spec import EnvSpec


class EnsemblePolicy(Policy):
    """Draws no agent in advance. It weighs them by the episode's actions so far, which is the same
    policy and gives the true probability of each action."""

    def __init__(self, ensemble: Ensemble, seed: int | None, fallback: Label | None):
        super().__init__(ensemble.schema.actions, seed)
        self._ensemble = ensemble
        self._fallback = None if fallback is None else self._action_index(fallback, "fallback")

    def _decide(
        self, memory: Any, observation: Any, mask: Any, previous: int | None
    ) -> tuple[np.ndarray, float, Any]:
        ensemble, schema = self._ensemble, self._ensemble.schema
        belief = np.full(len(ensemble), 1 / len(ensemble))
        if previous is not None:
            belief, policies = memory
            # An action that no agent would take says nothing about which one is acting.
            if (joint := belief * policies[:, previous]).any():
                belief = joint / joint.sum()
        allowed = schema.allowed(observation) & self._allowed_by(mask)
        try:
            at = ensemble.situations(schema.parse(observation), allowed[None])
        except UnknownCategoryError:
            if self._fallback is None or not allowed[self._fallback]:
                raise
            policies = np.eye(len(allowed))[[self._fallback] * len(ensemble)]
            return policies[0], float("nan"), (belief, policies)
        decided = [ensemble.decide(index, at) for index in range(len(ensemble))]
        policies, values = (np.concatenate(x) for x in zip(*decided, strict=True))
        return belief @ policies, float(belief @ values), (belief, policies)


@dataclass(frozen=True)
class EnsembleDecider:
    """Plays in an environment. Its memory is the agent that each episode follows."""

    ensemble: Ensemble
    spec: EnvSpec

    def blank_memory(self, episodes: Int[np.ndarray, "N"]) -> Int[np.ndarray, "N"]:
        return episodes % len(self.ensemble)

    def decide(
        self, memory: Int[np.ndarray, "N"], percepts: Percept
    ) -> tuple[np.ndarray, np.ndarray, Int[np.ndarray, "N"]]:
        decided = decide_in_env(
            self.ensemble, range(len(self.ensemble)), self.spec, percepts.observation
        )
        policy, value = (
            np.stack(x)[memory, np.arange(len(memory))] for x in zip(*decided, strict=True)
        )
        return policy, value, memory
