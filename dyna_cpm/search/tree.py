"""What the two tree searches share."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from dyna_cpm.core.protocols import Model
from dyna_cpm.core.types import View

EXPLORED = 0.5
"""Any positive epsilon: a search may take every action that exploration could have."""


class Findings(NamedTuple):
    """For each action at the root."""

    values: Float[Array, "... A"]
    preference: Float[Array, "... A"]
    """The search chooses the largest. It is minus infinity for an action that is not allowed."""


class Chance(NamedTuple):
    """The node that an action leads to, where z is drawn."""

    reward: Float[Array, "..."]
    carried: Float[Array, "..."]
    """The discount, times the chance that the episode goes on."""
    chances: Float[Array, "... Z"]
    anchor: Float[Array, "... Z"]

    @classmethod
    def at(cls, model: Model, discount: float, h: Float[Array, "H"]) -> "Chance":
        reward, end_logit, logits, anchor = model.predict(h)
        return cls(reward, discount * jax.nn.sigmoid(-end_logit), jax.nn.softmax(logits), anchor)

    def action_value(self, outcomes: Float[Array, "... Z"]) -> Float[Array, "..."]:
        return self.reward + self.carried * jnp.sum(self.chances * outcomes, axis=-1)


def inner_logits(model: Model, h: Float[Array, "H"], indices: int) -> Float[Array, "Z A"]:
    explored = jnp.asarray(EXPLORED)
    return jax.vmap(lambda z: model.inner_policy(h, View(z), explored))(jnp.arange(indices))
