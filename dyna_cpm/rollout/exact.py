"""The exact value of a memoryless agent in a tabular MDP."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from dyna_cpm.core.protocols import Policy
from dyna_cpm.core.types import Percept
from dyna_cpm.envs.mdp import Mdp
from dyna_cpm.tabular.solvers import policy_values, start_value


def exact_values(
    agents: Policy, mdps: list[Mdp], discount: float
) -> tuple[Float[np.ndarray, "seeds"], Float[np.ndarray, "seeds"]]:
    """The real and the predicted start value of each seed's agent, in that seed's MDP."""
    policies, values = jax.device_get(tabulate(agents, np.arange(mdps[0].num_states)))
    real = [
        start_value(mdp, policy_values(mdp, policy.astype(float), discount))
        for mdp, policy in zip(mdps, policies, strict=True)
    ]
    predicted = [mdp.start @ value for mdp, value in zip(mdps, values, strict=True)]
    return np.array(real), np.array(predicted)


@jax.jit
@partial(jax.vmap, in_axes=(0, None))
def tabulate(policy: Policy, states: Int[Array, "S"]) -> tuple[Array, Array]:
    output, _ = jax.vmap(policy.step)((), Percept(states, states >= 0, jnp.zeros_like(states)))
    return output.intent, jnp.asarray(output.value)
