"""Backdoors for masked actions. A mask limits exploration, so what it does must be part of z."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from dyna_cpm.backdoors.base import Backdoor
from dyna_cpm.core.types import Moment, View


class IntentAndAlternative(Backdoor):
    """The intended action, and the allowed one that exploration would take in its place.

    Only a coin comes between this z and the action, and a simulation can choose only between two
    actions that the mask allowed.
    """

    @property
    def size(self) -> int:
        return self.spec.num_actions**2

    def prior(self, moment: Moment) -> Float[Array, "A*A"]:
        return jnp.outer(moment.decision.intent, moment.decision.alternatives).ravel()

    def likelihood(self, z: View, epsilon: Float[Array, ""]) -> Float[Array, "A"]:
        actions = self.spec.num_actions
        intended, other = jax.nn.one_hot(jnp.stack(divmod(z.choice, actions)), actions)
        return (1 - epsilon) * intended + epsilon * other


class ExecutedAction(Backdoor):
    """Exploration comes before z too. Past its first step, a simulation can only follow z."""

    @property
    def size(self) -> int:
        return self.spec.num_actions

    def prior(self, moment: Moment) -> Float[Array, "A"]:
        return moment.decision.probabilities

    def likelihood(self, z: View, epsilon: Float[Array, ""]) -> Float[Array, "A"]:
        return jax.nn.one_hot(z.choice, self.size)
