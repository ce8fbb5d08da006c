"""The paper's algorithm 1: fit the partial model along real trajectories."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from dyna_cpm.agent.learning.batch import Terms, batch_mean, kl_divergence, standardise
from dyna_cpm.agent.networks.agent import Agent
from dyna_cpm.backdoors.inference import Inference
from dyna_cpm.core import trees
from dyna_cpm.core.settings import SimulationSettings
from dyna_cpm.core.types import Prediction, Step


class Overshoot(NamedTuple):
    """The model's states and predictions 1 to D real steps after each of T roots."""

    h: Float[Array, "D T H"]
    prediction: Prediction
    inference: Inference
    """Of the next z."""
    targets: "Targets"


class Targets(NamedTuple):
    row: Int[Array, "D T"]
    """The transition that is predicted."""
    next_row: Int[Array, "D T"]
    terminated: Float[Array, "D T"]
    reached: Float[Array, "D T"]
    """The weight of that transition: 0 unless it belongs to the root's episode."""
    goes_on: Float[Array, "D T"]
    """The weight of what follows it."""


def overshoot(
    agent: Agent, window: Step, s: Float[Array, "T+1 S"], targets: Targets, key: PRNGKeyArray
) -> Overshoot:
    """From every root at once: h_1 = g(s_0, a_0), and then h_{t+1} = f(h_t, z_t, a_t)."""
    a, views = window.decision.action, agent.real_views(window.percept, window.decision, s, key)

    def infer_z(h: Array, t: Array) -> Inference:
        return jax.vmap(agent.infer_z)(h, jax.tree.map(lambda x: x[t], views))

    def step(h: Array, t: Array) -> tuple[Array, tuple[Array, Inference]]:
        inference = infer_z(h, t)
        return jax.vmap(agent.step)(h, inference.z, a[t]), (h, inference)

    last, earlier = jax.lax.scan(step, jax.vmap(agent.start)(s[:-1], a[:-1]), targets.row[1:])
    h, inference = trees.append(earlier, (last, infer_z(last, targets.next_row[-1])))
    return Overshoot(h, jax.vmap(jax.vmap(agent.predict))(h), inference, targets)


def model_losses(
    agent: Agent,
    window: Step,
    s: Float[Array, "T+1 S"],
    along: Overshoot,
    value_targets: Float[Array, "T+1"],
    settings: SimulationSettings,
) -> Terms:
    """-log p(y|h) for the reward and the ending, KL(m(z|s) || p(z|h)), and the value after z."""
    h, prediction, (z, m, layer_loss), (t, next_t, terminated, reached, goes_on) = along
    m, units = jax.lax.stop_gradient(m), agent.weights.units
    reward = optax.l2_loss((prediction.reward - window.reward[t]) / units.reward)
    end = optax.sigmoid_binary_cross_entropy(prediction.end_logit, terminated)
    kl = kl_divergence(m, prediction.backdoor_logits)

    # Appendix H.1 has one value on (h, z), which takes this penalty as well as simulated returns.
    v = prediction.anchor if settings.hand_back else jax.vmap(jax.vmap(agent.simulation_value))(h)
    z_weight = m if settings.expectations else jax.nn.one_hot(z.choice, m.shape[-1])
    value = z_weight * optax.l2_loss((v - value_targets[next_t, None]) / units.value)
    terms = {
        "reward": batch_mean(reward, reached),
        "end": batch_mean(end, reached),
        "backdoor": batch_mean(kl, goes_on),
        "bootstrap": batch_mean(value.sum(-1), goes_on),
    }
    if agent.architecture.backdoor.layer_size:
        terms["layer"] = batch_mean(layer_loss, goes_on)
    if agent.architecture.settings.predicts_state:
        error = agent.expected_state(h) - _state_targets(agent, window, s)[next_t]
        terms["state"] = batch_mean(jnp.mean(error**2, axis=-1), goes_on)
    return terms


def _state_targets(agent: Agent, window: Step, s: Float[Array, "T+1 S"]) -> Float[Array, "T+1 S"]:
    """Once standardised, they are no easier to predict for an s that varies less."""
    s = jax.lax.stop_gradient(s)
    return standardise(s, window.valid) if agent.architecture.settings.standardises_state else s


def targets_in(window: Step, depth: int, depth_decay: Float[Array, ""], discount: float) -> Targets:
    """Every row but the last is a root."""
    roots, steps = len(window.valid) - 1, jnp.arange(depth)[:, None]
    row = jnp.minimum(steps + jnp.arange(roots), roots)
    valid, terminated = window.valid[row] & (row < roots), window.terminated[row]
    goes_on = jnp.cumprod(valid & ~terminated, axis=0).astype(bool)
    reached = valid & jnp.concatenate([jnp.ones((1, roots), bool), goes_on[:-1]])
    reached, goes_on = reached * depth_decay**steps, goes_on * depth_decay**steps
    if window.duration is not None:
        # An option's further discount is learned as a chance of ending, so simulations need no
        # durations. What follows it counts for that much less.
        lasting = discount ** (window.duration[row] - 1)
        so_far, terminated = jnp.cumprod(lasting, axis=0), 1 - lasting * ~terminated
        reached *= jnp.concatenate([jnp.ones_like(so_far[:1]), so_far[:-1]])
        goes_on *= so_far
    return Targets(row, jnp.minimum(row + 1, roots), terminated, reached, goes_on)
