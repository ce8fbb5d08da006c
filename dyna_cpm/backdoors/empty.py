"""The backdoor that says nothing, which gives the non-causal model."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from dyna_cpm.backdoors.base import Backdoor
from dyna_cpm.core.types import View


class Empty(Backdoor):
    def likelihood(self, z: View, epsilon: Float[Array, ""]) -> Float[Array, "A"]:
        """As if the policy had seen nothing: that is the non-causal model's mistake."""
        return jnp.full(self.spec.num_actions, 1 / self.spec.num_actions)
