"""The one training loop: draw a batch, then learn. It runs on the devices for all seeds."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, Int, PRNGKeyArray

from dyna_cpm.agent.learning.learner import Learner, LearnerState
from dyna_cpm.agent.networks.agent import Agent, Architecture
from dyna_cpm.agent.policy import AgentPolicy
from dyna_cpm.backdoors import make_backdoor
from dyna_cpm.core.errors import EnvError, NonFiniteError
from dyna_cpm.core.runtime import quick_compiler_options
from dyna_cpm.core.settings import Experiment
from dyna_cpm.core.spec import EnvSpec
from dyna_cpm.rollout.processes import to_host
from dyna_cpm.rollout.sharing import Sharing
from dyna_cpm.rollout.sources import FAULT, Metrics, Source

Sums = dict[str, Float[np.ndarray, "seeds"]]


class TrainState(NamedTuple):
    """All that changes during a run. Outside the compiled loop, arrays lead with a seed axis."""

    learner: LearnerState
    experience: Any
    """The source's state."""


def architecture_for(spec: EnvSpec, experiment: Experiment) -> Architecture:
    backdoor = make_backdoor(experiment.backdoor, spec, experiment.network)
    return Architecture(spec, experiment.network, backdoor, experiment.frames)


class Loop:
    """An experiment's compiled program. Keys derive from the seed and the update's number alone.

    The seed axis holds every seed of each setting in a sweep. With `source_axis` 0, the source's
    arrays lead with it too.
    """

    def __init__(
        self,
        experiment: Experiment,
        source: Source,
        source_axis: int | None = None,
        devices: int | None = None,
    ):
        self.experiment, self.architecture = experiment, architecture_for(source.spec, experiment)
        self.sharing, self._source_axis = Sharing.plan(experiment, devices), source_axis
        self.source = self.sharing.place(source, source_axis)
        index = np.arange(experiment.agents, dtype=np.int32)
        self.seeds = experiment.seed + index % experiment.seeds
        learners = [Learner.of(self.architecture, variant) for _, variant in experiment.variants]
        learner = jax.tree.map(
            lambda *x: np.array(x, np.float32).repeat(experiment.seeds), *learners
        )
        self._agents = self.sharing.place(_Agents(learner, self.seeds, index))
        self._init, self._chunk = _programs(quick=not source.spec.is_grid)
        self._init_arguments = self.sharing, source_axis, self._agents, self.source

    def init(self) -> TrainState:
        return self._init(*self._init_arguments)

    def state_shapes(self) -> TrainState:
        shapes, sharding = self._init.eval_shape(*self._init_arguments), self.sharing.sharding(0)
        return jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), shapes
        )

    def compile(self) -> int:
        """Compiles both programs at once. Returns the bytes that an update needs on a device."""
        with ThreadPoolExecutor(1) as other:
            other.submit(self._init.lower(*self._init_arguments).compile)
            chunk = self.trace().lower().compile()
        return getattr(chunk.memory_analysis(), "temp_size_in_bytes", 0)

    def trace(self) -> jax.stages.Traced:
        return self._chunk.trace(*self._arguments(self.source, self.state_shapes(), 0, 1))

    def run(self, state: TrainState, start: int, stop: int) -> tuple[TrainState, Sums]:
        """Performs updates `start` to `stop`, consuming `state`. Returns the summed metrics."""
        return self._run_on(self.source, state, start, stop)

    def agents(self, state: TrainState) -> AgentPolicy:
        """A copy, which outlives the next run."""
        return AgentPolicy(self.architecture, state.learner.weights).select(slice(None))

    def close(self) -> None:
        """Releases the environments, where they are on the host."""

    def _arguments(self, source: Source, state: TrainState, start: int, stop: int) -> tuple:
        counts = np.array([start, stop, self.experiment.updates], np.int32)
        return self.sharing, self._source_axis, state, self._agents, source, counts

    def _run_on(
        self, source: Source, state: TrainState, start: int, stop: int
    ) -> tuple[TrainState, Sums]:
        state, report = self._chunk(*self._arguments(source, state, start, stop))
        names, (sums, finite_for) = report.names, to_host(report.values).transpose(1, 2, 0)
        if finite_for.min() < stop - start:
            raise self._failure(dict(zip(names, start + finite_for, strict=True)))
        return state, dict(zip(names[:-1], sums, strict=False))

    def _failure(self, finite_until: Sums) -> Exception:
        """Names the first metric that did not stay finite, or its cause."""
        update = min(int(updates.min()) for updates in finite_until.values())
        names = [name for name, updates in finite_until.items() if updates.min() == update]
        terms = [name.removeprefix("loss/") for name in names if name.startswith("loss/")]
        faults = [name for name in names if name.startswith(FAULT)]
        per_update = self.experiment.acting.steps_per_round
        steps = f", steps {update * per_update + 1} to {(update + 1) * per_update}"
        agent = self.experiment.agent_names[finite_until[(faults or names)[0]].argmin()]
        place = f"at update {update + 1}{steps if 'reward' in finite_until else ''}, {agent}."
        gave = f"The environment {self.experiment.env} gave"
        if faults:
            return EnvError(f"{gave} {faults[0].removeprefix(FAULT)}, {place}")
        if "reward" in names:
            return NonFiniteError(f"{gave} a non-finite reward {place}")
        if terms:
            return NonFiniteError(f"The loss is not finite (terms: {', '.join(terms)}) {place}")
        return NonFiniteError(f"The weights are not finite {place}")


class _Agents(NamedTuple):
    learner: Learner
    seed: Any
    place: Any


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Report:
    """In one array, which takes one transfer: each metric's sum, and for how long it was finite."""

    values: Float[Array, "*seeds 2 metrics"]
    names: tuple[str, ...] = field(metadata={"static": True})


@cache
def _programs(quick: bool) -> tuple[Any, Any]:
    """`_init` and `_chunk`, compiled quickly or for speed."""
    options = quick_compiler_options() if quick else {}
    jit = partial(jax.jit, static_argnums=(0, 1), compiler_options=options)
    return jit(_init), jit(_chunk, donate_argnums=2)


def _init(sharing: Sharing, source_axis: int | None, agents: _Agents, source: Source) -> TrainState:
    def one_seed(agent: _Agents, source: Source) -> TrainState:
        keys = jax.random.split(jax.random.fold_in(jax.random.key(agent.seed), 0))
        state = agent.learner.init(keys[0])
        networks = Agent(agent.learner.architecture, state.weights)
        return TrainState(state, source.init(networks, agent.place, keys[1]))

    return sharing.over_seeds(one_seed, (0, source_axis))(agents, source)


def _chunk(
    sharing: Sharing,
    source_axis: int | None,
    state: TrainState,
    agents: _Agents,
    source: Source,
    counts: Int[Array, "3"],
) -> tuple[TrainState, _Report]:
    def one_seed(state: TrainState, agent: _Agents, source: Source, counts: Array) -> tuple:
        (start, stop, total), key = counts, jax.random.key(agent.seed)
        # Wrapped in jit so that finding its output's shape and running it share one trace.
        update = jax.jit(partial(_update, sharing, agent.learner, source, key, total))
        names = tuple(jax.eval_shape(update, start, state)[1])

        def body(count: Array, carry: tuple) -> tuple:
            state, sums, finite_for = carry
            state, metrics = update(count, state)
            sums += jnp.array([metrics[name] for name in names], jnp.float32)
            return state, sums, finite_for + jnp.isfinite(sums)

        zeros = jnp.zeros(len(names))
        state, sums, finite_for = jax.lax.fori_loop(start, stop, body, (state, zeros, zeros))
        finite = jnp.isfinite(ravel_pytree(state.learner.weights)[0]).all()
        values = jnp.append(sums, 0), jnp.append(finite_for, stop - start - ~finite)
        return state, _Report(jnp.stack(values), (*names, "weights"))

    return sharing.over_seeds(one_seed, (0, 0, source_axis, None))(state, agents, source, counts)


def _update(
    sharing: Sharing,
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
    windows = sharing.split_batch(windows)
    learned, terms = learner.update(state.learner, windows, count, progress, learn_key)
    return TrainState(learned, experience), metrics | {f"loss/{k}": v for k, v in terms.items()}
