"""Backdoors: the views of a decision that a partial model can be conditioned on."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from dyna_cpm.backdoors.empty import Empty
from dyna_cpm.backdoors.intended_action import IntendedAction
from dyna_cpm.backdoors.masked import ExecutedAction, IntentAndAlternative
from dyna_cpm.interfaces import Backdoor, Decision
from dyna_cpm.settings import BackdoorKind
from dyna_cpm.spec import EnvSpec

MAX_PAIRED_ACTIONS = 10
"""With more, the model's outputs for every pair would cost more than the rest of it."""


def make_backdoor(kind: BackdoorKind, spec: EnvSpec) -> Backdoor:
    if kind == "none":
        return Empty(spec.num_actions)
    if not spec.masked:
        return IntendedAction(spec.num_actions)
    few = spec.num_actions <= MAX_PAIRED_ACTIONS
    return (IntentAndAlternative if few else ExecutedAction)(spec.num_actions)


def posterior(backdoor: Backdoor, decision: Decision) -> Float[Array, "Z"]:
    """Equation 30: p(z|s, a) is proportional to m(z|s) pi(a|z)."""
    likelihood = jax.vmap(backdoor.likelihood, (0, None))(
        jnp.arange(backdoor.size), decision.epsilon
    )
    joint = backdoor.prior(decision) * likelihood[:, decision.action]
    return joint / jnp.maximum(joint.sum(), jnp.finfo(joint.dtype).tiny)
