"""A variational layer between the agent's state and the policy's probabilities (appendix C)."""

import jax
import jax.numpy as jnp
from jax.scipy.special import xlogy
from jaxtyping import Array, Float, PRNGKeyArray

from dyna_cpm.backdoors.base import Backdoor, OwnWeights
from dyna_cpm.core.spec import Shape
from dyna_cpm.core.types import Moment

WIDTH = 8
BETA = 0.05
"""The price of a nat in the layer, against a nat of error in the policy decoded from it."""


class Bottleneck(Backdoor):
    """With -log p(z|h), its loss makes KL(q(z|s) || p(z|h)) + the policy's error / BETA."""

    @property
    def layer_size(self) -> int:
        return WIDTH

    @property
    def weight_shapes(self) -> dict[str, Shape]:
        return {
            "encoder": (self.network.width, self.parameter_size),
            "decoder": (WIDTH, self.spec.num_actions),
        }

    def layer(
        self, moment: Moment, weights: OwnWeights, key: PRNGKeyArray
    ) -> tuple[Float[Array, "W"], Float[Array, ""]]:
        encoded, intent = moment.state @ weights["encoder"], moment.decision.intent
        code = self.draw(encoded, key)
        decoded = jax.nn.log_softmax(code @ weights["decoder"])
        error = jnp.sum(xlogy(intent, intent) - intent * decoded)
        return code, self.log_density(encoded, code) + error / BETA
