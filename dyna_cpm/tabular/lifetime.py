"""The one loop of the classic tabular agents: act, see, learn, a step at a time."""

from functools import partial
from typing import Any, NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from dyna_cpm.core.protocols import Environment
from dyna_cpm.core.sampling import choose


class Transition(NamedTuple):
    state: Int[Array, "..."]
    action: Int[Array, "..."]
    reward: Float[Array, "..."]
    next_state: Int[Array, "..."]
    terminated: Bool[Array, "..."]
    truncated: Bool[Array, "..."]


class TabularAgent(Protocol):
    """A pytree of tables and rates, so that a search over its rates is a `vmap`."""

    def act(self, state: Int[Array, ""], draw: Float[Array, ""]) -> tuple[Self, Int[Array, ""]]: ...

    def learn(self, step: Transition, key: PRNGKeyArray) -> Self: ...


class Record(NamedTuple):
    """Sums over each stretch of a lifetime. The rewards are the task's own."""

    reward: Float[Array, "... stretches"]
    episodes: Int[Array, "... stretches"]


def live[Learner: TabularAgent](
    env: Environment, agent: Learner, steps: int, key: PRNGKeyArray, stretches: int = 1
) -> tuple[Learner, Record]:
    """`env` shows state indices. `steps` is rounded down to whole stretches."""

    def one_step(number: Array, carry: tuple) -> tuple:
        agent, (hidden, seen, length), key, record = carry
        key, act_key, step_key, learn_key, reset_key = jax.random.split(key, 5)
        agent, action = agent.act(seen, jax.random.uniform(act_key))
        hidden, (next_seen, reward, terminated, *_) = env.step(hidden, action, step_key)
        truncated = length + 1 >= env.spec.time_limit
        agent = agent.learn(
            Transition(seen, action, reward, next_seen, terminated, truncated), learn_key
        )
        restart = partial(jnp.where, terminated | truncated)
        episode = jax.tree.map(restart, (*env.reset(reset_key), 0), (hidden, next_seen, length + 1))
        return agent, episode, key, Record(record.reward + reward, record.episodes + terminated)

    def one_stretch(carry: tuple, _: None) -> tuple[tuple, Record]:
        nothing = Record(jnp.zeros(()), jnp.zeros((), jnp.int32))
        *following, record = jax.lax.fori_loop(0, steps // stretches, one_step, (*carry, nothing))
        return tuple(following), record

    reset_key, key = jax.random.split(key)
    start = agent, (*env.reset(reset_key), jnp.zeros((), jnp.int32)), key
    (agent, _, _), record = jax.lax.scan(one_stretch, start, length=stretches)
    return agent, record


@partial(jax.jit, static_argnums=(2, 4))
def lives(
    env: Environment, agent: Any, steps: int, seeds: Int[Array, "N"], stretches: int = 1
) -> tuple[Any, Record]:
    """One lifetime for each seed, side by side."""
    return jax.vmap(lambda seed: live(env, agent, steps, jax.random.key(seed), stretches))(seeds)


def greedy(values: Float[Array, "*batch A"]) -> Float[Array, "*batch A"]:
    """Probabilities, shared among ties."""
    best = values == values.max(-1, keepdims=True)
    return best / best.sum(-1, keepdims=True)


def explore(
    values: Float[Array, "A"], epsilon: Float[Array, ""] | float, draw: Float[Array, ""]
) -> Int[Array, ""]:
    """Epsilon-greedy, among the actions whose value is above minus infinity."""
    return choose(
        (1 - epsilon) * greedy(values) + epsilon * greedy(1.0 * (values > -jnp.inf)), draw
    )
