"""The two programs that `fit` compiles. Keys derive from the seed and the update's number alone."""

from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, Int, PRNGKeyArray

from dyna_cpm.core.protocols import Learner, Source
from dyna_cpm.core.types import Metrics
from dyna_cpm.rollout.sharing import OneAgent, Sharing

Agents = tuple[Learner, Int[Array, "..."]]
"""The learner, and its seed."""


class TrainState(NamedTuple):
    """All that changes during a run."""

    learner: Any
    experience: Any
    """The source's state."""
    updates: Int[Array, "..."]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Report:
    """In one array, which takes one transfer: each metric's sum, and for how long it was finite."""

    values: Float[Array, "*agents 2 metrics"]
    names: tuple[str, ...] = field(metadata={"static": True})


@cache
def programs(compiler_options: tuple[tuple[str, Any], ...]) -> tuple[Any, Any]:
    jit = partial(jax.jit, static_argnums=0, compiler_options=dict(compiler_options))
    return jit(_init), jit(_chunk, donate_argnums=1)


def _init(sharing: Sharing | OneAgent, agents: Agents, source: Source) -> TrainState:
    def one_agent(agent: Agents, source: Source) -> TrainState:
        learner, seed = agent
        keys = jax.random.split(jax.random.fold_in(jax.random.key(seed), 0))
        state = learner.init(keys[0])
        return TrainState(state, source.init(learner.policy(state), keys[1]), jnp.int32(0))

    return sharing.over_agents(one_agent, (0, sharing.source_axis))(agents, source)


def _chunk(
    sharing: Sharing | OneAgent,
    state: TrainState,
    agents: Agents,
    source: Source,
    counts: Int[Array, "3"],
) -> tuple[TrainState, Report]:
    def one_agent(state: TrainState, agent: Agents, source: Source, counts: Array) -> tuple:
        (learner, seed), (start, stop, total) = agent, counts
        # Wrapped in jit so that finding its output's shape and running it share one trace.
        update = jax.jit(partial(_update, sharing, learner, source, jax.random.key(seed), total))
        names = tuple(jax.eval_shape(update, start, state)[1])

        def body(count: Array, carry: tuple) -> tuple:
            state, sums, finite_for = carry
            state, metrics = update(count, state)
            sums += jnp.array([metrics[name] for name in names], jnp.float32)
            return state, sums, finite_for + jnp.isfinite(sums)

        zeros = jnp.zeros(len(names))
        state, sums, finite_for = jax.lax.fori_loop(start, stop, body, (state, zeros, zeros))
        finite = jnp.isfinite(ravel_pytree(learner.policy(state.learner))[0]).all()
        values = jnp.append(sums, 0), jnp.append(finite_for, stop - start - ~finite)
        return state, Report(jnp.stack(values), (*names, "weights"))

    axes = 0, 0, sharing.source_axis, None
    return sharing.over_agents(one_agent, axes)(state, agents, source, counts)


def _update(
    sharing: Sharing | OneAgent,
    learner: Learner,
    source: Source,
    key: PRNGKeyArray,
    total: Int[Array, ""],
    count: Int[Array, ""],
    state: TrainState,
) -> tuple[TrainState, Metrics]:
    sample_key, learn_key = jax.random.split(jax.random.fold_in(key, count + 1))
    policy, progress = learner.policy(state.learner), count / total
    experience, batch, metrics = source.sample(
        state.experience, policy, count, progress, sample_key
    )
    batch = sharing.split_batch(batch)
    learned, terms = learner.update(state.learner, batch, count, progress, learn_key)
    metrics |= {f"loss/{name}": term for name, term in terms.items()}
    return TrainState(learned, experience, count + 1), metrics
