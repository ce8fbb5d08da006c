"""The one training loop: draw a batch, then learn. It runs on the device for all seeds."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, Int, PRNGKeyArray

from dyna_cpm.backdoors import BACKDOORS
from dyna_cpm.errors import NonFiniteError
from dyna_cpm.experience.sources import Metrics, Source
from dyna_cpm.learning.learner import Learner, LearnerState
from dyna_cpm.networks.agent import Agent, Architecture
from dyna_cpm.settings import Experiment

SEEDS = "seeds"


class TrainState(NamedTuple):
    """All that changes during a run. Outside the compiled loop, arrays lead with a seed axis."""

    learner: LearnerState
    experience: Any
    """The source's state."""


@dataclass(frozen=True)
class Loop:
    """An experiment's compiled program. Keys derive from the seed and the update's number alone.

    With `source_axis` 0, the source's arrays lead with a seed axis: each seed has its own.
    """

    experiment: Experiment
    source: Source
    source_axis: int | None = None

    @property
    def architecture(self) -> Architecture:
        spec, experiment = self.source.spec, self.experiment
        return Architecture(
            spec, experiment.network, BACKDOORS[experiment.backdoor](spec.num_actions)
        )

    def init(self) -> TrainState:
        return self._compiled_init(self.source, self._seeds)

    def state_shapes(self) -> TrainState:
        return jax.eval_shape(self._compiled_init, self.source, self._seeds)

    def run(
        self, state: TrainState, start: int, stop: int
    ) -> tuple[TrainState, dict[str, Float[np.ndarray, "seeds"]]]:
        """Performs updates `start` to `stop`, consuming `state`. Returns the summed metrics."""
        counts = np.array([start, stop, self.experiment.updates], np.int32)
        state, sums, finite_for = self._compiled_chunk(state, self.source, self._seeds, counts)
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
        return jax.jit(jax.vmap(self._init, (self.source_axis, 0), axis_name=SEEDS))

    @cached_property
    def _compiled_chunk(self) -> jax.stages.Wrapped:
        return jax.jit(jax.vmap(self._chunk, (0, self.source_axis, 0, None)), donate_argnums=0)

    def _init(self, source: Source, seed: Int[Array, ""]) -> TrainState:
        keys = jax.random.split(jax.random.fold_in(jax.random.key(seed), 0))
        learner = self._learner.init(keys[0])
        agent = Agent(self.architecture, learner.weights)
        return TrainState(learner, source.init(agent, jax.lax.axis_index(SEEDS), keys[1]))

    def _update(
        self,
        source: Source,
        key: PRNGKeyArray,
        total: Int[Array, ""],
        count: Int[Array, ""],
        state: TrainState,
    ) -> tuple[TrainState, Metrics]:
        draw_key, learn_key = jax.random.split(jax.random.fold_in(key, count + 1))
        agent, progress = Agent(self.architecture, state.learner.weights), count / total
        experience, windows, metrics = source.draw(
            state.experience, agent, count, progress, draw_key
        )
        learner, terms = self._learner.update(state.learner, windows, count, progress, learn_key)
        return TrainState(learner, experience), metrics | {f"loss/{k}": v for k, v in terms.items()}

    def _chunk(
        self, state: TrainState, source: Source, seed: Int[Array, ""], counts: Int[Array, "3"]
    ) -> tuple[TrainState, dict[str, Array], dict[str, Array]]:
        start, stop, total = counts
        # Wrapped in jit so that finding its output's shape and running it share one trace.
        update = jax.jit(partial(self._update, source, jax.random.key(seed), total))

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
        per_update = self.experiment.acting.steps_per_round
        steps = f", steps {update * per_update + 1} to {(update + 1) * per_update}"
        seed = self.experiment.seed + int(finite_for[names[0]].argmin())
        raise NonFiniteError(
            f"{what} at update {update + 1}{steps if 'reward' in finite_for else ''}, seed {seed}."
        )
