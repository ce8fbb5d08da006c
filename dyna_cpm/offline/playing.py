"""A policy from a log at work: in an environment, and for a user's own program."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float

from dyna_cpm.evaluation.episodes import SEGMENT, begin_episodes
from dyna_cpm.experience.acting import advance
from dyna_cpm.interfaces import Environment
from dyna_cpm.logs.schema import Label, UnknownCategoryError
from dyna_cpm.offline.ensemble import Ensemble
from dyna_cpm.offline.translation import env_actions, from_env
from dyna_cpm.policy import Policy
from dyna_cpm.sampling import choose


class EnsemblePolicy(Policy):
    """Draws no agent in advance. It weighs them by the episode's actions so far, which is the same
    policy and gives the true probability of each action."""

    def __init__(self, ensemble: Ensemble, seed: int | None, fallback: Label | None):
        super().__init__(ensemble.schema.actions, seed)
        self._ensemble = ensemble
        self._fallback = None if fallback is None else self._action_index(fallback, "fallback")

    def _decide(
        self, memory: Any, observation: Any, previous: int | None
    ) -> tuple[np.ndarray, float, Any]:
        ensemble, schema = self._ensemble, self._ensemble.schema
        belief = np.full(len(ensemble), 1 / len(ensemble))
        if previous is not None:
            belief, policies = memory
            # An action that no agent would take says nothing about which one is acting.
            if (joint := belief * policies[:, previous]).any():
                belief = joint / joint.sum()
        allowed = schema.allowed(observation)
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
class EnsembleTeam:
    """Plays in a JAX environment. The guard runs on the host, so each step returns there."""

    ensemble: Ensemble

    def begin(self, env: Environment, width: int, seed: int, wave: int) -> tuple:
        seeds = np.array([seed], np.int32)
        episodes, _, keys, alive = begin_episodes(
            env, self.ensemble.networks.architecture, width, seeds, wave
        )
        return (
            episodes,
            (wave * width + np.arange(width)) % len(self.ensemble),
            keys,
            np.asarray(alive),
        )

    def segment(self, env: Environment, players: tuple) -> tuple[tuple, tuple]:
        (episodes, agent, keys, alive), ensemble, records = players, self.ensemble, []
        actions = env_actions(ensemble.schema, env.spec)
        for _ in range(SEGMENT):
            seen = from_env(ensemble.schema, env.spec, np.asarray(episodes.observation)[0])
            at = ensemble.situations(seen, np.ones((len(agent), len(actions)), bool))
            decided = zip(
                *(ensemble.decide(index, at) for index in range(len(ensemble))), strict=True
            )
            policy, value = (np.stack(x)[None, agent, np.arange(len(agent))] for x in decided)
            episodes, keys, reward, ended = _step(env, episodes, keys, policy, actions)
            records.append((value * alive, np.where(alive, reward, 0.0), alive))
            alive = alive & ~np.asarray(ended)
        return (episodes, agent, keys, alive), tuple(
            np.stack(x, -1) for x in zip(*records, strict=True)
        )


@jax.jit
def _step(
    env: Environment, episodes: Any, keys: Array, policy: Float[Array, "1 N A"], actions: Array
) -> tuple:
    def one(episode: Any, key: Array, policy: Array) -> tuple:
        key, action_key, step_key = jax.random.split(key, 3)
        action = actions[choose(policy, jax.random.uniform(action_key))]
        episode, reward, ended = advance(env, episode, action, step_key)
        return episode, key, reward, ended

    return jax.vmap(jax.vmap(one))(episodes, keys, policy)
