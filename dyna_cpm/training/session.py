"""Drives the loop in chunks, with a progress bar, metrics and checkpoints between them."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, nullcontext
from pathlib import Path
from typing import Any

import jax
import numpy as np
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from dyna_cpm.envs.pools import HostEnv
from dyna_cpm.errors import EnvError, NonFiniteError
from dyna_cpm.experience.behaviors import Behavior, FixedIntent, OtherAgent, OwnPolicy
from dyna_cpm.experience.sources import Acting, ActingState
from dyna_cpm.interfaces import Environment
from dyna_cpm.settings import Experiment
from dyna_cpm.tabular.behaviors import DEFAULT_EPSILON
from dyna_cpm.training import checkpoint
from dyna_cpm.training.host_loop import HostLoop
from dyna_cpm.training.loop import Loop, TrainState
from dyna_cpm.training.plan import BehaviorSource
from dyna_cpm.training.run_folder import Header, RunFolder

CHUNKS = 50
MAX_CHUNK = 200
CHECKPOINT_SHARE = 0.02
"""The share of the time that checkpoints may take."""

Record = dict[str, Any]


def build_loop(
    env: Environment | HostEnv, behavior: BehaviorSource, experiment: Experiment
) -> Loop:
    if isinstance(env, HostEnv):
        return HostLoop(experiment, env, build_behavior(behavior, experiment))
    return Loop(experiment, build_acting(env, behavior, experiment))


def build_acting(env: Environment, behavior: BehaviorSource, experiment: Experiment) -> Acting:
    return Acting(env, build_behavior(behavior, experiment), experiment.acting, experiment.replay)


def build_behavior(source: BehaviorSource, experiment: Experiment) -> Behavior:
    if source is None:
        return OwnPolicy(experiment.acting)
    if isinstance(source, Path):
        architecture, weights = checkpoint.load_agent(source)
        epsilon = DEFAULT_EPSILON if experiment.epsilon is None else experiment.epsilon
        first_seed = checkpoint.select(weights, 0)
        return OtherAgent(architecture, first_seed, jax.device_put(np.float32(epsilon)))
    return FixedIntent.from_table(source)


def progress_bars() -> Progress:
    console = Console(stderr=True)
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
        console=console,
        disable=not console.is_terminal,
    )


def run_chunks(
    loop: Loop, state: TrainState, done: int, bars: Progress, label: str
) -> Iterator[tuple[TrainState, Record]]:
    """Yields the state and the metrics after each chunk. The next chunk consumes that state."""
    total = loop.experiment.updates
    chunk = min(math.ceil(total / CHUNKS), MAX_CHUNK)
    bar = bars.add_task(f"{label}: compiling", total=total, completed=done)
    while done < total:
        start, done = done, min(total, (done // chunk + 1) * chunk)
        state, sums = loop.run(state, start, done)
        record: Record = {"updates": done, "env_steps": _env_steps(state)}
        description = label
        if "episodes" in sums:
            pairs = zip(sums["score"], sums["episodes"], strict=True)
            record["episodes"] = sums["episodes"].astype(int).tolist()
            record["training_score"] = [float(score / n) if n else None for score, n in pairs]
            if sums["episodes"].any():
                description += f": score {sums['score'].sum() / sums['episodes'].sum():.3g}"
        record |= {
            k: (v / (done - start)).tolist() for k, v in sums.items() if k.startswith("loss/")
        }
        bars.update(bar, completed=done, description=description)
        yield state, record


def train_in(run: RunFolder, loop: Loop, should_stop: Callable[[], bool]) -> TrainState:
    """Trains from the run's checkpoint, or afresh, until the end or until `should_stop`."""
    experiment = loop.experiment

    def save(state: TrainState, updates: int) -> float:
        """Returns the time at which the next checkpoint is due."""
        began = time.monotonic()
        header = Header(
            spec=loop.architecture.spec,
            network=experiment.network,
            backdoor=experiment.backdoor,
            seeds=experiment.seeds,
            updates=updates,
            env_steps=round(np.mean(_env_steps(state))),
        )
        checkpoint.save(run.checkpoint, header, state)
        return began + (time.monotonic() - began) / CHECKPOINT_SHARE

    if run.checkpoint.is_file():
        saved, due = Header.read(run.checkpoint).updates, 0.0
        state = checkpoint.load(run.checkpoint, loop.state_shapes())
    else:
        saved, state = 0, loop.init()
        due = save(state, 0)
    run.rewind_metrics(saved)
    if should_stop():
        return state

    try:
        with closing(loop), progress_bars() as bars, _mirror(run, loop) as mirror:
            for state, record in run_chunks(loop, state, saved, bars, "training"):  # noqa: B020
                run.append_metrics(record)
                mirror(record)
                stop = should_stop() or record["updates"] == experiment.updates
                if stop or time.monotonic() >= due:
                    saved = record["updates"]
                    due = save(state, saved)
                if stop:
                    break
    except NonFiniteError as error:
        raise NonFiniteError(
            f"{error} The last good checkpoint, from update {saved}, is kept in {run.path}. "
            "Check the rewards, or lower optimizer.learning_rate."
        ) from None
    except EnvError as error:
        raise EnvError(
            f"{error} The checkpoint from update {saved} is kept. Mend the environment, then "
            f"resume: {run.resume_command(experiment)}"
        ) from error.__cause__
    return state


def _mirror(run: RunFolder, loop: Loop) -> AbstractContextManager[Callable[[Record], None]]:
    if not run.tensorboard.is_dir():
        return nullcontext(lambda _: None)
    from dyna_cpm.training.tensorboard import mirror

    return mirror(run, [f"seed-{seed}" for seed in loop.seeds])


def _env_steps(state: TrainState) -> list[int]:
    """For each seed; 0 when the experience comes from a log."""
    if isinstance(state.experience, ActingState):
        return np.asarray(state.experience.env_steps).tolist()
    return [0] * len(state.learner.weights.units.value_mean)
