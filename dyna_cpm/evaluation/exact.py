"""The exact value of a memoryless agent in a tabular MDP."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from dyna_cpm.envs.mdp import Mdp
from dyna_cpm.interfaces import Percept
from dyna_cpm.networks.agent import Agent, Architecture, Weights
from dyna_cpm.tabular.solvers import policy_values, start_value


def exact_values(
    architecture: Architecture, weights: Weights, mdps: list[Mdp], discount: float
) -> tuple[Float[np.ndarray, "seeds"], Float[np.ndarray, "seeds"]]:
    """The real and the predicted start value of each seed's agent, in that seed's MDP."""
    policies, values = jax.device_get(_tabulate(architecture, weights))
    real = [
        start_value(mdp, policy_values(mdp, policy.astype(float), discount))
        for mdp, policy in zip(mdps, policies, strict=True)
    ]
    predicted = [mdp.start @ value for mdp, value in zip(mdps, values, strict=True)]
    return np.array(real), np.array(predicted)


@partial(jax.jit, static_argnums=0)
def _tabulate(
    architecture: Architecture, weights: Weights
) -> tuple[Float[Array, "seeds S A"], Float[Array, "seeds S"]]:
    assert architecture.spec.num_states is not None and not architecture.settings.memory
    index = jnp.arange(architecture.spec.num_states)

    def one_seed(weights: Weights) -> tuple[Array, Array]:
        agent = Agent(architecture, weights)
        states, _ = agent.unroll((), Percept(index, index >= 0, jnp.zeros_like(index)))
        return jax.nn.softmax(agent.policy(states)), agent.value(states)

    return jax.vmap(one_seed)(weights)
