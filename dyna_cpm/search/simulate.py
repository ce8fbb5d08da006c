"""The paper's algorithm 2: run a policy inside a partial model."""

from collections.abc import Callable
from typing import NamedTuple

import jax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from dyna_cpm.core import trees
from dyna_cpm.core.protocols import Model
from dyna_cpm.core.sampling import choose
from dyna_cpm.core.types import Prediction, View

SimulationPolicy = Callable[[Float[Array, "H"], View], Float[Array, "A"]]
"""From (h, z) to action logits."""


class Simulation(NamedTuple):
    """D model states. An action is chosen in each but the last."""

    h: Float[Array, "D H"]
    prediction: Prediction
    choice: Int[Array, "D"]
    z: View
    """The whole of z, in each state but the last."""
    action: Int[Array, "D-1"]


def simulate(
    model: Model,
    policy: SimulationPolicy,
    s: Float[Array, "S"],
    first_action: Int[Array, ""],
    draws: Float[Array, "D 2"],
    key: PRNGKeyArray,
) -> Simulation:
    """From h_1 = g(s, a), repeat: z ~ p(z|h), a ~ policy(h, z), h = f(h, z, a)."""

    def arrive(h: Array, draw: Array) -> tuple[Array, Prediction, Array]:
        prediction = model.predict(h)
        return h, prediction, choose(jax.nn.softmax(prediction.backdoor_logits), draw)

    def advance(h: Array, noise: tuple[Array, Array]) -> tuple[Array, tuple]:
        draw, key = noise
        arrival = arrive(h, draw[0])
        z = model.imagine(h, arrival[2], key)
        action = choose(jax.nn.softmax(policy(h, z)), draw[1])
        return model.step(h, z, action), (arrival, z, action)

    noise = draws[:-1], jax.random.split(key, len(draws) - 1)
    last, (arrivals, z, actions) = jax.lax.scan(advance, model.start(s, first_action), noise)
    h, prediction, index = trees.append(arrivals, arrive(last, draws[-1, 0]))
    return Simulation(h, prediction, index, z, actions)
