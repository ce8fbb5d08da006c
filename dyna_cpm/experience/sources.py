"""Where the loop gets its batches: the protocol, and the source that acts in an environment."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from dyna_cpm.experience import replay
from dyna_cpm.experience.acting import Actor, act, new_actor
from dyna_cpm.experience.behaviors import Behavior
from dyna_cpm.interfaces import Environment, Step
from dyna_cpm.networks.agent import Agent
from dyna_cpm.settings import ActingSettings, ReplaySettings
from dyna_cpm.spec import EnvSpec

Metrics = dict[str, Float[Array, ""]]


class Source(Protocol):
    """A pytree that yields one batch of windows for each update."""

    @property
    def spec(self) -> EnvSpec: ...

    def init(self, agent: Agent, index: Int[Array, ""], key: PRNGKeyArray) -> Any:
        """The source's state for the agent at `index` on the seed axis."""
        ...

    def draw(
        self,
        state: Any,
        agent: Agent,
        count: Int[Array, ""],
        progress: Float[Array, ""],
        key: PRNGKeyArray,
    ) -> tuple[Any, Step, Metrics]:
        """The batch that follows `count` earlier ones, and what to add to the metrics."""
        ...


class ActingState(NamedTuple):
    actors: Actor
    replay: Step
    env_steps: Int[Array, "..."]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Acting:
    """A behavior acts in parallel environments, and batches come from a replay of that."""

    env: Environment
    behavior: Behavior
    acting: ActingSettings = field(metadata={"static": True})
    replay: ReplaySettings = field(metadata={"static": True})

    @property
    def spec(self) -> EnvSpec:
        return self.env.spec

    def init(self, agent: Agent, index: Int[Array, ""], key: PRNGKeyArray) -> ActingState:
        keys = jax.random.split(key, self.acting.environments)
        actors = jax.vmap(partial(new_actor, self.env, agent, self.behavior))(keys)
        _, (steps, _) = jax.eval_shape(partial(self._collect, agent), actors, jnp.zeros(()), key)
        rows = max(self.replay.capacity // len(keys), self.replay.window_length + 1)
        return ActingState(actors, replay.empty(steps, rows), jnp.zeros((), jnp.int32))

    def draw(
        self,
        state: ActingState,
        agent: Agent,
        count: Int[Array, ""],
        progress: Float[Array, ""],
        key: PRNGKeyArray,
    ) -> tuple[ActingState, Step, Metrics]:
        (act_key, sample_key), stride = jax.random.split(key), self.acting.steps_per_update
        actors, (steps, finish) = self._collect(agent, state.actors, progress, act_key)
        buffer = replay.write(state.replay, count * stride, steps)
        windows = replay.sample(
            buffer, (count + 1) * stride, self.replay.windows, self.replay.window_length, sample_key
        )
        metrics = {
            "episodes": finish.episodes.sum(),
            "score": finish.score.sum(),
            "reward": steps.reward.sum(),
        }
        return ActingState(actors, buffer, state.env_steps + steps.acted.sum()), windows, metrics

    def _collect(
        self, agent: Agent, actors: Actor, progress: Float[Array, ""], key: PRNGKeyArray
    ) -> tuple[Actor, tuple]:
        one_step = partial(act, self.env, agent, self.behavior, self.behavior.exploration(progress))
        keys = jax.random.split(key, (self.acting.steps_per_update, self.acting.environments))
        return jax.lax.scan(jax.vmap(one_step), actors, keys)
