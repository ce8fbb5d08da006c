"""The partial model of a tabular MDP that has converged on its behavior's data (appendix I)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from dyna_cpm.core.types import NEVER_LOGIT, Prediction, View
from dyna_cpm.envs.mdp import Mdp, TableBehavior


class ExactModel(NamedTuple):
    """s is the real state, one-hot. h is the last reward, then the chance of each real state.

    What those chances lack of 1 is the chance that the episode has just ended.
    """

    moves: Float[Array, "S A S"]
    rewards: Float[Array, "S A"]
    view: Float[Array, "S Z"]
    evidence: Float[Array, "S Z A"]
    """The chance of z and a in each state: what the model conditions its belief on."""

    @classmethod
    def of(cls, mdp: Mdp, behavior: TableBehavior, causal: bool) -> "ExactModel":
        if causal:
            follows = TableBehavior(np.eye(mdp.num_actions), behavior.epsilon).probabilities
            view, evidence = behavior.intent, behavior.intent[:, :, None] * follows
        else:
            view, evidence = np.ones((mdp.num_states, 1)), behavior.probabilities[:, None]
        return cls(*map(jnp.asarray, (mdp.dense_moves, mdp.mean_reward, view, evidence)))

    def start(self, s: Float[Array, "S"], action: Int[Array, ""]) -> Float[Array, "1+S"]:
        return jnp.append(s @ self.rewards[:, action], s @ self.moves[:, action])

    def step(self, h: Float[Array, "1+S"], z: View, action: Int[Array, ""]) -> Float[Array, "1+S"]:
        return self.start(_normalized(h[1:] * self.evidence[:, z.choice, action]), action)

    def predict(self, h: Float[Array, "1+S"]) -> Prediction:
        chances = jnp.maximum(_normalized(h[1:]) @ self.view, 1e-30)
        end_logit = -jax.scipy.special.logit(jnp.clip(h[1:].sum(), 0, 1))
        return Prediction(h[0], end_logit, jnp.log(chances), jnp.zeros_like(chances))

    def imagine(self, h: Float[Array, "1+S"], index: Int[Array, ""], key: PRNGKeyArray) -> View:
        return View(index)

    def inner_policy(
        self, h: Float[Array, "1+S"], z: View, epsilon: Float[Array, ""]
    ) -> Float[Array, "A"]:
        return jnp.where(h[1:] @ self.evidence[:, z.choice] > 0, 0.0, NEVER_LOGIT)


def _normalized(weights: Float[Array, "S"]) -> Float[Array, "S"]:
    return weights / jnp.maximum(weights.sum(), 1e-30)
