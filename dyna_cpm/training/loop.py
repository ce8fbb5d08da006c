"""The one training loop: act, store, sample, learn. It runs on the device for all seeds."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, Int, PRNGKeyArray

from dyna_cpm.backdoors import BACKDOORS
from dyna_cpm.errors import NonFiniteError
from dyna_cpm.experience import replay
from dyna_cpm.experience.acting import Actor, act, new_actor
from dyna_cpm.experience.behaviors import Behavior
from dyna_cpm.interfaces import Environment, Step
from dyna_cpm.learning.learner import Learner, LearnerState
from dyna_cpm.networks.agent import Agent, Architecture
from dyna_cpm.settings import Experiment


class Task(NamedTuple):
    """Where experience comes from."""

    env: Environment
    behavior: Behavior


class TrainState(NamedTuple):
    """All that changes during a run. Outside the compiled loop, arrays lead with a seed axis."""

    learner: LearnerState
    actors: Actor
    replay: Step
    env_steps: Int[Array, "..."]


@dataclass(frozen=True)
class Loop:
    """An experiment's compiled program. Keys derive from the seed and the update's number alone.

    With `task_axis` 0, the task's arrays lead with a seed axis: each seed has a task of its own.
    """

    experiment: Experiment
    task: Task
    task_axis: int | None = None

    @property
    def architecture(self) -> Architecture:
        spec, experiment = self.task.env.spec, self.experiment
        return Architecture(
            spec, experiment.network, BACKDOORS[experiment.backdoor](spec.num_actions)
        )

    def init(self) -> TrainState:
        return self._compiled_init(self.task, self._seeds)

    def state_shapes(self) -> TrainState:
        return jax.eval_shape(self._compiled_init, self.task, self._seeds)

    def run(
        self, state: TrainState, start: int, stop: int
    ) -> tuple[TrainState, dict[str, Float[np.ndarray, "seeds"]]]:
        """Performs updates `start` to `stop`, consuming `state`. Returns the summed metrics."""
        counts = np.array([start, stop, self.experiment.updates], np.int32)
        state, sums, finite_for = self._compiled_chunk(state, self.task, self._seeds, counts)
        self._check(jax.device_get(finite_for), start, stop)
        return state, jax.device_get(sums)

    @property
    def _seeds(self) -> Int[np.ndarray, "seeds"]:
        return self.experiment.seed + np.arange(self.experiment.seeds, dtype=np.int32)

    @cached_property
    def _learner(self) -> Learner:
        e = self.experiment
        return Learner(self.architecture, e.discount, e.simulation, e.loss, e.optimizer)

    @cached_property
    def _compiled_init(self) -> jax.stages.Wrapped:
        return jax.jit(jax.vmap(self._init, (self.task_axis, 0)))

    @cached_property
    def _compiled_chunk(self) -> jax.stages.Wrapped:
        return jax.jit(jax.vmap(self._chunk, (0, self.task_axis, 0, None)), donate_argnums=0)

    def _init(self, task: Task, seed: Int[Array, ""]) -> TrainState:
        acting, settings = self.experiment.acting, self.experiment.replay
        keys = jax.random.split(
            jax.random.fold_in(jax.random.key(seed), 0), acting.environments + 1
        )
        learner = self._learner.init(keys[0])
        actors = jax.vmap(partial(new_actor, task.env, self.architecture, task.behavior))(keys[1:])
        _, (steps, _) = jax.eval_shape(self._collect, task, learner, actors, jnp.zeros(()), keys[0])
        rows = max(settings.capacity // acting.environments, settings.window_length + 1)
        buffer = replay.empty(steps, rows)
        return TrainState(learner, actors, buffer, jnp.zeros((), jnp.int32))

    def _collect(
        self,
        task: Task,
        learner: LearnerState,
        actors: Actor,
        progress: Float[Array, ""],
        key: PRNGKeyArray,
    ) -> tuple[Actor, tuple]:
        acting, agent = self.experiment.acting, Agent(self.architecture, learner.weights)
        one_step = partial(act, task.env, agent, task.behavior, task.behavior.exploration(progress))
        keys = jax.random.split(key, (acting.steps_per_update, acting.environments))
        return jax.lax.scan(jax.vmap(one_step), actors, keys)

    def _update(
        self,
        task: Task,
        key: PRNGKeyArray,
        total: Int[Array, ""],
        count: Int[Array, ""],
        state: TrainState,
    ) -> tuple[TrainState, dict[str, Array]]:
        settings, stride = self.experiment.replay, self.experiment.acting.steps_per_update
        act_key, sample_key, learn_key = jax.random.split(jax.random.fold_in(key, count + 1), 3)
        progress = count / total
        actors, (steps, finish) = self._collect(
            task, state.learner, state.actors, progress, act_key
        )
        buffer = replay.write(state.replay, count * stride, steps)
        windows = replay.sample(
            buffer, (count + 1) * stride, settings.windows, settings.window_length, sample_key
        )
        learner, terms = self._learner.update(state.learner, windows, count, progress, learn_key)
        metrics = {f"loss/{name}": term for name, term in terms.items()}
        metrics |= {"episodes": finish.episodes.sum(), "score": finish.score.sum()}
        metrics["reward"] = steps.reward.sum()
        return TrainState(learner, actors, buffer, state.env_steps + steps.acted.sum()), metrics

    def _chunk(
        self, state: TrainState, task: Task, seed: Int[Array, ""], counts: Int[Array, "3"]
    ) -> tuple[TrainState, dict[str, Array], dict[str, Array]]:
        start, stop, total = counts
        # Wrapped in jit so that finding its output's shape and running it share one trace.
        update = jax.jit(partial(self._update, task, jax.random.key(seed), total))

        _, shapes = jax.eval_shape(update, start, state)
        zeros, unravel = ravel_pytree({name: np.float32(0) for name in shapes})

        def body(count: Array, carry: tuple) -> tuple:
            state, sums, finite_for = carry
            state, metrics = update(count, state)
            sums += ravel_pytree(metrics)[0]
            return state, sums, finite_for + jnp.isfinite(sums)

        state, sums, finite_for = jax.lax.fori_loop(start, stop, body, (state, zeros, zeros))
        finite = jnp.isfinite(ravel_pytree(state.learner.weights)[0]).all()
        return state, unravel(sums), unravel(finite_for) | {"weights": stop - start - ~finite}

    def _check(
        self, finite_for: dict[str, Float[np.ndarray, "seeds"]], start: int, stop: int
    ) -> None:
        """Names the first metric that did not stay finite for the whole chunk, or its cause."""
        update = start + min(int(counts.min()) for counts in finite_for.values())
        if update == stop:
            return
        names = [name for name, counts in finite_for.items() if start + counts.min() == update]
        terms = [name.removeprefix("loss/") for name in names if name.startswith("loss/")]
        if "reward" in names:
            what = "The environment gave a non-finite reward"
        elif terms:
            what = f"The loss is not finite (terms: {', '.join(terms)})"
        else:
            what = "The weights are not finite"
        per_update = self.experiment.acting.environments * self.experiment.acting.steps_per_update
        seed = self.experiment.seed + int(finite_for[names[0]].argmin())
        raise NonFiniteError(
            f"{what} at update {update + 1}, steps {update * per_update + 1} to "
            f"{(update + 1) * per_update}, seed {seed}."
        )
