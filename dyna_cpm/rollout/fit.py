"""The one training loop: draw a batch, then learn from it."""

import math
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from dyna_cpm.agent.policy import AgentPolicy
from dyna_cpm.core import trees
from dyna_cpm.core.errors import EnvError, NonFiniteError, UserError
from dyna_cpm.core.protocols import Learner, Source
from dyna_cpm.core.types import Metrics
from dyna_cpm.rollout.host_source import HostFeed, HostSource
from dyna_cpm.rollout.processes import to_host
from dyna_cpm.rollout.sharing import OneAgent, Sharing
from dyna_cpm.rollout.sources import FAULT
from dyna_cpm.rollout.updates import TrainState, programs

CHUNKS, MAX_CHUNK = 50, 200


def fit(
    learner: Learner,
    source: Source | HostSource,
    updates: int,
    seed: Any = 0,
    state: TrainState | None = None,
    chunk: int | None = None,
) -> Iterator[tuple[TrainState, Metrics]]:
    """Trains one agent, and yields its state and metrics after each `chunk` of updates.

    Schedules run over `updates`. A `state` from an earlier call is taken up where it stopped.
    Under `jit` or `vmap` there is one chunk by default.
    """
    return Loop(learner, source, updates, seed).fit(state, chunk)


class Names(NamedTuple):
    """For messages."""

    env: str = ""
    agents: tuple[str, ...] = ("the only agent",)


class Loop:
    """The compiled program. With `Sharing`, the learner, seed and state lead with agents."""

    def __init__(
        self,
        learner: Learner,
        source: Source | HostSource,
        updates: int,
        seed: Any,
        sharing: Sharing | OneAgent = OneAgent(),  # noqa: B008
        names: Names = Names(),  # noqa: B008
    ):
        self.source, self.updates, self.sharing, self._names = source, updates, sharing, names
        self.learner, self.seeds = learner, seed
        self.host: HostFeed | None = None
        if isinstance(source, HostSource):
            source = sharing.stack([source.blank] * np.size(seed))
        self._agents = sharing.place((learner, seed))
        self._on_device = sharing.place(source, sharing.source_axis)
        self._init, self._chunk = programs(sharing.compiler_options)

    def init(self) -> TrainState:
        with jax.enable_x64(False):
            return self._init(self.sharing, self._agents, self._on_device)

    def fit(
        self,
        state: TrainState | None = None,
        chunk: int | None = None,
        feed: Iterator[Source] | None = None,
        before: Callable[[TrainState, range], TrainState] | None = None,
    ) -> Generator[tuple[TrainState, Metrics]]:
        """With `Sharing`, each chunk consumes the state that was yielded before it.

        `feed` gives a new source for each chunk, where batches are drawn on the host. `before`
        may change the state, given the updates that come next.
        """
        if trees.is_traced(state):
            raise UserError("Under jit or vmap, fit cannot take up a state. Leave it out.")
        state, run = self.init() if state is None else state, self.run
        is_traced = trees.is_traced(state)
        done = 0 if is_traced else int(to_host(state.updates).max())
        usual = self.updates if is_traced else min(math.ceil(self.updates / CHUNKS), MAX_CHUNK)
        chunk = chunk or usual
        with ExitStack() as stack:
            if isinstance(self.source, HostSource):
                self.host = stack.enter_context(closing(HostFeed(self.source, self)))
                state, run = self.host.begin(state, done), self.host.run
            while done < self.updates:
                start, done = done, min(self.updates, (done // chunk + 1) * chunk)
                state = before(state, range(start, done)) if before else state
                fed = [next(feed)] if feed else []
                state, sums = run(self.sharing.to_consume(state), start, done, *fed)
                yield state, _metrics(state, sums, done - start)

    def run(
        self, state: TrainState, start: int, stop: int, source: Source | None = None
    ) -> tuple[TrainState, Metrics]:
        """Performs updates `start` to `stop`, consuming `state`. Returns the summed metrics."""
        with jax.enable_x64(False):
            state, report = self._chunk(*self._arguments(state, start, stop, source))
        if trees.is_traced(report):
            return state, dict(zip(report.names[:-1], report.values[0], strict=False))
        sums, finite_for = np.moveaxis(to_host(report.values), (-2, -1), (0, 1))
        if finite_for.min() < stop - start:
            raise self._failure(dict(zip(report.names, start + finite_for, strict=True)))
        return state, dict(zip(report.names[:-1], sums, strict=False))

    def policy(self, state: TrainState) -> AgentPolicy:
        """A copy, which outlives the next chunk."""
        return trees.select(to_host(self.learner.policy(state.learner)), ...)

    def state_shapes(self) -> TrainState:
        shapes = self._init.eval_shape(self.sharing, self._agents, self._on_device)
        placed = partial(jax.ShapeDtypeStruct, sharding=self.sharing.sharding(0))
        return jax.tree.map(lambda x: placed(x.shape, x.dtype), shapes)

    def trace(self) -> jax.stages.Traced:
        return self._chunk.trace(*self._arguments(self.state_shapes(), 0, 1))

    def compile(self) -> int:
        """Compiles both programs at once. Returns the bytes that an update needs on a device."""
        with ThreadPoolExecutor(1) as other:
            other.submit(self._init.lower(self.sharing, self._agents, self._on_device).compile)
            chunk = self.trace().lower().compile()
        return getattr(chunk.memory_analysis(), "temp_size_in_bytes", 0)

    def _arguments(
        self, state: TrainState, start: int, stop: int, source: Source | None = None
    ) -> tuple:
        counts = np.array([start, stop, self.updates], np.int32)
        return self.sharing, state, self._agents, source or self._on_device, counts

    def _failure(self, finite_until: dict[str, np.ndarray]) -> Exception:
        """Names the first metric that did not stay finite, or its cause."""
        update = min(int(updates.min()) for updates in finite_until.values())
        names = [name for name, updates in finite_until.items() if updates.min() == update]
        terms = [name.removeprefix("loss/") for name in names if name.startswith("loss/")]
        faults = [name for name in names if name.startswith(FAULT)]
        place = f"at update {update + 1}"
        if behavior := getattr(self.source, "behavior", None):
            each = behavior.settings.steps_per_round
            place += f", steps {update * each + 1} to {(update + 1) * each}"
        place += f", {self._names.agents[finite_until[(faults or names)[0]].argmin()]}."
        gave = f"The environment {self._names.env}".strip() + " gave"
        if faults:
            return EnvError(f"{gave} {faults[0].removeprefix(FAULT)}, {place}")
        if "reward" in names:
            return NonFiniteError(f"{gave} a non-finite reward {place}")
        if terms:
            return NonFiniteError(f"The loss is not finite (terms: {', '.join(terms)}) {place}")
        return NonFiniteError(f"The weights are not finite {place}")


def _metrics(state: TrainState, sums: Metrics, updates: int) -> Metrics:
    """Each loss's mean, and that of the scores: NaN where no episode came to its end."""
    counts = {"updates": state.updates, "env_steps": getattr(state.experience, "env_steps", 0)}
    metrics: Any = counts if trees.is_traced(counts) else to_host(counts)
    if "episodes" in sums:
        with np.errstate(invalid="ignore"):
            score = sums["score"] / sums["episodes"]
        metrics |= {"episodes": sums["episodes"].astype("int32"), "training_score": score}
    return metrics | {name: x / updates for name, x in sums.items() if name.startswith("loss/")}
