"""Appendix G.4: z is the cluster that a layer falls in, which a search can branch on."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from dyna_cpm.backdoors.base import Backdoor
from dyna_cpm.backdoors.observation import ObservedNumbers
from dyna_cpm.backdoors.probabilities import Probabilities
from dyna_cpm.core.types import View

SPREAD = 0.1
"""Fixed: a cluster that could widen would take in two outcomes, and never split."""


class Clustered(Backdoor):
    """Goes before another backdoor in a class's bases, and clusters that one's layer."""

    @property
    def is_clustered(self) -> bool:
        return True

    @property
    def parameter_size(self) -> int:
        return self.layer_size

    def log_density(
        self, parameters: Float[Array, "layer"], layer: Float[Array, "layer"]
    ) -> Float[Array, ""]:
        return -jnp.sum((layer - parameters) ** 2) / (2 * SPREAD**2)

    def likelihood(self, z: View, epsilon: Float[Array, ""]) -> Float[Array, "A"]:
        return Backdoor.likelihood(self, z, epsilon)


class ClusteredProbabilities(Clustered, Probabilities):
    pass


class ClusteredObservations(Clustered, ObservedNumbers):
    pass
