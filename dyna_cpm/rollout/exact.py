"""The exact value of a memoryless agent in a tabular MDP."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from dyna_cpm.agent.policy import AgentPolicy
from dyna_cpm.core.types import Percept
from dyna_cpm.envs.mdp import Mdp
from dyna_cpm.tabular.solvers import policy_values, start_value


def exact_values(
    agents: AgentPolicy, mdps: list[Mdp], discount: float
) -> tuple[Float[np.ndarray, "seeds"], Float[np.ndarray, "seeds"]]:
    """The real and the predicted start value of each seed's agent, in that seed's MDP."""
    policies, values = jax.device_get(tabulate(agents))
    real = [
        start_value(mdp, policy_values(mdp, policy.astype(float), discount))
        for mdp, policy in zip(mdps, policies, strict=True)
    ]
    predicted = [mdp.start @ value for mdp, value in zip(mdps, values, strict=True)]
    return np.array(real), np.array(predicted)


@jax.jit
@jax.vmap
def tabulate(agent: AgentPolicy) -> tuple[Float[Array, "S A"], Float[Array, "S"]]:
    states = agent.architecture.spec.num_states
    assert states is not None and not agent.architecture.settings.memory
    index = jnp.arange(states)
    return jax.vmap(agent.decide)((), Percept(index, index >= 0, jnp.zeros_like(index)))[:2]
