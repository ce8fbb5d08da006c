"""The policy's probabilities before exploration, under appendix J.1's mixture of Dirichlets."""

import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln
from jaxtyping import Array, Float, PRNGKeyArray

from dyna_cpm.backdoors.base import Backdoor, OwnWeights
from dyna_cpm.core.types import Decision, Moment, View

CONCENTRATION = 100.0
SMOOTHING = 0.02
"""The share of the uniform policy mixed into z: a Dirichlet has no density at the edges."""


class Probabilities(Backdoor):
    @property
    def layer_size(self) -> int:
        return self.spec.num_actions

    def layer(
        self, moment: Moment, weights: OwnWeights, key: PRNGKeyArray
    ) -> tuple[Float[Array, "A"], float]:
        return (1 - SMOOTHING) * moment.decision.intent + SMOOTHING / self.layer_size, 0.0

    def likelihood(self, z: View, epsilon: Float[Array, ""]) -> Float[Array, "A"]:
        assert z.vector is not None
        intent = jnp.maximum(z.vector - SMOOTHING / self.layer_size, 0) / (1 - SMOOTHING)
        return Decision(z.choice, intent, epsilon).probabilities

    @property
    def parameter_size(self) -> int:
        return self.layer_size

    def log_density(
        self, parameters: Float[Array, "A"], layer: Float[Array, "A"]
    ) -> Float[Array, ""]:
        alpha = _alpha(parameters)
        return gammaln(alpha.sum()) + jnp.sum((alpha - 1) * jnp.log(layer) - gammaln(alpha))

    def draw(self, parameters: Float[Array, "A"], key: PRNGKeyArray) -> Float[Array, "A"]:
        return jax.random.dirichlet(key, _alpha(parameters))


def _alpha(parameters: Float[Array, "A"]) -> Float[Array, "A"]:
    return CONCENTRATION * jax.nn.softmax(parameters) + 1e-3
