"""Actor-critic losses on real experience, with V-trace."""

import jax
import jax.numpy as jnp
import optax
import rlax
from jax.lax import stop_gradient
from jaxtyping import Array, Float

from dyna_cpm.agent.learning.batch import Terms, batch_mean, kl_divergence, normalize, pick
from dyna_cpm.agent.networks.agent import Agent
from dyna_cpm.core.types import Step

NOVELTY_DISCOUNT = 0.97
NOVELTY_UNIT = 0.03
"""Of a bonus, so that its value is of about unit size."""


def real_losses(
    agent: Agent,
    window: Step,
    logits: Float[Array, "T+1 A"],
    values: Float[Array, "T+1"],
    discount: float,
    trace_decay: Float[Array, ""],
) -> tuple[Terms, Float[Array, "T+1"]]:
    """The losses, and each row's value target. The last row's target is its own value."""
    valid, log_policy = window.valid[:-1], _log_policy(window, logits)
    chance = pick(agent.intent(logits[:-1]), window.decision.action[:-1])
    targets, advantage = _vtrace(window, chance, values, discount, trace_decay)
    units = agent.weights.units
    advantage = normalize(advantage, valid, units.advantage)
    drift = kl_divergence(window.decision.intent, logits)
    terms = {
        "drift": batch_mean(drift, window.valid),
        "real_value": batch_mean(((values - targets)[:-1] / units.value) ** 2 / 2, valid),
        "real_policy": batch_mean(-log_policy * advantage, valid),
    }
    return terms, targets


def novelty_losses(
    window: Step,
    logits: Float[Array, "T+1 A"],
    values: Float[Array, "T+1"],
    bonus: Float[Array, "T"],
    trace_decay: Float[Array, ""],
) -> Terms:
    """As `real_losses`, for the bonus. That of an ending is paid for ever."""
    valid, log_policy = window.valid[:-1], _log_policy(window, logits)
    bonus *= NOVELTY_UNIT * jnp.where(window.terminated[:-1], 1 / (1 - NOVELTY_DISCOUNT), 1.0)
    paid = window._replace(reward=jnp.append(bonus, 0.0))
    targets, advantage = _vtrace(paid, jnp.exp(log_policy), values, NOVELTY_DISCOUNT, trace_decay)
    advantage = normalize(advantage, valid, jnp.array(NOVELTY_UNIT))
    return {
        "novelty_value": batch_mean(optax.l2_loss(values - targets)[:-1], valid),
        "novelty_policy": batch_mean(-log_policy * advantage, valid),
    }


def _log_policy(window: Step, logits: Float[Array, "T+1 A"]) -> Float[Array, "T"]:
    return pick(jax.nn.log_softmax(logits[:-1]), window.decision.action[:-1])


def _vtrace(
    window: Step,
    chance: Float[Array, "T"],
    values: Float[Array, "T+1"],
    discount: float,
    trace_decay: Float[Array, ""],
) -> tuple[Float[Array, "T+1"], Float[Array, "T"]]:
    """Targets and advantages for the policy that gives this `chance` to each action taken."""
    valid, reward, action = window.valid[:-1], window.reward[:-1], window.decision.action[:-1]
    behavior = pick(window.decision.probabilities[:-1], action)
    # A ratio of zero on a cut's row stops the trace there, and leaves its value to bootstrap from.
    ratio = stop_gradient(jnp.where(valid, chance / behavior, 0.0))
    duration = 1 if window.duration is None else window.duration[:-1]
    discount_t = discount**duration * (1.0 - window.terminated[:-1])

    v = stop_gradient(values)
    errors = rlax.vtrace(v[:-1], v[1:], reward, discount_t, ratio, trace_decay)
    targets = v + jnp.append(errors, 0.0)
    return targets, jnp.minimum(ratio, 1.0) * (reward + discount_t * targets[1:] - v[:-1])
