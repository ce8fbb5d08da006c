"""Feeds the compiled loop from environments that step on the host."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from typing import Any

import jax
import numpy as np

from dyna_cpm.agent.networks.agent import Weights
from dyna_cpm.core.settings import Experiment
from dyna_cpm.envs.pools import HostEnv, PoolSettings
from dyna_cpm.rollout import replay
from dyna_cpm.rollout.behaviors import Behavior
from dyna_cpm.rollout.fed import Fed
from dyna_cpm.rollout.host_acting import HostActors, blank_rows
from dyna_cpm.rollout.loop import Loop, Sums, TrainState, architecture_for


class HostLoop(Loop):
    """While the device learns from one round of steps, the host takes the next.

    That round acts with the weights from before the update, so timing changes no result.
    """

    def __init__(self, experiment: Experiment, env: HostEnv, behavior: Behavior):
        leading = (
            experiment.agents,
            experiment.acting.steps_per_update,
            experiment.acting.environments,
        )
        rows = blank_rows(architecture_for(env.spec, experiment), leading)
        super().__init__(
            experiment, Fed(*rows, env.spec, experiment.replay), source_axis=0, devices=1
        )
        self._env, self._behavior = env, behavior
        self._actors: list[HostActors] = []
        self._resources = ExitStack()
        self._learning = self._resources.enter_context(ThreadPoolExecutor(1))

    def run(self, state: TrainState, start: int, stop: int) -> tuple[TrainState, Sums]:
        if not self._actors:
            state = self._begin(state, start)
        totals: Any = Counter()
        source = self._collect(_each_seed(state.learner.weights), start)
        for count in range(start, stop):
            weights = jax.block_until_ready(_each_seed(state.learner.weights))
            update = self._learning.submit(self._run_on, source, state, count, count + 1)
            if count + 1 < stop:
                source = self._collect(weights, count + 1)
            state, sums = update.result()
            totals.update(sums)
        return state, dict(totals)

    def close(self) -> None:
        self._resources.close()

    def _begin(self, state: TrainState, start: int) -> TrainState:
        """A host environment's state is not saved, so a resumed run begins new episodes."""
        acting, experience = self.experiment.acting, state.experience
        for seed, steps in zip(self.seeds.tolist(), experience.env_steps.tolist(), strict=True):
            settings = PoolSettings(
                acting.environments, (seed, start), True, acting.threads, steps_before=steps
            )
            pool = self._resources.enter_context(closing(self._env.open(settings)))
            self._actors.append(HostActors(pool, self.architecture, self._behavior))
        if not start:
            return state
        interrupt = jax.vmap(replay.interrupt, (0, None))
        buffer = interrupt(experience.replay, start * acting.steps_per_update)
        return self.sharing.place(state._replace(experience=experience._replace(replay=buffer)))

    def _collect(self, weights: list[Weights], count: int) -> Fed:
        rows, progress = self.experiment.acting.steps_per_update, count / self.experiment.updates
        taken = [a.take(rows, w, progress) for a, w in zip(self._actors, weights, strict=True)]
        steps, finish = jax.tree.map(lambda *x: np.stack(x), *taken)
        source = Fed(steps, finish, self._env.spec, self.experiment.replay)
        return jax.device_put(source, self.sharing.sharding(0))


@jax.jit
def _each_seed(weights: Weights) -> list[Weights]:
    """Copies, which outlive the update that consumes the state."""
    return [weights.select(seed) for seed in range(len(weights.units.value_mean))]
