"""The paper's table 6: the frames that a model imagines, after seeing the start of an episode."""

from functools import partial
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from dyna_cpm.agent.networks.agent import Agent
from dyna_cpm.agent.networks.inputs import unit_grids
from dyna_cpm.agent.policy import AgentPolicy
from dyna_cpm.backdoors.inference import action_chances
from dyna_cpm.core.protocols import Environment
from dyna_cpm.core.sampling import choose
from dyna_cpm.core.types import Decision, Percept
from dyna_cpm.envs.pools import HostEnv
from dyna_cpm.rollout.episodes import first_episodes, host_rollout

Kind = Literal["free", "forced-actions", "forced-actions-and-z"]
KINDS: dict[Kind, str] = {
    "free": "Free",
    "forced-actions": "Actions forced",
    "forced-actions-and-z": "Actions and z forced",
}


class Footage(NamedTuple):
    """The first T steps of N real episodes."""

    percepts: Percept
    actions: Int[np.ndarray, "N T"]
    running: Bool[np.ndarray, "N T"]

    def only(self, episode: int) -> "Footage":
        return jax.tree.map(lambda x: x[episode : episode + 1], self)


def watch(
    env: Environment | HostEnv, agent: AgentPolicy, episodes: int, steps: int, seed: int
) -> Footage:
    with host_rollout(env, episodes, seed, threads=False) as actors:
        running, (rows, *_) = next(first_episodes(iter([actors.take(agent, steps)])))
    footage = Footage._make((rows.percept, rows.decision.action, running & rows.valid))
    return jax.tree.map(lambda x: x.swapaxes(0, 1)[:episodes], footage)


def real_frames(agent: AgentPolicy, footage: Footage) -> Float[np.ndarray, "N T *frame"]:
    """NaN once an episode is over."""
    frames = unit_grids(agent.weights.inputs, footage.percepts.observation)[0]
    return np.where(footage.running[..., None, None, None], frames, np.nan)


def after_context(
    real: Float[np.ndarray, "T *frame"], drawn: Float[np.ndarray, "samples K *frame"], kind: Kind
) -> Float[np.ndarray, "samples T *frame"]:
    """Rollouts lined up with the real frames. Forced ones stop where the episode does."""
    context = len(real) - drawn.shape[1]
    padded = np.pad(drawn, [(0, 0), (context, 0), *[(0, 0)] * 3], constant_values=np.nan)
    return padded if kind == "free" else padded + 0 * real


@jax.jit
def intents(policy: AgentPolicy, percepts: Percept) -> Float[Array, "N T A"]:
    agent = policy.agent
    return jax.vmap(lambda one: _retrace(agent, one)[1])(percepts)


def imagine(
    policy: AgentPolicy, footage: Footage, context: int, kind: Kind, samples: int, seed: int
) -> Float[np.ndarray, "N samples T-context *frame"]:
    """The model sees `context` real frames, and draws each later one.

    A free rollout is NaN from where the model imagines an ending.
    """
    forcing = kind != "free", kind == "forced-actions-and-z"
    return np.asarray(_imagine(policy, footage, context, samples, forcing, seed))


@partial(jax.jit, static_argnums=(2, 3))
def _imagine(
    policy: AgentPolicy, footage: Footage, context: int, samples: int, forcing: tuple, seed: int
) -> Array:
    agent = policy.agent
    one = jax.vmap(partial(_rollout, agent, context, *forcing), (None, None, 0))
    keys = jax.random.split(jax.random.key(seed), (len(footage.actions), samples))
    return jax.vmap(one)(footage.percepts, footage.actions, keys)


def _retrace(agent: Agent, percepts: Percept) -> tuple[Float[Array, "T S"], Float[Array, "T A"]]:
    states, _ = agent.unroll(agent.architecture.blank_memory(), percepts)
    allowed = agent.architecture.spec.allowed(percepts.observation)
    return states, jax.nn.softmax(agent.policy(states, allowed))


def _rollout(
    agent: Agent,
    context: int,
    forces_actions: Bool[Array, ""],
    forces_z: Bool[Array, ""],
    percepts: Percept,
    actions: Int[Array, "T"],
    key: PRNGKeyArray,
) -> Float[Array, "T-context *frame"]:
    (states, intent), (root_key, view_key, key) = (
        _retrace(agent, percepts),
        jax.random.split(key, 3),
    )
    allowed, no_exploration = agent.architecture.spec.allowed(percepts.observation), jnp.zeros(())
    decisions = Decision(actions, intent, jnp.zeros(len(actions)), allowed)
    real_views = agent.real_views(percepts, decisions, states, view_key)

    def step(h: Array, now: tuple) -> tuple[Array, tuple[Array, Array]]:
        view, action, (frame_key, z_key, draw_key) = now
        draws = jax.random.uniform(draw_key, (3,))
        index = choose(jax.nn.softmax(agent.predict(h).backdoor_logits), draws[0])
        either = agent.infer_z(h, view).z, agent.imagine(h, index, z_key)
        z = jax.tree.map(partial(jnp.where, forces_z), *either)
        # Where z does not give the action, pi_h does.
        told = action_chances(agent.architecture.backdoor, z, no_exploration)
        learned = jax.nn.softmax(agent.inner_policy(h, z, jnp.ones(())))
        own = choose(jnp.where(told.any(), told, learned), draws[1])
        action = jnp.where(forces_actions, action, own)
        ends = draws[2] < jax.nn.sigmoid(agent.predict(h).end_logit)
        return agent.step(h, z, action), (agent.frame(h, None, frame_key).frame, ends)

    root = context - 1
    first = jnp.where(
        forces_actions, actions[root], choose(intent[root], jax.random.uniform(root_key))
    )
    later = jax.tree.map(lambda x: x[context:], (real_views, actions))
    keys = jax.random.split(key, (len(actions) - context, 3))
    frames, ends = jax.lax.scan(step, agent.start(states[root], first), (*later, keys))[1]
    is_over = ~forces_actions & (ends.cumsum() > 0)
    return jnp.where(is_over[:, None, None, None], jnp.nan, frames)
