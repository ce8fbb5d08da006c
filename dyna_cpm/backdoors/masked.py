"""Backdoors for masked actions. A mask limits exploration, so what it does must be part of z."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from dyna_cpm.interfaces import Decision


@dataclass(frozen=True)
class IntentAndAlternative:
    """The intended action, and the allowed one that exploration would take in its place.

    Only a coin comes between this z and the action, and a simulation can choose only between two
    actions that the mask allowed.
    """

    num_actions: int

    @property
    def size(self) -> int:
        return self.num_actions**2

    def prior(self, decision: Decision) -> Float[Array, "A*A"]:
        return jnp.outer(decision.intent, decision.alternatives).ravel()

    def likelihood(self, z: Int[Array, ""], epsilon: Float[Array, ""]) -> Float[Array, "A"]:
        intended, other = jax.nn.one_hot(jnp.stack(divmod(z, self.num_actions)), self.num_actions)
        return (1 - epsilon) * intended + epsilon * other


@dataclass(frozen=True)
class ExecutedAction:
    """Exploration comes before z too. Past its first step, a simulation can only follow z."""

    num_actions: int

    @property
    def size(self) -> int:
        return self.num_actions

    def prior(self, decision: Decision) -> Float[Array, "A"]:
        return decision.probabilities

    def likelihood(self, z: Int[Array, ""], epsilon: Float[Array, ""]) -> Float[Array, "A"]:
        return jax.nn.one_hot(z, self.num_actions)
