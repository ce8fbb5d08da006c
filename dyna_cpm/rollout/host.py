"""A policy at play in environments that step in Python. Its rows are those of `device.unroll`."""

import numpy as np

from dyna_cpm.core import trees
from dyna_cpm.core.protocols import Policy
from dyna_cpm.core.spec import EnvSpec, Shape
from dyna_cpm.core.types import Decision, Memory, Percept, Step, Trajectory
from dyna_cpm.envs.pools import Pool
from dyna_cpm.rollout.backlog import Backlog
from dyna_cpm.rollout.deciding import HeldDraw, decide
from dyna_cpm.rollout.policies import on_host


class HostRollout:
    """One actor for each environment of a pool."""

    def __init__(self, pool: Pool):
        self.pool, self._rng = pool, np.random.default_rng([*pool.settings.seeds, 1])
        self.has_begun = False
        self.held: HeldDraw | None = None

    def begin(self, policy: Policy) -> None:
        """Starts a new episode in every environment."""
        size, self.has_begun = self.pool.settings.size, True
        self._memory, self._backlog = trees.repeat(policy.init(), size), Backlog(size)
        first, no_action = np.ones(size, bool), np.zeros(size, np.int32)
        self._scores, no_reward = np.zeros((2, size), np.float32)
        self.percept = Percept._make((self.pool.reset(), first, no_action, no_reward))

    def take(self, policy: Policy, rows: int) -> Trajectory:
        """The next rows of each actor: [rows, actors, ...]."""
        if not self.has_begun:
            self.begin(policy)
        policy = on_host(policy)
        while self._backlog.counts.min() < rows:
            self._step(policy)
        return self._backlog.pop(rows)

    def _step(self, policy: Policy) -> None:
        if self.held is not None:
            draws = self._rng.random((2, self.pool.settings.size), np.float32)
            self.held = self.held.renewed(np.asarray(self.percept.first), draws)
        row, memory = self._idle_row(policy, self._memory, self.percept)
        action = np.asarray(row.steps.decision.action)
        final, observation, reward, terminated, truncated, moved = self.pool.step(action)
        self._scores += reward * moved
        step = row.steps._replace(reward=reward, terminated=terminated, valid=moved)
        # A pool that does not restart has a row for every step, so that nobody is waited for.
        is_kept = moved | (not self.pool.settings.restarts)
        self._push(row._replace(steps=step), terminated | (truncated & ~moved), is_kept)

        never, over = np.zeros_like(moved), terminated | truncated
        if (truncated := truncated & moved).any():
            at_cut = Percept._make((final, never, action, reward))
            cut_row, _ = self._idle_row(policy, memory, at_cut)
            self._push(cut_row, truncated, truncated)
        # Between two episodes an actor catches up with the others, so that no queue grows long.
        while (behind := over & (self._backlog.counts < self._backlog.counts.max())).any():
            self._push(row, never, behind)
        self.percept = Percept._make((observation, over | ~moved, action, reward))
        self._memory, self._scores[over] = memory, 0.0

    def _idle_row(
        self, policy: Policy, memory: Memory, percept: Percept
    ) -> tuple[Trajectory, Memory]:
        """A decision, on which nothing has followed."""
        output, following = policy.step(memory, percept)
        size = len(percept.first)
        draws = self._rng.random(size, np.float32)
        decision = decide(self.pool.spec, output, percept, draws, self.held)
        never, zeros = np.zeros(size, bool), np.zeros(size, np.float32)
        step = Step._make((percept, memory, decision, zeros, never, never, None))
        return Trajectory._make((step, zeros + output.value, never, zeros)), following

    def _push(self, row: Trajectory, last: np.ndarray, which: np.ndarray) -> None:
        self._backlog.push(row._replace(last=last, score=self._scores * last), which)


def blank_trajectory(
    spec: EnvSpec, memory: Memory, observation: object, shape: Shape, holds: bool
) -> Trajectory:
    """Zeros in the form that `HostRollout.take` gives."""
    flag, index, number = (np.zeros((), kind) for kind in (bool, np.int32, np.float32))
    intent = np.zeros(spec.num_actions, np.float32)
    intended = index if holds else None
    decision = Decision._make((index, intent, number, spec.allowed(observation), intended))
    percept = Percept._make((observation, flag, index, number))
    step = Step._make((percept, memory, decision, number, flag, flag, None))
    return trees.zeros(Trajectory._make((step, number, flag, number)), *shape)
