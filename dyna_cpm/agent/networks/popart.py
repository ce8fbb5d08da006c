"""PopArt: the units in which the networks give rewards and values.

Units follow the data, and the output layers are rewritten to keep their predictions as they were
(van Hasselt et al., 2016, "Learning values across many orders of magnitude").
"""

from typing import NamedTuple

import haiku as hk
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from dyna_cpm.agent.networks.roles import Role, Roles

SMALLEST_UNIT = 1e-15


class PopArt(NamedTuple):
    """Running moments of rewards and of value targets, and the range of the rewards with 0."""

    reward_square: Float[Array, ""]
    value_mean: Float[Array, ""]
    value_variance: Float[Array, ""]
    lowest_reward: Float[Array, ""]
    highest_reward: Float[Array, ""]

    @property
    def reward(self) -> Float[Array, ""]:
        return jnp.maximum(jnp.sqrt(self.reward_square), SMALLEST_UNIT)

    @property
    def value(self) -> Float[Array, ""]:
        return jnp.maximum(jnp.sqrt(self.value_variance), self.reward)

    @property
    def advantage(self) -> Float[Array, ""]:
        """Where rewards are rare their mean size is tiny, and would magnify the critic's noise."""
        largest = jnp.maximum(self.highest_reward, -self.lowest_reward)
        return jnp.maximum(self.reward, 0.1 * largest)

    def possible(self, value: Float[Array, "*batch"], discount: float) -> Float[Array, "*batch"]:
        """`value`, held to what the rewards seen so far could add up to."""
        steps = 1 / max(1 - discount, 1e-9)
        return jnp.clip(value, steps * self.lowest_reward, steps * self.highest_reward)

    def to_value(self, output: Float[Array, "*batch"]) -> Float[Array, "*batch"]:
        return self.value_mean + self.value * output


def convert(params: hk.Params, roles: Roles, old: PopArt, new: PopArt) -> hk.Params:
    """Parameters that predict in `new` units what `params` predicted in `old` ones."""

    def convert_one(x: Array, role: Role) -> Array:
        if role.purpose == "reward":
            return x * (old.reward / new.reward)
        if role.purpose not in ("value", "change of value"):
            return x
        has_mean = role.purpose == "value" and not role.is_kernel
        shift = (old.value_mean - new.value_mean) / new.value if has_mean else 0.0
        return x * (old.value / new.value) + shift

    return jax.tree.map(convert_one, params, roles)
