"""Actor-critic losses on real experience, with V-trace."""

import jax
import jax.numpy as jnp
import rlax
from jaxtyping import Array, Float

from dyna_cpm.interfaces import Step
from dyna_cpm.learning.batch import Terms, batch_mean, normalize, pick
from dyna_cpm.networks.units import Units


def real_losses(
    window: Step,
    logits: Float[Array, "T+1 A"],
    values: Float[Array, "T+1"],
    units: Units,
    discount: float,
    trace_decay: Float[Array, ""],
) -> tuple[Terms, Float[Array, "T+1"]]:
    """The losses, and each row's value target. The last row's target is its own value."""
    acted, reward, action = window.acted[:-1], window.reward[:-1], window.decision.action[:-1]
    log_policy = pick(jax.nn.log_softmax(logits[:-1]), action)
    behavior = pick(window.decision.probabilities[:-1], action)
    # A ratio of zero on a cut's row stops the trace there, and leaves its value to bootstrap from.
    ratio = jax.lax.stop_gradient(jnp.where(acted, jnp.exp(log_policy) / behavior, 0.0))
    duration = 1 if window.duration is None else window.duration[:-1]
    discount_t = discount**duration * (1.0 - window.ended[:-1])

    v = jax.lax.stop_gradient(values)
    errors = rlax.vtrace(v[:-1], v[1:], reward, discount_t, ratio, trace_decay)
    targets = v + jnp.append(errors, 0.0)
    advantage = jnp.minimum(ratio, 1.0) * (reward + discount_t * targets[1:] - v[:-1])
    terms = {
        "real_value": batch_mean(((values - targets)[:-1] / units.value) ** 2 / 2, acted),
        "real_policy": batch_mean(-log_policy * normalize(advantage, acted, units.reward), acted),
    }
    return terms, targets
