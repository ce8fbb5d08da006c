"""The paper's algorithm 1: fit the partial model along real trajectories."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.scipy.special import xlogy
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from dyna_cpm.agent.learning.batch import Terms, batch_mean
from dyna_cpm.agent.networks.agent import Agent
from dyna_cpm.backdoors.inference import Inference
from dyna_cpm.core.settings import SimulationSettings
from dyna_cpm.core.types import Prediction, Step


class Overshoot(NamedTuple):
    """The model's states and predictions 1 to D real steps after each of T roots."""

    h: Float[Array, "D T H"]
    prediction: Prediction
    row: Int[Array, "D T"]
    """The transition that is predicted."""
    reached: Bool[Array, "D T"]
    """Whether it belongs to the root's episode."""
    goes_on: Bool[Array, "D T"]
    next_row: Int[Array, "D T"]
    inference: Inference
    """Of the z in that next row."""


def overshoot(
    agent: Agent, window: Step, states: Float[Array, "T+1 S"], depth: int, key: PRNGKeyArray
) -> Overshoot:
    """Unrolls the model from every row but the last, along the actions that were really taken."""
    action, roots = window.decision.action, len(states) - 1
    row = jnp.minimum(jnp.arange(depth)[:, None] + jnp.arange(roots), roots)
    next_row = jnp.minimum(row + 1, roots)
    valid = window.valid[row] & (row < roots)
    goes_on = jnp.cumprod(valid & ~window.terminated[row], axis=0).astype(bool)
    reached = valid & jnp.concatenate([jnp.ones((1, roots), bool), goes_on[:-1]])
    real_views = agent.real_views(window.percept, window.decision, states, key)

    def infer_z(h: Array, row: Array) -> Inference:
        return jax.vmap(agent.infer_z)(h, jax.tree.map(lambda x: x[row], real_views))

    def step(h: Array, row: Array) -> tuple[Array, tuple[Array, Inference]]:
        inference = infer_z(h, row)
        return jax.vmap(agent.step)(h, inference.z, action[row]), (h, inference)

    last, earlier = jax.lax.scan(step, jax.vmap(agent.start)(states[:-1], action[:-1]), row[1:])
    h, inference = jax.tree.map(
        lambda earlier, final: jnp.concatenate([earlier, final[None]]),
        earlier,
        (last, infer_z(last, next_row[-1])),
    )
    prediction = jax.vmap(jax.vmap(agent.predict))(h)
    return Overshoot(h, prediction, row, reached, goes_on, next_row, inference)


def model_losses(
    agent: Agent,
    window: Step,
    states: Float[Array, "T+1 S"],
    along: Overshoot,
    value_targets: Float[Array, "T+1"],
    settings: SimulationSettings,
    depth_decay: Float[Array, ""],
    discount: float,
) -> Terms:
    h, prediction, row, reached, goes_on, next_row, (z, m, layer_loss) = along
    m, units, weight = (
        jax.lax.stop_gradient(m),
        agent.weights.units,
        depth_decay ** jnp.arange(len(h))[:, None],
    )
    reached, goes_on, terminated = reached * weight, goes_on * weight, window.terminated[row]
    if window.duration is not None:
        # An option's further discount is learned as a chance of ending, so simulations need no
        # durations. What follows it counts for that much less.
        lasting = discount ** (window.duration[row] - 1)
        so_far, terminated = jnp.cumprod(lasting, axis=0), 1 - lasting * ~terminated
        reached *= jnp.concatenate([jnp.ones_like(so_far[:1]), so_far[:-1]])
        goes_on *= so_far

    reward_error = (prediction.reward - window.reward[row]) / units.reward
    end = optax.sigmoid_binary_cross_entropy(prediction.end_logit, terminated)
    exact_kl = jnp.sum(xlogy(m, m) - m * jax.nn.log_softmax(prediction.backdoor_logits), axis=-1)
    # Appendix H.1 has one value on (h, z), which takes this penalty as well as simulated returns.
    bootstrap = (
        prediction.anchor if settings.hand_back else jax.vmap(jax.vmap(agent.simulation_value))(h)
    )
    bootstrap_error = (bootstrap - value_targets[next_row, None]) / units.value
    z_weight = m if settings.expectations else jax.nn.one_hot(z.choice, m.shape[-1])
    terms = {
        "reward": batch_mean(optax.l2_loss(reward_error), reached),
        "end": batch_mean(end, reached),
        "backdoor": batch_mean(exact_kl, goes_on),
        "bootstrap": batch_mean(jnp.sum(z_weight * optax.l2_loss(bootstrap_error), -1), goes_on),
    }
    if agent.architecture.backdoor.layer_size:
        terms["layer"] = batch_mean(layer_loss, goes_on)
    if agent.architecture.settings.predicts_state:
        error = agent.expected_state(h) - jax.lax.stop_gradient(states)[next_row]
        terms["state"] = batch_mean(jnp.mean(error**2, axis=-1), goes_on)
    return terms
