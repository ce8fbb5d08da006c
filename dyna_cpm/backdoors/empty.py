"""The backdoor that says nothing, which gives the non-causal model."""

from dataclasses import dataclass

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from dyna_cpm.interfaces import Decision


@dataclass(frozen=True)
class Empty:
    num_actions: int

    @property
    def size(self) -> int:
        return 1

    def prior(self, decision: Decision) -> Float[Array, "1"]:
        return jnp.ones(1)

    def likelihood(self, z: Int[Array, ""], epsilon: Float[Array, ""]) -> Float[Array, "A"]:
        return jnp.full(self.num_actions, 1 / self.num_actions)
