"""The protocol of a backdoor, as a class whose defaults say nothing."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from dyna_cpm.core.settings import NetworkSettings
from dyna_cpm.core.spec import EnvSpec, Shape
from dyna_cpm.core.types import Moment, View

SMALLEST_SPREAD = 0.05
OwnWeights = dict[str, Float[Array, "..."]]


@dataclass(frozen=True)
class Backdoor:
    """A view z of a real step: a *choice* among `size` values, a *layer* of numbers, or both.

    The model predicts the choice by a softmax, and the layer by a mixture. A subclass overrides
    `size` and `prior`, or `layer_size` and `layer`, and `likelihood` if z says what comes next.
    """

    spec: EnvSpec
    network: NetworkSettings

    @property
    def size(self) -> int:
        return 1

    def prior(self, moment: Moment) -> Float[Array, "size"]:
        """m(choice|s), under the policy that acted."""
        return jnp.ones(1)

    def likelihood(self, z: View, epsilon: Float[Array, ""]) -> Float[Array, "A"]:
        """pi(a|z), or as much of it as is sure."""
        return jnp.full(self.spec.num_actions, epsilon / self.spec.num_actions)

    @property
    def layer_size(self) -> int:
        return 0

    def layer(
        self, moment: Moment, weights: OwnWeights, key: PRNGKeyArray
    ) -> tuple[Float[Array, "layer"], Float[Array, ""] | float]:
        """The numbers, and a loss in nats for the backdoor's own weights."""
        return jnp.zeros(0), 0.0

    @property
    def weight_shapes(self) -> dict[str, Shape]:
        return {}

    @property
    def parameter_size(self) -> int:
        """Of one component of the mixture, by default a Gaussian."""
        return 2 * self.layer_size

    def log_density(
        self, parameters: Float[Array, "P"], layer: Float[Array, "layer"]
    ) -> Float[Array, ""]:
        return jax.scipy.stats.norm.logpdf(layer, *mean_and_spread(parameters)).sum()

    def draw(self, parameters: Float[Array, "P"], key: PRNGKeyArray) -> Float[Array, "D"]:
        """A sample of what `told` gives."""
        mean, spread = mean_and_spread(parameters)
        return mean + spread * jax.random.normal(key, mean.shape)

    @property
    def is_clustered(self) -> bool:
        """The best component is taken, where otherwise one is drawn from its posterior."""
        return False

    def told(self, layer: Float[Array, "layer"]) -> Float[Array, "D"]:
        """What the model is given of the layer, besides the component."""
        return layer[:0] if self.is_clustered else layer

    @property
    def vector_size(self) -> int:
        """D. A search needs it to be 0."""
        return 0 if self.is_clustered else self.layer_size

    @property
    def components(self) -> int:
        return self.network.components if self.layer_size else 1

    @property
    def indices(self) -> int:
        """Z. The index of z is `choice * components + component`."""
        return self.size * self.components


def mean_and_spread(parameters: Float[Array, "2*N"]) -> tuple[Float[Array, "N"], Float[Array, "N"]]:
    mean, raw = jnp.split(parameters, 2)
    return mean, SMALLEST_SPREAD + jax.nn.softplus(raw)
