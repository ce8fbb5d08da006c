"""Actor-critic losses on real experience, with V-trace."""

import jax
import jax.numpy as jnp
import rlax
from jaxtyping import Array, Float

from dyna_cpm.agent.learning.batch import Terms, batch_mean, normalize, pick
from dyna_cpm.agent.networks.popart import PopArt
from dyna_cpm.core.types import Step


def real_losses(
    window: Step,
    logits: Float[Array, "T+1 A"],
    values: Float[Array, "T+1"],
    units: PopArt,
    discount: float,
    trace_decay: Float[Array, ""],
) -> tuple[Terms, Float[Array, "T+1"]]:
    """The losses, and each row's value target. The last row's target is its own value."""
    valid, reward, action = window.valid[:-1], window.reward[:-1], window.decision.action[:-1]
    log_policy = pick(jax.nn.log_softmax(logits[:-1]), action)
    behavior = pick(window.decision.probabilities[:-1], action)
    # A ratio of zero on a cut's row stops the trace there, and leaves its value to bootstrap from.
    ratio = jax.lax.stop_gradient(jnp.where(valid, jnp.exp(log_policy) / behavior, 0.0))
    duration = 1 if window.duration is None else window.duration[:-1]
    discount_t = discount**duration * (1.0 - window.terminated[:-1])

    v = jax.lax.stop_gradient(values)
    errors = rlax.vtrace(v[:-1], v[1:], reward, discount_t, ratio, trace_decay)
    targets = v + jnp.append(errors, 0.0)
    advantage = jnp.minimum(ratio, 1.0) * (reward + discount_t * targets[1:] - v[:-1])
    terms = {
        "real_value": batch_mean(((values - targets)[:-1] / units.value) ** 2 / 2, valid),
        "real_policy": batch_mean(-log_policy * normalize(advantage, valid, units.reward), valid),
    }
    return terms, targets
