"""Policy gradient on simulated experience: appendix H.1, with its corrections as settings."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.lax import stop_gradient
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from dyna_cpm.agent.learning.batch import Terms, batch_mean, entropy, normalize, pick
from dyna_cpm.agent.networks.agent import Agent
from dyna_cpm.backdoors.inference import covers_actions
from dyna_cpm.core.sampling import choose
from dyna_cpm.core.settings import SimulationSettings
from dyna_cpm.core.types import Prediction
from dyna_cpm.search.simulate import simulate


class Roots(NamedTuple):
    """Real agent states to simulate from, with pi, V and what the behavior did there."""

    states: Float[Array, "T S"]
    logits: Float[Array, "T A"]
    values: Float[Array, "T"]
    epsilon: Float[Array, "T"]
    valid: Bool[Array, "T"]
    action_mask: Bool[Array, "T A"]
    """The actions that the policy may choose."""
    known: Bool[Array, "T A"]
    """Those that the model can have learned about."""


class Branch(NamedTuple):
    """One simulation, from one root action. Fields of length D-1 are for pi_h's decisions."""

    root_return: Float[Array, "..."]
    returns: Float[Array, "... D-1"]
    value: Float[Array, "... D-1"]
    log_policy: Float[Array, "... D-1"]
    entropy: Float[Array, "... D-1"]
    survival: Float[Array, "... D-1"]


def dyna_losses(
    agent: Agent, roots: Roots, discount: float, settings: SimulationSettings, key: PRNGKeyArray
) -> tuple[Terms, Float[Array, "T"]]:
    """Simulates from every root. Returns the losses and the value targets of the roots."""
    units, (root_key, simulation_key) = agent.weights.units, jax.random.split(key)
    policy = stop_gradient(jax.nn.softmax(roots.logits))
    actions, weight = _root_actions(policy, roots.action_mask, settings, root_key)
    branch, tried = _branches(agent, roots, actions, discount, settings, simulation_key)

    # pi and V, at the real state.
    target = jnp.sum(weight * branch.root_return, axis=-1)
    baseline = target if settings.expectations else roots.values
    counted = roots.valid[:, None] * pick(roots.action_mask[:, None], actions)
    advantage = normalize(branch.root_return - baseline[:, None], counted, units.advantage)
    # The gradient of an action that the policy has written off is nil, however good it proves.
    weight += settings.revival * settings.expectations * (advantage > 0)
    # Without fresh experience, maximising over the model's errors can feed on itself without end.
    target = units.possible(target, discount)
    log_policy = pick(jax.nn.log_softmax(roots.logits)[:, None], actions)

    # pi_h and V_h, inside the model.
    alive = branch.survival * (roots.valid[:, None] & tried)[..., None]
    inner_advantage = normalize(branch.returns - branch.value, alive, units.advantage)
    inner_error = (branch.value - branch.returns) / units.value
    terms = {
        "root_value": batch_mean(optax.l2_loss((roots.values - target) / units.value), roots.valid),
        "root_policy": batch_mean(-jnp.sum(weight * advantage * log_policy, -1), roots.valid),
        "inner_value": batch_mean(optax.l2_loss(inner_error), alive),
        "inner_policy": batch_mean(-inner_advantage * branch.log_policy, alive),
        "inner_entropy": batch_mean(branch.entropy, alive),
    }
    return terms, target


def _branches(
    agent: Agent,
    roots: Roots,
    actions: Int[Array, "T K"],
    discount: float,
    settings: SimulationSettings,
    key: PRNGKeyArray,
) -> tuple[Branch, Bool[Array, "T K"]]:
    """One for each root and action, and whether the behavior might have taken that action."""
    draws = jax.random.uniform(key, (*actions.shape, settings.depth, 2))
    keys = jax.random.split(jax.random.fold_in(key, 1), actions.shape)
    branch_from = jax.vmap(partial(_branch, agent, discount, settings), (None, None, 0, 0, 0))
    branch = jax.vmap(branch_from)(roots.states, roots.epsilon, actions, draws, keys)
    # The model knows nothing of an action that the behavior never takes: make it the worst.
    tried = pick(roots.known[:, None], actions) > 0
    worst = jnp.min(jnp.where(tried, branch.root_return, stop_gradient(roots.values)[:, None]), -1)
    returns = jnp.where(tried, branch.root_return, worst[:, None] - agent.weights.units.value)
    return branch._replace(root_return=returns), tried


def simulated_returns(
    prediction: Prediction,
    z: Int[Array, "D"],
    bootstrap: Float[Array, "D Z"],
    go_on: Bool[Array, "D Z"],
    z_weight: Float[Array, "D Z"],
    discount: float,
) -> Float[Array, "D"]:
    """The return of the action that led to each model state.

    Q_k = r_k + discount * (1 - end_k) * (E_z[bootstrap_k] + go_on_k * (Q_{k+1} - bootstrap_k)),
    with the last term at the sampled z. Where the simulation goes on, the bootstrap cancels in
    expectation: one estimate made the choice, and another gives the value.
    """
    carried = discount * jax.nn.sigmoid(-prediction.end_logit)
    follows = pick(go_on.astype(carried.dtype), z)
    known = jnp.sum(z_weight * bootstrap, axis=-1) - follows * pick(bootstrap, z)

    def back_up(later: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        result = now[0] + now[1] * later
        return result, result

    terms = prediction.reward + carried * known, carried * follows
    return jax.lax.scan(back_up, jnp.zeros(()), terms, reverse=True)[1]


def _branch(
    agent: Agent,
    discount: float,
    settings: SimulationSettings,
    s: Float[Array, "S"],
    epsilon: Float[Array, ""],
    action: Int[Array, ""],
    draws: Float[Array, "D 2"],
    key: PRNGKeyArray,
) -> Branch:
    # Nothing below may train the model, or it would learn to promise reward.
    frozen = Agent(agent.architecture, stop_gradient(agent.weights))
    policy = partial(Agent.inner_policy, epsilon=epsilon, follow_intent=settings.follow_intent)
    path = simulate(frozen, partial(policy, frozen), stop_gradient(s), action, draws, key)
    logits = jax.vmap(partial(policy, agent))(path.h[:-1], path.z)
    v_h = jax.vmap(agent.simulation_value)(path.h)

    bootstrap = stop_gradient(v_h)
    go_on = jnp.ones_like(bootstrap, bool).at[-1].set(False)
    if settings.hand_back:
        go_on &= covers_actions(agent.architecture.backdoor, epsilon)
        go_on &= bootstrap > path.prediction.anchor + settings.margin * agent.weights.units.value
        bootstrap = jnp.where(go_on, bootstrap, path.prediction.anchor)
    z_weight = (
        jax.nn.softmax(path.prediction.backdoor_logits)
        if settings.expectations
        else jax.nn.one_hot(path.choice, bootstrap.shape[-1])
    )
    returns = simulated_returns(path.prediction, path.choice, bootstrap, go_on, z_weight, discount)
    return Branch(
        root_return=returns[0],
        returns=returns[1:],
        value=pick(v_h, path.choice)[:-1],
        log_policy=pick(jax.nn.log_softmax(logits), path.action),
        entropy=entropy(logits),
        survival=jnp.cumprod(jax.nn.sigmoid(-path.prediction.end_logit))[:-1],
    )


def _root_actions(
    policy: Float[Array, "T A"],
    action_mask: Bool[Array, "T A"],
    settings: SimulationSettings,
    key: PRNGKeyArray,
) -> tuple[Int[Array, "T K"], Float[Array, "T K"]]:
    """Actions to simulate from each root, and weights that turn them into a mean under `policy`."""
    roots, num_actions = policy.shape
    if settings.expectations and num_actions <= settings.root_actions:
        return jnp.broadcast_to(jnp.arange(num_actions), policy.shape), policy
    count = settings.root_actions if settings.expectations else 1
    uniform = action_mask / jnp.maximum(action_mask.sum(-1, keepdims=True), 1)
    proposal = (policy + uniform) / 2 if settings.expectations else policy
    # Evenly spaced draws, so that the policy's favourite is never missed.
    draws = (jnp.arange(count) + jax.random.uniform(key, (roots, 1))) / count
    actions = jax.vmap(choose, (None, 1), 1)(proposal, draws)
    ratio = jnp.take_along_axis(policy, actions, -1) / jnp.take_along_axis(proposal, actions, -1)
    return actions, ratio / jnp.maximum(ratio.sum(-1, keepdims=True), 1e-30)
