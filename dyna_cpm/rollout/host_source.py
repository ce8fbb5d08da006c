"""The source whose environments step in Python, and hand the loop a round of steps at a time."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace

import jax
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from dyna_cpm.agent.policy import AgentPolicy
from dyna_cpm.core.settings import ReplaySettings
from dyna_cpm.core.types import Memory, Metrics, Step, Trajectory
from dyna_cpm.envs.normalizers import Moments
from dyna_cpm.envs.pools import HostEnv, PoolSettings
from dyna_cpm.rollout.host import HostRollout, blank_trajectory
from dyna_cpm.rollout.sources import Behavior, Experience, for_learner


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Round:
    """To the compiled loop, this is the source."""

    rows: Trajectory
    replay: ReplaySettings = field(metadata={"static": True})

    def init(self, policy: AgentPolicy, key: PRNGKeyArray) -> Experience:
        return Experience.empty((), self.rows, self.replay)

    def sample(
        self,
        state: Experience,
        policy: AgentPolicy,
        count: Int[Array, ""],
        progress: Float[Array, ""],
        key: PRNGKeyArray,
    ) -> tuple[Experience, Step, Metrics]:
        return state.after(self.rows, count, self.replay, key)


@dataclass(frozen=True)
class HostSource:
    env: HostEnv
    behavior: Behavior
    replay: ReplaySettings
    memory: Memory
    """The learner's, blank."""
    actors: list[HostRollout] = field(default_factory=list)
    """One for each agent, once it has begun."""

    @property
    def blank(self) -> Round:
        shape = self.behavior.settings.steps_per_update, self.behavior.settings.environments
        return Round(
            blank_trajectory(self.env.spec, self.memory, self.env.example, shape), self.replay
        )

    @contextmanager
    def playing(self, seeds: list[int], done: int, env_steps: list[int]) -> Iterator[None]:
        """Their state is not saved, so after `done` updates the environments begin anew."""
        acting = self.behavior.settings
        with ExitStack() as stack:
            self.actors.clear()
            for agent, (seed, steps) in enumerate(zip(seeds, env_steps, strict=True)):
                settings = PoolSettings(acting.environments, (seed, done), True, acting.threads)
                pool = self.env.open(replace(settings, steps_before=steps), agent)
                self.actors.append(HostRollout(stack.enter_context(closing(pool))))
            yield

    def moments(self) -> list[Moments]:
        """For each agent, or for none if the environment has no normalising wrapper."""
        found = [actors.pool.normalizers.moments() for actors in self.actors]
        return found if any(found) else list(self.env.moments)

    def collect(self, learners: list[AgentPolicy], progress: float) -> list[Round]:
        rounds = []
        for actors, learner in zip(self.actors, learners, strict=True):
            policy = self.behavior.policy(learner, np.float32(progress))
            rows = actors.take(policy, self.behavior.settings.steps_per_update)
            rounds.append(Round(for_learner(rows), self.replay))
        return rounds
