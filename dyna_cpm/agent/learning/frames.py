"""The frame model's loss: the ELBO at a few points of the overshoot, balanced by GECO.

GECO (Rezende and Viola, 2018) lowers the KL as far as a tolerance on the error allows.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from dyna_cpm.agent.learning.batch import Terms, batch_mean
from dyna_cpm.agent.learning.model import Overshoot
from dyna_cpm.agent.networks.agent import Agent
from dyna_cpm.agent.networks.inputs import unit_grids
from dyna_cpm.core.sampling import choose
from dyna_cpm.core.types import Step

RATE, ERROR_DECAY = 0.01, 0.99
SMALLEST_BETA, LARGEST_BETA = 0.1, 100.0


class Geco(NamedTuple):
    beta: Float[Array, ""]
    """The price of a nat, against a squared error of 1 in one number of the frame."""
    error: Float[Array, ""]
    """A running mean of the squared error for each number."""

    @classmethod
    def start(cls, tolerance: float) -> "Geco":
        return cls(jnp.ones(()), jnp.full((), tolerance))

    def after(self, error: Float[Array, ""], tolerance: float) -> "Geco":
        error = ERROR_DECAY * self.error + (1 - ERROR_DECAY) * error
        slack = jnp.clip(1 - error / tolerance, -1.0, 1.0)
        return Geco(jnp.clip(self.beta * jnp.exp(RATE * slack), SMALLEST_BETA, LARGEST_BETA), error)


def frame_losses(
    agent: Agent,
    window: Step,
    logits: Float[Array, "T+1 A"],
    along: Overshoot | None,
    key: PRNGKeyArray,
) -> Terms:
    """Both terms are for each number of the frame."""
    assert along is not None
    points, (place_key, noise_key) = agent.architecture.frames.points, jax.random.split(key)
    shown = along.targets.goes_on.ravel() > 0
    draws = (jnp.arange(points) + jax.random.uniform(place_key)) / points
    places = jax.vmap(choose, (None, 0))(shown, draws)
    h, rows = along.h.reshape(len(shown), -1)[places], along.targets.next_row.ravel()[places]
    real = unit_grids(agent.weights.inputs, window.percept.observation)[0][rows]
    drawn, kl = jax.vmap(agent.frame)(h, real, jax.random.split(noise_key, points))
    return {
        "frame_error": batch_mean(jnp.mean((drawn - real) ** 2, axis=(1, 2, 3)), shown[places]),
        "frame_kl": batch_mean(kl / real[0].size, shown[places]),
    }
