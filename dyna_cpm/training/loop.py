"""The one training loop: draw a batch, then learn. It runs on the device for all seeds."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, Int, PRNGKeyArray

from dyna_cpm.backdoors import make_backdoor
from dyna_cpm.errors import EnvError, NonFiniteError
from dyna_cpm.experience.sources import FAULT, Metrics, Source
from dyna_cpm.learning.learner import Learner, LearnerState
from dyna_cpm.networks.agent import Agent, Architecture
from dyna_cpm.settings import Experiment
from dyna_cpm.spec import EnvSpec


class TrainState(NamedTuple):
    """All that changes during a run. Outside the compiled loop, arrays lead with a seed axis."""

    learner: LearnerState
    experience: Any
    """The source's state."""


def architecture_for(spec: EnvSpec, experiment: Experiment) -> Architecture:
    return Architecture(spec, experiment.network, make_backdoor(experiment.backdoor, spec))


class Loop:
    """An experiment's compiled program. Keys derive from the seed and the update's number alone.

    With `source_axis` 0, the source's arrays lead with a seed axis: each seed has its own.
    """

    def __init__(self, experiment: Experiment, source: Source, source_axis: int | None = None):
        self.experiment, self.source, self.source_axis = experiment, source, source_axis
        self.architecture = architecture_for(source.spec, experiment)
        self.seeds = experiment.seed + np.arange(experiment.seeds, dtype=np.int32)
        learner = Learner.of(self.architecture, experiment)
        for_each_seed = partial(np.full, experiment.seeds, dtype=np.float32)
        self._learner = jax.device_put(jax.tree.map(for_each_seed, learner))

    def init(self) -> TrainState:
        return compiled_init(self._learner, self.source_axis, self.source, self.seeds)

    def state_shapes(self) -> TrainState:
        return jax.eval_shape(self.init)

    def run(
        self, state: TrainState, start: int, stop: int
    ) -> tuple[TrainState, dict[str, Float[np.ndarray, "seeds"]]]:
        """Performs updates `start` to `stop`, consuming `state`. Returns the summed metrics."""
        return self._run_on(self.source, state, start, stop)

    def close(self) -> None:
        """Releases the environments, where they are on the host."""

    def arguments(self, source: Source, state: TrainState, start: int, stop: int) -> tuple:
        """What `compiled_chunk` takes."""
        counts = np.array([start, stop, self.experiment.updates], np.int32)
        return self._learner, self.source_axis, state, source, self.seeds, counts

    def _run_on(
        self, source: Source, state: TrainState, start: int, stop: int
    ) -> tuple[TrainState, dict[str, Float[np.ndarray, "seeds"]]]:
        state, *metrics = compiled_chunk(*self.arguments(source, state, start, stop))
        sums, finite_for = jax.tree.map(np.asarray, metrics)
        self._check(finite_for, start, stop)
        return state, sums

    def _check(
        self, finite_for: dict[str, Float[np.ndarray, "seeds"]], start: int, stop: int
    ) -> None:
        """Names the first metric that did not stay finite for the whole chunk, or its cause."""
        update = start + min(int(counts.min()) for counts in finite_for.values())
        if update == stop:
            return
        names = [name for name, counts in finite_for.items() if start + counts.min() == update]
        terms = [name.removeprefix("loss/") for name in names if name.startswith("loss/")]
        faults = [name for name in names if name.startswith(FAULT)]
        per_update = self.experiment.acting.steps_per_round
        steps = f", steps {update * per_update + 1} to {(update + 1) * per_update}"
        seed = self.experiment.seed + int(finite_for[(faults or names)[0]].argmin())
        place = f"at update {update + 1}{steps if 'reward' in finite_for else ''}, seed {seed}."
        gave = f"The environment {self.experiment.env} gave"
        if faults:
            raise EnvError(f"{gave} {faults[0].removeprefix(FAULT)}, {place}")
        if "reward" in names:
            raise NonFiniteError(f"{gave} a non-finite reward {place}")
        if terms:
            raise NonFiniteError(f"The loss is not finite (terms: {', '.join(terms)}) {place}")
        raise NonFiniteError(f"The weights are not finite {place}")


@partial(jax.jit, static_argnums=1)
def compiled_init(
    learner: Learner, source_axis: int | None, source: Source, seeds: Int[Array, "seeds"]
) -> TrainState:
    def one_seed(learner: Learner, source: Source, seed: Array, index: Array) -> TrainState:
        keys = jax.random.split(jax.random.fold_in(jax.random.key(seed), 0))
        state = learner.init(keys[0])
        return TrainState(
            state, source.init(Agent(learner.architecture, state.weights), index, keys[1])
        )

    return jax.vmap(one_seed, (0, source_axis, 0, 0))(
        learner, source, seeds, jnp.arange(len(seeds))
    )


@partial(jax.jit, static_argnums=1, donate_argnums=2)
def compiled_chunk(
    learner: Learner,
    source_axis: int | None,
    state: TrainState,
    source: Source,
    seeds: Int[Array, "seeds"],
    counts: Int[Array, "3"],
) -> tuple[TrainState, Metrics, Metrics]:
    """The new state, the metrics' sums, and for how many updates each sum stayed finite."""
    start, stop, total = counts

    def one_seed(learner: Learner, state: TrainState, source: Source, seed: Array) -> tuple:
        # Wrapped in jit so that finding its output's shape and running it share one trace.
        update = jax.jit(partial(_update, learner, source, jax.random.key(seed), total))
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

    return jax.vmap(one_seed, (0, 0, source_axis, 0))(learner, state, source, seeds)


def _update(
    learner: Learner,
    source: Source,
    key: PRNGKeyArray,
    total: Int[Array, ""],
    count: Int[Array, ""],
    state: TrainState,
) -> tuple[TrainState, Metrics]:
    draw_key, learn_key = jax.random.split(jax.random.fold_in(key, count + 1))
    agent, progress = Agent(learner.architecture, state.learner.weights), count / total
    experience, windows, metrics = source.draw(state.experience, agent, count, progress, draw_key)
    learned, terms = learner.update(state.learner, windows, count, progress, learn_key)
    return TrainState(learned, experience), metrics | {f"loss/{k}": v for k, v in terms.items()}
