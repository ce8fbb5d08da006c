"""MuZero's policy loss: pi and pi_h learn what the behavior intended, as priors for a search."""

import jax
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from dyna_cpm.agent.learning.batch import Terms, batch_mean, pick
from dyna_cpm.agent.learning.model import Overshoot
from dyna_cpm.agent.networks.agent import Agent
from dyna_cpm.core.types import Step


def imitation_losses(
    agent: Agent,
    window: Step,
    logits: Float[Array, "T+1 A"],
    along: Overshoot | None,
    key: PRNGKeyArray,
) -> Terms:
    """pi_h learns the executed action: given z, that is all there is left to predict."""
    decision = window.decision
    own = batch_mean(optax.softmax_cross_entropy(logits, decision.intent), window.valid)
    if along is None:
        return {"imitation": own}
    later = along.targets.next_row
    inner = jax.vmap(jax.vmap(agent.inner_policy))(
        along.h, along.inference.z, decision.epsilon[later]
    )
    surprise = -pick(jax.nn.log_softmax(inner), decision.action[later])
    known = (along.targets.goes_on > 0) & window.valid[later]
    return {"imitation": own, "inner_imitation": batch_mean(surprise, known)}
