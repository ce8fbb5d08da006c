"""Lost-sales inventory with a lead time of 2, Zipkin's (2008) test problem, and its optimum."""

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs
from jaxtyping import Array, Float, Int, PRNGKeyArray
from scipy.stats import poisson

MEAN_DEMAND, HOLDING_COST, LOST_SALE_COST = 5.0, 1.0, 4.0
LARGEST_ORDER, CAPACITY, PERIODS = 10, 40, 200


class Inventory:
    """The agent sees its stock and the order that arrives next. Both begin empty."""

    time_limit = PERIODS

    def observation_spec(self) -> specs.Array:
        return specs.Array((2,), np.float32)

    def action_spec(self) -> specs.DiscreteArray:
        return specs.DiscreteArray(LARGEST_ORDER + 1)

    def reset(self, key: PRNGKeyArray) -> tuple[Float[Array, "2"], Float[Array, "2"]]:
        return jnp.zeros(2), jnp.zeros(2)

    def step(self, state: Float[Array, "2"], order: Int[Array, ""], key: PRNGKeyArray) -> tuple:
        stock, arriving = state
        demand = jnp.sum(jax.random.uniform(key) > poisson.cdf(np.arange(CAPACITY), MEAN_DEMAND))
        left, lost = jnp.maximum(stock - demand, 0), jnp.maximum(demand - stock, 0)
        state = jnp.array([jnp.minimum(left + arriving, CAPACITY), order], jnp.float32)
        return state, state, -HOLDING_COST * left - LOST_SALE_COST * lost, False


def optimal_score() -> float:
    """By dynamic programming over the periods that are left, which the agent does not see."""
    stock, arriving, demand = np.ogrid[: CAPACITY + 1, : LARGEST_ORDER + 1, : CAPACITY + 1]
    left, lost = np.maximum(stock - demand, 0), np.maximum(demand - stock, 0)
    chance = poisson.pmf(demand.ravel(), MEAN_DEMAND)
    reward = (-HOLDING_COST * left - LOST_SALE_COST * lost) @ chance
    following = np.minimum(left + arriving, CAPACITY)
    values = np.zeros((CAPACITY + 1, LARGEST_ORDER + 1))
    for _ in range(PERIODS):
        values = reward + np.einsum("sado,d->sao", values[following], chance).max(-1)
    return float(values[0, 0])
