"""The action that the policy intended, before exploration."""

import jax
from jaxtyping import Array, Float

from dyna_cpm.backdoors.base import Backdoor
from dyna_cpm.core.types import Decision, Moment, View


class IntendedAction(Backdoor):
    @property
    def size(self) -> int:
        return self.spec.num_actions

    def prior(self, moment: Moment) -> Float[Array, "A"]:
        return moment.decision.intent

    def likelihood(self, z: View, epsilon: Float[Array, ""]) -> Float[Array, "A"]:
        return Decision(z.choice, jax.nn.one_hot(z.choice, self.size), epsilon).probabilities
