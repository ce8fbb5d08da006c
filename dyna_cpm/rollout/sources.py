"""Where the loop gets its batches: the protocol, and the source that acts in an environment."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from dyna_cpm.agent.networks.agent import Agent
from dyna_cpm.core.settings import ActingSettings, ReplaySettings
from dyna_cpm.core.spec import EnvSpec
from dyna_cpm.core.types import Environment, Step
from dyna_cpm.envs.packing import faults
from dyna_cpm.rollout import replay
from dyna_cpm.rollout.acting import Actor, Finish, act, new_actor
from dyna_cpm.rollout.behaviors import Behavior
from dyna_cpm.rollout.explorer import Explorer

Metrics = dict[str, Float[Array, ""]]
FAULT = "fault/"
"""Begins a metric that turns to NaN when an environment gives what the rest of its name says."""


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
    actors: Any
    """Empty where they are on the host."""
    replay: Step
    env_steps: Int[Array, "..."]
    explorer: Explorer | None = None
    """The behavior, if it is one that learns."""

    @classmethod
    def empty(cls, actors: Any, steps: Step, settings: ReplaySettings) -> "ActingState":
        rows = max(settings.capacity // steps.valid.shape[1], settings.window_length + 1)
        return cls(actors, replay.empty(steps, rows), jnp.zeros((), jnp.int32))

    def after(
        self,
        steps: Step,
        finish: Finish,
        count: Int[Array, ""],
        settings: ReplaySettings,
        key: PRNGKeyArray,
    ) -> tuple["ActingState", Step, Metrics]:
        """Stores a round of steps that follows `count` earlier ones, and draws a batch."""
        stride = len(steps.valid)
        buffer = replay.write(self.replay, count * stride, steps)
        written = (count + 1) * stride
        windows = replay.sample(buffer, written, settings.windows, settings.window_length, key)
        metrics = {
            "episodes": finish.episodes.sum(),
            "score": finish.score.sum(),
            "reward": steps.reward.sum(),
        }
        taken = jnp.sum(steps.valid * (1 if steps.duration is None else steps.duration))
        return self._replace(replay=buffer, env_steps=self.env_steps + taken), windows, metrics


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
        collect = partial(self._collect, agent, self.behavior)
        _, (steps, _) = jax.eval_shape(collect, actors, jnp.zeros(()), key)
        explorer = self.behavior if isinstance(self.behavior, Explorer) else None
        return ActingState.empty(actors, steps, self.replay)._replace(explorer=explorer)

    def draw(
        self,
        state: ActingState,
        agent: Agent,
        count: Int[Array, ""],
        progress: Float[Array, ""],
        key: PRNGKeyArray,
    ) -> tuple[ActingState, Step, Metrics]:
        act_key, sample_key = jax.random.split(key)
        behavior = state.explorer or self.behavior
        actors, (steps, finish) = self._collect(agent, behavior, state.actors, progress, act_key)
        if state.explorer:
            state = state._replace(explorer=state.explorer.after(steps, actors.episode.observation))
        state, windows, metrics = state.after(steps, finish, count, self.replay, sample_key)
        if self.spec.parts:
            broken = faults(self.spec, steps.percept.observation, steps.valid, jnp)
            metrics |= {FAULT + k: jnp.where(x.any(), jnp.nan, 0.0) for k, x in broken.items()}
        return state._replace(actors=actors), windows, metrics

    def _collect(
        self,
        agent: Agent,
        behavior: Behavior,
        actors: Actor,
        progress: Float[Array, ""],
        key: PRNGKeyArray,
    ) -> tuple[Actor, tuple]:
        one_step = partial(act, self.env, agent, behavior, behavior.exploration(progress))
        keys = jax.random.split(key, (self.acting.steps_per_update, self.acting.environments))
        return jax.lax.scan(jax.vmap(one_step), actors, keys)
