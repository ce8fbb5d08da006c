"""Checks a request to train, new or resumed, before anything is written or compiled."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dyna_cpm.app.config import Request, flatten
from dyna_cpm.app.runs.run_folder import Header, RunFolder
from dyna_cpm.core.errors import UserError, suggest
from dyna_cpm.core.settings import Experiment
from dyna_cpm.core.storage import RUNS, PathLike, check_vacant
from dyna_cpm.envs.catalog import find_env, names_code
from dyna_cpm.envs.entry import EnvEntry
from dyna_cpm.envs.mdp import TableBehavior
from dyna_cpm.tabular.behaviors import NAMES, named_behavior
from dyna_cpm.tabular.options import over_options
from dyna_cpm.tabular.solvers import optimal_values, start_value

BehaviorSource = TableBehavior | Path | None
"""A fixed intent, a trained agent's checkpoint, or None for the learning agent itself."""


@dataclass(frozen=True)
class Plan:
    experiment: Experiment
    env: EnvEntry
    behavior: BehaviorSource | RunFolder
    """A RunFolder is a run of improve."""
    resumed: RunFolder | None


def plan_training(request: Request, given: Any, out: PathLike | None, resume: bool) -> Plan:
    """`given` is the environment, unless the request names one."""
    given = request.changes.get("env") if given is None else given
    env = None if given is None else find_env(given)
    run = _run_to_resume(out, env) if resume else None
    if run is not None:
        experiment = _continue(run, request, env)
        run.check_named_again(experiment.backdoor, request.changes.get("backdoor"))
        if env is None or not names_code(experiment.env):
            env = run.read_env(experiment)
        env = as_trained(env, experiment)
        if run.checkpoint.is_file():
            Header.read(run.checkpoint).check_fits(env, f"The run {run.path}")
        check_copies(env, experiment)
    elif env is None:
        raise UserError("train needs an environment, as in: dyna-cpm train avoid-fuzzy-bear")
    else:
        check_vacant(out, "Choose another --out" + ("." if resume else ", or add --resume."))
        experiment = request.resolve(env)
        experiment = experiment.model_copy(update={"behavior": _absolute(experiment.behavior)})
        check_bounded(env, experiment.discount)
        check_copies(env, experiment)
        env = as_trained(env, experiment)
    if run is not None and run.behavior_copy.is_file():
        return Plan(experiment, env, run.behavior_copy, run)
    behavior = find_behavior(env, experiment.behavior, experiment.epsilon, experiment.discount)
    return Plan(experiment, env, behavior, run)


def as_trained(env: EnvEntry, experiment: Experiment) -> EnvEntry:
    return over_options(env, experiment.discount) if experiment.options else env


def find_behavior(
    env: EnvEntry, name: str | None, epsilon: float | None, discount: float
) -> BehaviorSource | RunFolder:
    if name is None:
        return None
    if name in NAMES and env.mdp:
        return named_behavior(env.mdp, name, epsilon, discount)
    if name == "uniform":
        return TableBehavior(np.full(env.spec.num_actions, 1 / env.spec.num_actions), 1.0)
    if not Path(name).expanduser().is_dir():
        names = NAMES if env.mdp else ["uniform"]
        raise UserError(
            f"--behavior '{name}' is neither a behavior of {env.name} nor a run's folder. "
            + suggest(name, names)
        )
    run = RunFolder.open(name)
    if run.from_log:
        if env.mdp is None:
            raise UserError(
                f"--behavior {name} was learned from a log, and acts only in a tabular MDP."
            )
        return run
    if run.read_experiment().options and env.mdp:
        raise UserError(f"--behavior {name} chooses options, and acts only in train --options.")
    Header.read(run.checkpoint).check_fits(env, f"--behavior {name}")
    return run.checkpoint


def check_bounded(env: EnvEntry, discount: float) -> None:
    if env.mdp and discount == 1 and math.isinf(start_value(env.mdp, optimal_values(env.mdp, 1.0))):
        raise UserError(
            f"At discount 1 the best value in {env.name} is infinite: rewards go on for ever, and "
            "a time limit does not end them. Give a --discount below 1, or add terminal states."
        )


def check_copies(env: EnvEntry, experiment: Experiment) -> None:
    if env.copies not in (None, experiment.acting.environments):
        raise UserError(
            f"{env.name} has {env.copies} side by side, but acting.environments is "
            f"{experiment.acting.environments}. Make them agree."
        )
    if env.is_instance and experiment.agents > 1:
        raise UserError(
            f"{experiment.agents} agents need an environment each, but {env.name} is one object. "
            "Give a function that makes a new one each time."
        )


def _absolute(behavior: str | None) -> str | None:
    is_run = behavior is not None and behavior not in NAMES and Path(behavior).expanduser().is_dir()
    return str(Path(behavior).expanduser().resolve()) if behavior and is_run else behavior


def _run_to_resume(out: PathLike | None, env: EnvEntry | None) -> RunFolder | None:
    """The run in `out`, or without `out` the newest run of `env` under runs/."""
    if out is not None:
        run = RunFolder(Path(out).expanduser())
        if run.config.is_file() and run.from_log:
            raise UserError(
                f"{out} was written by improve, which does not resume. Choose another --out."
            )
        return run if run.config.is_file() else None
    for config in sorted(RUNS.glob("*/config.json"), key=lambda p: p.stat().st_mtime, reverse=True):
        run = RunFolder(config.parent)
        if not run.metrics.is_file() or run.from_log:
            continue
        if env is None or run.read_experiment().env == env.name:
            return run
    return None


def _continue(run: RunFolder, request: Request, env: EnvEntry | None) -> Experiment:
    """The stored experiment. A request may repeat its settings, and may raise `steps`."""
    stored = run.read_experiment()
    if env is not None:
        has_copy = env.file is not None and run.mdp_copy.is_file()
        if not (
            env.file.read_bytes() == run.mdp_copy.read_bytes()
            if env.file and has_copy
            else env.name == stored.env
        ):
            raise UserError(
                f"{run.path} was trained on {stored.env} as it was then, which differs from "
                f"{env.name}. Leave the environment out to resume, or choose another --out."
            )
    asked = request.over(stored.model_dump())
    asked = asked.model_copy(update={"env": stored.env, "behavior": _absolute(asked.behavior)})
    before = dict(flatten(stored.model_dump()))
    for key, value in flatten(asked.model_dump()):
        may_change = key == "acting.threads" or (key == "steps" and value > stored.steps)
        if value != before.get(key) and not may_change:
            raise UserError(
                f"{request.place(key)} is {value!r}, but {run.path} was started with "
                f"{before.get(key)!r}. Leave it out to resume, or choose another --out."
            )
    return asked
