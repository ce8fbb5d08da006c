"""The source whose environments step in Python, and hand the loop a round of steps at a time."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from dyna_cpm.agent.policy import AgentPolicy
from dyna_cpm.core.settings import ReplaySettings
from dyna_cpm.core.types import Memory, Metrics, Step, Trajectory
from dyna_cpm.envs.normalizers import Moments
from dyna_cpm.envs.pools import HostEnv, PoolSettings
from dyna_cpm.rollout import replay
from dyna_cpm.rollout.host import HostRollout, blank_trajectory
from dyna_cpm.rollout.sources import Behavior, Experience, for_learner
from dyna_cpm.rollout.updates import TrainState

if TYPE_CHECKING:
    from dyna_cpm.rollout.fit import Loop


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Round:
    """To the compiled loop, this is the source."""

    rows: Trajectory
    replay: ReplaySettings = field(metadata={"static": True})

    def init(self, policy: AgentPolicy, key: PRNGKeyArray) -> Experience:
        return Experience.empty((), self.rows, policy, self.replay)

    def sample(
        self,
        state: Experience,
        policy: AgentPolicy,
        count: Int[Array, ""],
        progress: Float[Array, ""],
        key: PRNGKeyArray,
    ) -> tuple[Experience, Step, Metrics]:
        return state.after(self.rows, policy, count, self.replay, key)


@dataclass(frozen=True)
class HostSource:
    env: HostEnv
    behavior: Behavior
    replay: ReplaySettings
    memory: Memory
    """The learner's, blank."""

    @property
    def blank(self) -> Round:
        shape = self.behavior.settings.steps_per_update, self.behavior.settings.environments
        holds = self.behavior.hold > 1
        rows = blank_trajectory(self.env.spec, self.memory, self.env.example, shape, holds)
        return Round(rows, self.replay)


class HostFeed:
    """While the device learns from one round of steps, the host takes the next.

    That round acts with the weights from before the update, so timing changes no result.
    """

    def __init__(self, source: HostSource, loop: "Loop"):
        self._source, self._loop, self._acting = source, loop, source.behavior.settings
        self._actors: list[HostRollout] = []
        self._resources = ExitStack()
        self._learning = self._resources.enter_context(ThreadPoolExecutor(1))

    def begin(self, state: TrainState, done: int) -> TrainState:
        """Environments are not saved, so after `done` updates the replay's episodes are cut."""
        acting, steps = self._acting, np.ravel(state.experience.env_steps).tolist()
        for agent, seed in enumerate(np.ravel(self._loop.seeds).tolist()):
            settings = PoolSettings(acting.environments, (seed, done), True, acting.threads)
            pool = self._source.env.open(replace(settings, steps_before=steps[agent]), agent)
            self._actors.append(HostRollout(self._resources.enter_context(closing(pool))))
        return self.restart(state, done)

    def restart(self, state: TrainState, done: int) -> TrainState:
        """Gives up the episodes in progress."""
        for actors in self._actors:
            actors.has_begun = False
        if not done:
            return state
        buffer = replay.interrupt(state.experience.replay, done * self._acting.steps_per_update)
        experience = state.experience._replace(replay=buffer)
        return self._loop.sharing.place(state._replace(experience=experience))

    def run(self, state: TrainState, start: int, stop: int) -> tuple[TrainState, Metrics]:
        totals: Any = Counter()
        upcoming = self._collect(self._policies(state), start)
        for count in range(start, stop):
            before = self._policies(state)
            update = self._learning.submit(self._loop.run, state, count, count + 1, upcoming)
            if count + 1 < stop:
                upcoming = self._collect(before, count + 1)
            state, sums = update.result()
            totals.update(sums)
        return state, dict(totals)

    def moments(self) -> list[Moments]:
        """For each agent, or for none if the environment has no normalising wrapper."""
        found = [actors.pool.normalizers.moments() for actors in self._actors]
        return found if any(found) else []

    def reward_units(self) -> list[float]:
        return [actors.pool.normalizers.reward_unit() for actors in self._actors]

    def close(self) -> None:
        self._resources.close()

    def _policies(self, state: TrainState) -> list[AgentPolicy]:
        """Copies, which outlive the update that consumes the state."""
        each = self._loop.sharing.unstack(self._loop.learner.policy(state.learner))
        return jax.block_until_ready(each)

    def _collect(self, policies: list[AgentPolicy], count: int) -> Round:
        progress, sharing, rounds = np.float32(count / self._loop.updates), self._loop.sharing, []
        for actors, policy in zip(self._actors, policies, strict=True):
            acting = self._source.behavior.policy(policy, progress)
            actors.held = self._source.behavior.holding(actors.held, progress)
            rows = for_learner(actors.take(acting, self._acting.steps_per_update))
            rounds.append(Round(rows, self._source.replay))
        return jax.device_put(sharing.stack(rounds), sharing.sharding(0))
