"""Which z a real step had, and what the model is to learn from it."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from dyna_cpm.backdoors.base import Backdoor, OwnWeights
from dyna_cpm.core.sampling import choose
from dyna_cpm.core.types import Decision, Moment, View

CLUSTERING_BETA = 0.5
LOSERS_SHARE = 0.02
"""Unused clusters keep this much chance and training, so that one is near when it is needed."""


class RealView(NamedTuple):
    """What is known of z before the model has a say."""

    prior: Float[Array, "... size"]
    choice: Int[Array, "..."]
    layer: Float[Array, "... layer"]
    cost: Float[Array, "..."]
    draw: Float[Array, "..."]


class Inference(NamedTuple):
    z: View
    chances: Float[Array, "... Z"]
    """The target of p(z|h), and the weight of each index in an expectation."""
    layer_loss: Float[Array, "..."]


def action_chances(backdoor: Backdoor, z: View, epsilon: Float[Array, ""]) -> Float[Array, "A"]:
    """pi(a|z), for a z as the model has it."""
    return backdoor.likelihood(z._replace(choice=z.choice // backdoor.components), epsilon)


def covers_actions(backdoor: Backdoor, epsilon: Float[Array, ""]) -> Bool[Array, ""]:
    """Without exploration, only a choice that names the action tells what the model has seen."""
    nothing = View(jnp.zeros((), jnp.int32), jnp.zeros(backdoor.vector_size))
    return backdoor.likelihood(nothing, epsilon).any()


def posterior(
    backdoor: Backdoor,
    prior: Float[Array, "size"],
    decision: Decision,
    layer: Float[Array, "layer"],
) -> Float[Array, "size"]:
    """Equation 30, over the choices: p(z|s, a) is proportional to m(z|s) pi(a|z)."""
    likelihood = jax.vmap(backdoor.likelihood, (View(0, None), None))(  # pyright: ignore
        View(jnp.arange(backdoor.size), backdoor.told(layer)), decision.epsilon
    )
    joint = prior * likelihood[:, decision.action]
    joint = jnp.where(joint.any(), joint, prior)
    return joint / jnp.maximum(joint.sum(), jnp.finfo(joint.dtype).tiny)


def real_view(
    backdoor: Backdoor,
    weights: OwnWeights,
    moment: Moment,
    draw: Float[Array, ""],
    key: PRNGKeyArray,
) -> RealView:
    layer_key, component_key = jax.random.split(key)
    before = moment._replace(decision=moment.decision._replace(action=None))
    (layer, cost), prior = backdoor.layer(before, weights, layer_key), backdoor.prior(before)
    choice = choose(posterior(backdoor, prior, moment.decision, stop_gradient(layer)), draw)
    later_draw = jax.random.uniform(component_key)
    return RealView(prior, choice, layer, jnp.asarray(cost), later_draw)


def infer(
    backdoor: Backdoor,
    view: RealView,
    logits: Float[Array, "Z"],
    parameters_of: Callable[[Int[Array, ""]], Float[Array, "P"]],
) -> Inference:
    """Completes z with its component, given the model's prediction of it."""
    if not backdoor.layer_size:
        return Inference(View(view.choice), view.prior, jnp.zeros(()))
    count, layer = backdoor.components, view.layer
    indices = view.choice * count + jnp.arange(count)
    fit = jax.vmap(lambda index: backdoor.log_density(parameters_of(index), layer))(indices)
    log_prior = jax.nn.log_softmax(logits[indices])
    if backdoor.is_clustered:
        # Equation 31.
        score = fit + CLUSTERING_BETA * jnp.log(jnp.exp(log_prior) + LOSERS_SHARE)
        share, losers = jax.nn.one_hot(score.argmax(), count), LOSERS_SHARE / count
    else:
        # With the posterior held fixed, the gradient is that of the mixture's likelihood.
        share, losers = stop_gradient(jax.nn.softmax(fit + log_prior)), 0.0
    vector = stop_gradient(backdoor.told(layer)) if backdoor.vector_size else None
    chances = jnp.outer(jax.nn.one_hot(view.choice, backdoor.size), share).ravel()
    return Inference(
        View(indices[choose(share, view.draw)], vector),
        chances,
        (view.cost - jnp.sum((share + losers) * fit)) / backdoor.layer_size,
    )
