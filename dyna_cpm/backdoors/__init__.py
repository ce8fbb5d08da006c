"""Backdoors: the views of a decision that a partial model can be conditioned on."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from dyna_cpm.backdoors.empty import Empty
from dyna_cpm.backdoors.intended_action import IntendedAction
from dyna_cpm.interfaces import Backdoor, Decision
from dyna_cpm.settings import BackdoorKind

BACKDOORS: dict[BackdoorKind, Callable[[int], Backdoor]] = {
    "intended-action": IntendedAction,
    "none": Empty,
}
"""Constructors by name; each takes the number of actions."""


def posterior(backdoor: Backdoor, decision: Decision) -> Float[Array, "Z"]:
    """Equation 30: p(z|s, a) is proportional to m(z|s) pi(a|z)."""
    likelihood = jax.vmap(backdoor.likelihood, (0, None))(
        jnp.arange(backdoor.size), decision.epsilon
    )
    joint = backdoor.prior(decision) * likelihood[:, decision.action]
    return joint / jnp.maximum(joint.sum(), jnp.finfo(joint.dtype).tiny)
