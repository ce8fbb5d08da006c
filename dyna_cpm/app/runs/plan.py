"""Checks a request to train, new or resumed, before anything is written or compiled."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dyna_cpm.app.config import Request, flatten
from dyna_cpm.app.jax_setup import find_env
from dyna_cpm.app.runs.run_folder import Header, RunFolder
from dyna_cpm.core.errors import UserError, suggest
from dyna_cpm.core.presets import Changes
from dyna_cpm.core.settings import Experiment, names_class
from dyna_cpm.core.storage import RUNS, PathLike, check_vacant
from dyna_cpm.envs.catalog import FROM_PYTHON, names_code
from dyna_cpm.envs.entry import EnvEntry
from dyna_cpm.tabular.behaviors import NAMES, epsilon_of, named_behavior
from dyna_cpm.tabular.options import over_options
from dyna_cpm.tabular.solvers import optimal_values, start_value

if TYPE_CHECKING:
    from dyna_cpm.core.protocols import Environment, Policy
    from dyna_cpm.envs.pools import HostEnv

MAY_CHANGE = ("acting.threads", "evaluate_every")
"""On resuming."""


class FixedBehavior(NamedTuple):
    intent: "np.ndarray | Path | RunFolder | Policy"
    """A table, a checkpoint of `train`, a run of `improve`, or a policy."""
    epsilon: float


@dataclass(frozen=True)
class Plan:
    experiment: Experiment
    env: EnvEntry
    behavior: FixedBehavior | None
    resumed: RunFolder | None

    def build_env(self) -> "Environment | HostEnv":
        """With its normalising wrappers as the behavior, or else the earlier agents, left them."""
        env, experiment = self.env.build(), self.experiment
        if self.behavior and isinstance(path := self.behavior.intent, Path):
            return Header.read(path).as_trained(env, [0] * experiment.agents, frozen=True)
        if (path := self.earlier_checkpoint) is None:
            return env
        is_own = self.resumed and path == self.resumed.checkpoint
        turns = experiment.agents if is_own else experiment.seeds
        return Header.read(path).as_trained(env, [k % turns for k in range(experiment.agents)])

    @property
    def earlier_checkpoint(self) -> Path | None:
        """The one that the agents come from, if any."""
        if self.resumed and self.resumed.checkpoint.is_file():
            return self.resumed.checkpoint
        run = RunFolder.open(self.experiment.init) if self.experiment.init else None
        return run.checkpoint if run and not run.from_log else None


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
        experiment = _with_absolute_paths(request.resolve(env, _inherited(request)))
        check_bounded(env, experiment.discount)
        check_copies(env, experiment)
        env = as_trained(env, experiment)
    if experiment.init and not (run and run.checkpoint.is_file()):
        _check_init(experiment, env)
    if run is not None and run.behavior_copy.is_file():
        epsilon = epsilon_of(str(experiment.behavior), experiment.epsilon, env.mdp)
        return Plan(experiment, env, FixedBehavior(run.behavior_copy, epsilon), run)
    return Plan(experiment, env, find_behavior(env, experiment), run)


def as_trained(env: EnvEntry, experiment: Experiment) -> EnvEntry:
    return over_options(env, experiment.discount) if experiment.options else env


def find_behavior(env: EnvEntry, experiment: Experiment) -> FixedBehavior | None:
    if (name := experiment.behavior) is None:
        return None
    epsilon = epsilon_of(name, experiment.epsilon, env.mdp)
    if name in NAMES and env.mdp:
        return FixedBehavior(*named_behavior(env.mdp, name, epsilon, experiment.discount))
    if name == "uniform":
        return FixedBehavior(np.full(env.spec.num_actions, 1 / env.spec.num_actions), epsilon)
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
        return FixedBehavior(run, epsilon)
    if run.read_experiment().options and env.mdp:
        raise UserError(f"--behavior {name} chooses options, and acts only in train --options.")
    Header.read(run.checkpoint).check_fits(env, f"--behavior {name}")
    return FixedBehavior(run.checkpoint, epsilon)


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
    if env.is_instance and experiment.evaluate_every:
        raise UserError(
            f"--evaluate-every needs environments of its own, but {env.name} is one object. Give "
            "a function that makes a new one each time."
        )


def _inherited(request: Request) -> Changes:
    """The settings that give an agent the shape of the one that it starts from."""
    init = request.changes.get("init")
    if init is None or (run := RunFolder.open(init)).from_log:
        return {}
    stored = run.read_experiment()
    backdoor = set() if names_class(stored.backdoor) else {"backdoor"}
    return stored.model_dump(include={"network", "encoder", "options", *backdoor})


def _check_init(experiment: Experiment, env: EnvEntry) -> None:
    run, what = RunFolder.open(str(experiment.init)), f"--init {experiment.init}"
    if run.read_experiment().options != experiment.options:
        raise UserError(f"{what} and this run differ in --options. Make them agree.")
    if run.from_log:
        from dyna_cpm.app.runs.policy_file import load_ensemble
        from dyna_cpm.data.env_terms import check_fits

        return check_fits(load_ensemble(run).schema, env.spec)
    header = Header.read(run.checkpoint)
    header.check_fits(env, what)
    encoders = {_class_name(x.encoder) for x in (header, experiment)}
    if header.network != experiment.network or len(encoders) > 1:
        raise UserError(f"{what} has another network or encoder. Leave those settings out.")


def _with_absolute_paths(experiment: Experiment) -> Experiment:
    runs = {
        "behavior": experiment.behavior not in NAMES and experiment.behavior,
        "init": experiment.init,
    }
    paths = {key: Path(run).expanduser() for key, run in runs.items() if run}
    found = {key: str(path.resolve()) for key, path in paths.items() if path.is_dir()}
    return experiment.model_copy(update=found)


def _class_name(name: str | None) -> str | None:
    return name and name.partition(":")[2]


def _is_same_env(name: str, stored: str) -> bool:
    """A function may be passed in Python, and named on the command line."""
    if not (names_code(name) and names_code(stored) and FROM_PYTHON in name + stored):
        return name == stored
    return re.split("[ :]", name)[-1] == re.split("[ :]", stored)[-1]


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
        if not run.checkpoint.is_file() or run.from_log:
            continue
        if env is None or _is_same_env(env.name, run.read_experiment().env):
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
            else _is_same_env(env.name, stored.env)
        ):
            raise UserError(
                f"{run.path} was trained on {stored.env} as it was then, which differs from "
                f"{env.name}. Leave the environment out to resume, or choose another --out."
            )
    asked = request.over(stored.model_dump())
    asked = _with_absolute_paths(asked).model_copy(update={"env": stored.env})
    if _class_name(asked.encoder) == _class_name(stored.encoder):
        # It may have moved, and is checked by what it computes.
        asked = asked.model_copy(update={"encoder": stored.encoder})
    before = dict(flatten(stored.model_dump()))
    for key, value in flatten(asked.model_dump()):
        may_change = key in MAY_CHANGE or (key == "steps" and value > stored.steps)
        if value != before.get(key) and not may_change:
            raise UserError(
                f"{request.place(key)} is {value!r}, but {run.path} was started with "
                f"{before.get(key)!r}. Leave it out to resume, or choose another --out."
            )
    return asked
