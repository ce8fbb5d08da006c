"""The paper's algorithm 1: fit the partial model along real trajectories."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.scipy.special import xlogy
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from dyna_cpm.backdoors import posterior
from dyna_cpm.interfaces import Prediction, Step
from dyna_cpm.learning.batch import Terms, batch_mean
from dyna_cpm.networks.agent import Agent
from dyna_cpm.sampling import choose
from dyna_cpm.settings import SimulationSettings


class Overshoot(NamedTuple):
    """The model's states and predictions 1 to D real steps after each of T roots."""

    h: Float[Array, "D T H"]
    prediction: Prediction
    row: Int[Array, "D T"]
    """The transition that is predicted."""
    reached: Bool[Array, "D T"]
    """Whether it belongs to the root's episode."""
    goes_on: Bool[Array, "D T"]
    z: Int[Array, "T+1"]


def overshoot(
    agent: Agent, window: Step, states: Float[Array, "T S"], depth: int, key: PRNGKeyArray
) -> Overshoot:
    """Unrolls the model from every row, along the actions that were really taken."""
    backdoor, roots = agent.architecture.backdoor, len(states)
    action = window.decision.action
    z_posterior = jax.vmap(partial(posterior, backdoor))(window.decision)
    z = choose(z_posterior, jax.random.uniform(key, action.shape))

    row = jnp.minimum(jnp.arange(depth)[:, None] + jnp.arange(roots), roots)
    acted = window.acted[row] & (row < roots)
    goes_on = jnp.cumprod(acted & ~window.ended[row], axis=0).astype(bool)
    reached = acted & jnp.concatenate([jnp.ones((1, roots), bool), goes_on[:-1]])

    def step(h: Array, row: Array) -> tuple[Array, Array]:
        h = jax.vmap(agent.step)(h, z[row], action[row])
        return h, h

    first = jax.vmap(agent.start)(states, action[:-1])
    h = jnp.concatenate([first[None], jax.lax.scan(step, first, row[1:])[1]])
    return Overshoot(h, jax.vmap(jax.vmap(agent.predict))(h), row, reached, goes_on, z)


def model_losses(
    agent: Agent,
    window: Step,
    states: Float[Array, "T+1 S"],
    value_targets: Float[Array, "T+1"],
    settings: SimulationSettings,
    depth_decay: Float[Array, ""],
    key: PRNGKeyArray,
) -> Terms:
    backdoor, units = agent.architecture.backdoor, agent.weights.units
    depth = settings.model_depth
    h, prediction, row, reached, goes_on, z = overshoot(agent, window, states[:-1], depth, key)
    weight = depth_decay ** jnp.arange(depth)[:, None]
    if window.weight is not None:
        weight *= window.weight[:-1]
    reached, goes_on = reached * weight, goes_on * weight
    next_row = jnp.minimum(row + 1, len(states) - 1)

    reward_error = (prediction.reward - window.reward[row]) / units.reward
    end = optax.sigmoid_binary_cross_entropy(prediction.end_logit, window.ended[row])
    m = jax.vmap(backdoor.prior)(window.decision)[next_row]
    exact_kl = jnp.sum(xlogy(m, m) - m * jax.nn.log_softmax(prediction.backdoor_logits), axis=-1)
    # Appendix H.1 has one value on (h, z), which takes this penalty as well as simulated returns.
    bootstrap = (
        prediction.anchor if settings.hand_back else jax.vmap(jax.vmap(agent.simulation_value))(h)
    )
    bootstrap_error = (bootstrap - value_targets[next_row, None]) / units.value
    z_weight = m if settings.expectations else jax.nn.one_hot(z[next_row], backdoor.size)
    terms = {
        "reward": batch_mean(optax.l2_loss(reward_error), reached),
        "end": batch_mean(end, reached),
        "backdoor": batch_mean(exact_kl, goes_on),
        "bootstrap": batch_mean(jnp.sum(z_weight * optax.l2_loss(bootstrap_error), -1), goes_on),
    }
    if agent.architecture.settings.predicts_state:
        error = agent.expected_state(h) - jax.lax.stop_gradient(states)[next_row]
        terms["state"] = batch_mean(jnp.mean(error**2, axis=-1), goes_on)
    return terms
