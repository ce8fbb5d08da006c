"""Drives the loop in chunks, with a progress bar, metrics and checkpoints between them."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from dyna_cpm.agent.planner import Search
from dyna_cpm.app.runs import checkpoint
from dyna_cpm.app.runs.plan import BehaviorSource
from dyna_cpm.app.runs.run_folder import Header, RunFolder
from dyna_cpm.core.errors import EnvError, NonFiniteError, UserError
from dyna_cpm.core.settings import Experiment
from dyna_cpm.core.spec import EnvSpec
from dyna_cpm.core.types import Environment
from dyna_cpm.envs.pools import HostEnv
from dyna_cpm.envs.tabular import TabularEnv
from dyna_cpm.rollout.behaviors import Behavior, FixedIntent, OtherAgent, OwnPolicy
from dyna_cpm.rollout.explorer import Explorer
from dyna_cpm.rollout.host_loop import HostLoop
from dyna_cpm.rollout.loop import Loop, TrainState, architecture_for
from dyna_cpm.rollout.processes import anyone, is_first, to_host, wait_for_all
from dyna_cpm.rollout.sources import Acting, ActingState
from dyna_cpm.tabular.behaviors import DEFAULT_EPSILON
from dyna_cpm.tabular.counts import Counts
from dyna_cpm.tabular.optimism import InternalReward, Planning

EXPLORER_SWEEPS = 16
CHUNKS = 50
MAX_CHUNK = 200
CHECKPOINT_SHARE = 0.02
"""The share of the time that checkpoints may take."""

Record = dict[str, Any]


def build_loop(
    env: Environment | HostEnv,
    behavior: BehaviorSource,
    experiment: Experiment,
    devices: int | None = None,
) -> Loop:
    if not isinstance(env, HostEnv):
        return Loop(experiment, build_acting(env, behavior, experiment), devices=devices)
    if (devices or 1) > 1 or jax.process_count() > 1:
        raise UserError(
            f"{experiment.env} steps in Python and feeds one device. Leave --devices and "
            "--coordinator out."
        )
    return HostLoop(experiment, env, build_behavior(behavior, experiment, env.spec))


def build_acting(env: Environment, behavior: BehaviorSource, experiment: Experiment) -> Acting:
    if experiment.bonus is None:
        built = build_behavior(behavior, experiment, env.spec)
    else:
        assert isinstance(env, TabularEnv)
        outlook = InternalReward(experiment.bonus, experiment.acting.bonus_weight)
        planning = Planning.of(outlook, Counts.empty(*env.reward.shape), experiment.discount)
        built = Explorer(planning._replace(sweeps=EXPLORER_SWEEPS), experiment.acting.epsilon_end)
    return Acting(env, built, experiment.acting, experiment.replay)


def build_behavior(source: BehaviorSource, experiment: Experiment, spec: EnvSpec) -> Behavior:
    if experiment.planner is not None:
        at_once = experiment.agents * experiment.acting.environments
        architecture, epsilon = architecture_for(spec, experiment), experiment.acting.epsilon_end
        search = Search.of(architecture, experiment, epsilon, at_once)
        return OwnPolicy(experiment.acting, search)
    if source is None:
        return OwnPolicy(experiment.acting)
    if isinstance(source, Path):
        epsilon = DEFAULT_EPSILON if experiment.epsilon is None else experiment.epsilon
        first_seed = checkpoint.load_agents(source).select(0)
        return OtherAgent(first_seed, jax.device_put(np.float32(epsilon)))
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


def run_chunks(loop: Loop, state: TrainState, done: int) -> Iterator[tuple[TrainState, Record]]:
    """Yields the state and the metrics after each chunk. The next chunk consumes that state."""
    total = loop.experiment.updates
    chunk = min(math.ceil(total / CHUNKS), MAX_CHUNK)
    while done < total:
        start, done = done, min(total, (done // chunk + 1) * chunk)
        state, sums = loop.run(state, start, done)
        record: Record = {"updates": done, "env_steps": _env_steps(state)}
        if "episodes" in sums:
            pairs = zip(sums["score"], sums["episodes"], strict=True)
            record["episodes"] = sums["episodes"].astype(int).tolist()
            record["training_score"] = [float(score / n) if n else None for score, n in pairs]
        record |= {
            k: (v / (done - start)).tolist() for k, v in sums.items() if k.startswith("loss/")
        }
        yield state, record


def train_in(
    run: RunFolder, loop: Loop, should_stop: Callable[[], bool]
) -> tuple[TrainState, bool]:
    """Trains from the run's checkpoint, or afresh. Also says whether it reached the end."""
    experiment = loop.experiment

    def save(state: TrainState, updates: int) -> float:
        """Returns the time at which the next checkpoint is due."""
        began = time.monotonic()
        header = Header(
            spec=loop.architecture.spec,
            network=experiment.network,
            backdoor=experiment.backdoor,
            frames=experiment.frames,
            seeds=experiment.agents,
            updates=updates,
            env_steps=round(np.mean(_env_steps(state))),
        )
        whole = to_host(state)
        if is_first():
            checkpoint.save(run.checkpoint, header, whole)
        wait_for_all()
        return began + (time.monotonic() - began) / CHECKPOINT_SHARE

    if run.checkpoint.is_file():
        saved, due = Header.read(run.checkpoint).updates, 0.0
        state = loop.sharing.place(checkpoint.load(run.checkpoint, loop.state_shapes()))
    else:
        saved, state = 0, loop.init()
        due = save(state, 0)
    if any(anyone(should_stop())):
        return state, False

    try:
        with closing(loop), progress_bars() as bars, _recorder(run, loop, saved) as write:
            bar = bars.add_task("training", total=experiment.updates, completed=saved)
            for state, record in run_chunks(loop, state, saved):  # noqa: B020
                bars.update(bar, completed=record["updates"])
                if scores := [x for x in record.get("training_score", []) if x is not None]:
                    bars.update(bar, description=f"training: score {np.mean(scores):.3g}")
                write(record)
                is_last = record["updates"] == experiment.updates
                stop, is_due = anyone(should_stop() or is_last, time.monotonic() >= due)
                if stop or is_due:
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
    except jax.errors.JaxRuntimeError as error:
        if jax.process_count() == 1:
            raise
        raise UserError(
            f"The processes lost each other ({str(error).splitlines()[0][:200]}). The checkpoint "
            f"from update {saved} is kept. Start them all again with --resume."
        ) from error
    return state, saved == experiment.updates


@contextmanager
def _recorder(run: RunFolder, loop: Loop, updates: int) -> Iterator[Callable[[Record], object]]:
    """Gives a function that writes a record after those of the first `updates` updates."""
    if not is_first():
        yield lambda _: None
        return
    run.rewind_metrics(updates)
    if not run.tensorboard.is_dir():
        yield run.append_metrics
        return
    from dyna_cpm.app.runs.tensorboard import mirror

    with mirror(run, [name.replace(" ", "-") for name in loop.experiment.agent_names]) as add:
        yield lambda record: (run.append_metrics(record), add(record))


def _env_steps(state: TrainState) -> list[int]:
    """For each seed; 0 when the experience comes from a log."""
    if isinstance(state.experience, ActingState):
        return to_host(state.experience.env_steps).tolist()
    return [0] * len(state.learner.weights.units.value_mean)
