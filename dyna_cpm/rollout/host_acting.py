"""Actors whose environments run on the host. Their rows are those of `acting.act`."""

from functools import partial

import jax
import numpy as np
from jaxtyping import Array

from dyna_cpm.agent.networks.agent import Agent, Architecture, Weights
from dyna_cpm.agent.policy import batch_of
from dyna_cpm.core.spec import EnvSpec, Shape
from dyna_cpm.core.types import Decision, Memory, Percept, Step
from dyna_cpm.envs.packing import pack
from dyna_cpm.envs.pools import Pool
from dyna_cpm.rollout.acting import Finish, decide
from dyna_cpm.rollout.backlog import Backlog
from dyna_cpm.rollout.behaviors import Behavior


class HostActors:
    """`architecture` is the learner's, if there is one."""

    def __init__(self, pool: Pool, architecture: Architecture | None, behavior: Behavior):
        self.pool, size = pool, pool.settings.size
        self._decide = partial(_decide, pool.spec, architecture, behavior)
        self._rng, self._backlog = np.random.default_rng([*pool.settings.seeds, 1]), Backlog(size)
        blank = architecture.blank_memory() if architecture else (), behavior.blank_memory()
        self._memories = batch_of(blank, size)
        self._percept = Percept._make((pool.reset(), np.ones(size, bool), np.zeros(size, np.int32)))
        self._scores = np.zeros(size, np.float32)

    def take(self, rows: int, weights: Weights | None, progress: float) -> tuple[Step, Finish]:
        """The next `rows` rows of each actor: [rows, actors, ...]."""
        while self._backlog.counts.min() < rows:
            self._act(weights, np.float32(progress))
        return self._backlog.pop(rows)

    def _act(self, weights: Weights | None, progress: np.float32) -> None:
        def decision_at(percept: Percept, memories: tuple) -> tuple[Decision, tuple]:
            draws = self._rng.random(len(percept.first), np.float32)
            return jax.tree.map(
                np.asarray, self._decide(weights, progress, memories, percept, draws)
            )

        decision, memories = decision_at(self._percept, self._memories)
        last, observation, reward, terminated, truncated, moved = self.pool.step(
            np.asarray(decision.action)
        )
        self._scores += reward * moved
        row = Step._make(
            (self._percept, self._memories[0], decision, reward, terminated, moved, None)
        )
        self._backlog.push((row, self._finish(terminated)), moved)

        never, over = np.zeros_like(moved), terminated | truncated
        idle = row._replace(reward=np.zeros_like(reward), terminated=never, valid=never)
        if truncated.any():
            percept = Percept._make((last, never, decision.action))
            at_cut = decision_at(percept, memories)[0]
            cut_row = idle._replace(percept=percept, memory=memories[0], decision=at_cut)
            self._backlog.push((cut_row, self._finish(truncated)), truncated)
        # Between two episodes an actor catches up with the others, so that no queue grows long.
        while (behind := over & (self._backlog.counts < self._backlog.counts.max())).any():
            self._backlog.push((idle, self._finish(never)), behind)
        self._percept = Percept._make((observation, over | ~moved, decision.action))
        self._memories, self._scores[over] = memories, 0.0

    def _finish(self, over: np.ndarray) -> Finish:
        return Finish._make((over.astype(np.int32), self._scores * over))


def blank_rows(architecture: Architecture, leading: Shape) -> tuple[Step, Finish]:
    """Zeros in the form that `HostActors.take` gives."""
    spec = architecture.spec
    flag, index, number = (np.zeros((), kind) for kind in (bool, np.int32, np.float32))
    observation = pack(spec, [np.zeros(part.shape, part.dtype) for part in spec.parts])
    intent = np.zeros(spec.num_actions, np.float32)
    decision = Decision._make((index, intent, number, spec.allowed(observation)))
    percept, memory = Percept._make((observation, flag, index)), architecture.blank_memory()
    rows = Step._make((percept, memory, decision, number, flag, flag, None))
    return jax.tree.map(
        lambda x: np.zeros((*leading, *x.shape), x.dtype), (rows, Finish._make((index, number)))
    )


@partial(jax.jit, static_argnums=(0, 1))
def _decide(
    spec: EnvSpec,
    architecture: Architecture | None,
    behavior: Behavior,
    weights: Weights | None,
    progress: Array,
    memories: tuple[Memory, Memory],
    percepts: Percept,
    draws: Array,
) -> tuple[Decision, tuple[Memory, Memory]]:
    agent = Agent(architecture, weights) if architecture and weights else None
    one = partial(decide, spec, agent, behavior, behavior.exploration(progress))
    return jax.vmap(one)(memories, percepts, draws)
