"""Adam, and the size of each parameter's step."""

import math

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int

from dyna_cpm.agent.networks.roles import Role, Roles

FULL_RATE_INPUTS = 128
"""A layer with more inputs takes smaller steps, or its first updates would silence most units."""
HISTORY_LASSO = 0.1
"""Against steps of Adam, which are of about unit size."""

Rates = dict[str, Float[Array, ""]]
"""The fields of `OptimizerSettings`."""


def adam(rates: Rates) -> optax.GradientTransformation:
    clip = optax.clip_by_global_norm(rates["max_gradient_norm"])
    # On one flat vector it compiles to a few kernels instead of several for each array.
    return optax.flatten(optax.chain(clip, optax.scale_by_adam(b2=0.99)))


def descend(
    params: optax.Params,
    direction: optax.Updates,
    roles: Roles,
    rates: Rates,
    count: Int[Array, ""],
    progress: Float[Array, ""],
    values_settle_last: bool,
    settled: Float[Array, ""],
) -> optax.Params:
    """Values that settle last are those of the policy that is saved.

    Once `progress` is 1 they alone learn on, and `settled` goes from 0 to 1 meanwhile.
    """
    size = rates["learning_rate"] * jnp.minimum((count + 1) / rates["warmup"], 1.0)
    fade = jnp.where(progress < 1, jnp.cos(jnp.pi * progress / 2), 0.0)
    last_fade = jnp.where(progress < 1, fade, 1 - settled)

    def one(parameter: Array, direction: Array, role: Role) -> Array:
        if role.is_kernel and role.purpose == "history":
            # A group lasso: an input's weights stay near 0 unless their gradient keeps its way.
            length = jnp.sqrt(jnp.mean(parameter**2, axis=-1, keepdims=True))
            direction += HISTORY_LASSO * parameter / (length + size)
        if role.is_kernel:
            direction *= min(1.0, FULL_RATE_INPUTS / math.prod(parameter.shape[:-1])) ** 0.7
            direction += rates["weight_decay"] * parameter
        is_last = values_settle_last and role.purpose in ("value", "change of value")
        speed = rates["agent_speed"] if role.acts else 1.0
        return parameter - speed * size * (last_fade if is_last else fade**2) * direction

    return jax.tree.map(one, params, direction, roles)
