"""The action that the policy intended, before exploration."""

from dataclasses import dataclass

import jax
from jaxtyping import Array, Float, Int

from dyna_cpm.interfaces import Decision


@dataclass(frozen=True)
class IntendedAction:
    num_actions: int

    @property
    def size(self) -> int:
        return self.num_actions

    def prior(self, decision: Decision) -> Float[Array, "A"]:
        return decision.intent

    def likelihood(self, z: Int[Array, ""], epsilon: Float[Array, ""]) -> Float[Array, "A"]:
        return Decision(z, jax.nn.one_hot(z, self.num_actions), epsilon).probabilities
