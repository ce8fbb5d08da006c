"""Where `fit` gets its batches: a behavior acts, and windows are drawn from a replay of that."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from dyna_cpm.agent.planner import Search, Searching
from dyna_cpm.agent.policy import AgentPolicy
from dyna_cpm.core.arrays import namespace
from dyna_cpm.core.protocols import Environment, Policy
from dyna_cpm.core.settings import ActingSettings, ReplaySettings
from dyna_cpm.core.types import Metrics, Step, Trajectory
from dyna_cpm.envs.packing import faults
from dyna_cpm.rollout import replay
from dyna_cpm.rollout.deciding import HeldDraw
from dyna_cpm.rollout.device import Actor, unroll_together
from dyna_cpm.rollout.explorer import Explorer
from dyna_cpm.rollout.policies import EpsilonGreedy, Memories, Shadowed

FAULT = "fault/"
"""Begins a metric that turns to NaN when an environment gives what the rest of its name says."""
HOLDING_SHARE = 0.7
"""Of a run. After it every draw is fresh, so that the policy is fitted to how it will act."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Behavior:
    """Who acts: an `other` policy, or else the learner, exploring less as the run goes on."""

    settings: ActingSettings = field(metadata={"static": True})
    other: EpsilonGreedy | None = None
    search: Search | None = field(default=None, metadata={"static": True})
    hold: int = field(default=1, metadata={"static": True})
    """The actors keep a draw for between 1 and this many steps, on average."""

    def policy(self, learner: AgentPolicy, progress: Any) -> Policy:
        if self.other is not None:
            return Shadowed(self.other, learner)
        acting = Searching(learner, self.search) if self.search else learner
        return EpsilonGreedy(acting, self.epsilon(progress))

    def epsilon(self, progress: Any) -> Any:
        start, end = self.settings.epsilon_start, self.settings.epsilon_end
        share = namespace(progress).minimum(progress / self.settings.epsilon_decay, 1.0)
        return start + (end - start) * share

    def holding(self, held: HeldDraw | None, progress: Any) -> HeldDraw | None:
        """The actors' draws, with how long each is kept at this point of the run."""
        if self.hold == 1:
            return None
        xp, actors = namespace(progress), self.settings.environments
        steps = self.hold ** ((xp.arange(actors, dtype="float32") + 0.5) / actors)
        persistence = (1 - 1 / steps) * (progress < HOLDING_SHARE)
        return HeldDraw(xp.zeros_like(steps) if held is None else held.draw, persistence)


class Experience(NamedTuple):
    actors: Any
    """Empty where they are on the host."""
    replay: Step
    env_steps: Int[Array, "..."]
    explorer: Explorer | None = None
    """The behavior, if it is one that learns."""

    @classmethod
    def empty(
        cls, actors: Any, rows: Trajectory, policy: AgentPolicy, settings: ReplaySettings
    ) -> "Experience":
        length = max(settings.capacity // rows.last.shape[1], settings.window_length + 1)
        steps = jax.eval_shape(partial(_as_stored, policy), rows)
        return cls(actors, replay.empty(steps, length), jnp.zeros((), jnp.int32))

    def after(
        self,
        rows: Trajectory,
        policy: AgentPolicy,
        count: Int[Array, ""],
        settings: ReplaySettings,
        key: PRNGKeyArray,
    ) -> tuple["Experience", Step, Metrics]:
        """Stores a round of steps that follows `count` earlier ones, and draws a batch."""
        steps, stride = _as_stored(policy, rows), len(rows.last)
        buffer = replay.write(self.replay, count * stride, steps)
        written = (count + 1) * stride
        windows = replay.sample(buffer, written, settings.windows, settings.window_length, key)
        sums = {"episodes": rows.last, "score": rows.score, "reward": steps.reward}
        taken = jnp.sum(steps.valid * (1 if steps.duration is None else steps.duration))
        state = self._replace(replay=buffer, env_steps=self.env_steps + taken)
        return state, windows, {name: x.sum() for name, x in sums.items()}


def _as_stored(policy: AgentPolicy, rows: Trajectory) -> Step:
    steps = for_learner(rows).steps
    return steps._replace(percept=policy.architecture.shrink(steps.percept))


def for_learner(rows: Trajectory) -> Trajectory:
    """With the learner's memory alone."""
    if not isinstance(memory := rows.steps.memory, Memories):
        return rows
    return rows._replace(steps=rows.steps._replace(memory=memory.learner))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class DeviceSource:
    """The environments are compiled into the loop."""

    env: Environment
    behavior: Behavior
    replay: ReplaySettings = field(metadata={"static": True})

    def init(self, policy: AgentPolicy, key: PRNGKeyArray) -> Experience:
        acting = self.behavior.policy(policy, jnp.zeros(()))
        keys = jax.random.split(key, self.behavior.settings.environments)
        actors = jax.vmap(partial(Actor.begin, self.env, acting))(keys)
        actors = actors._replace(held=self.behavior.holding(None, jnp.zeros(())))
        _, rows = jax.eval_shape(partial(self._collect, acting), actors, key)
        other = self.behavior.other and self.behavior.other.policy
        explorer = other if isinstance(other, Explorer) else None
        return Experience.empty(actors, rows, policy, self.replay)._replace(explorer=explorer)

    def sample(
        self,
        state: Experience,
        policy: AgentPolicy,
        count: Int[Array, ""],
        progress: Float[Array, ""],
        key: PRNGKeyArray,
    ) -> tuple[Experience, Step, Metrics]:
        (act_key, sample_key), behavior = jax.random.split(key), self.behavior
        if state.explorer and behavior.other:
            behavior = replace(behavior, other=replace(behavior.other, policy=state.explorer))
        actors = state.actors._replace(held=behavior.holding(state.actors.held, progress))
        actors, rows = self._collect(behavior.policy(policy, progress), actors, act_key)
        explorer = state.explorer and state.explorer.after(rows.steps, actors.episode.observation)
        state = state._replace(actors=actors, explorer=explorer)
        state, windows, metrics = state.after(rows, policy, count, self.replay, sample_key)
        if self.env.spec.parts:
            broken = faults(self.env.spec, rows.steps.percept.observation, rows.steps.valid, jnp)
            metrics |= {FAULT + k: jnp.where(x.any(), jnp.nan, 0.0) for k, x in broken.items()}
        return state, windows, metrics

    def _collect(
        self, policy: Policy, actors: Actor, key: PRNGKeyArray
    ) -> tuple[Actor, Trajectory]:
        settings = self.behavior.settings
        keys = jax.random.split(key, (settings.steps_per_update, settings.environments))
        return unroll_together(self.env, policy, actors, keys)
