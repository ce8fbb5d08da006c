"""`train`: learn by acting, or from another behavior's experience alone."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from dyna_cpm.commands.behaviors import ready_to_act
from dyna_cpm.commands.trial import Trial
from dyna_cpm.errors import Interrupted, require
from dyna_cpm.evaluation.performance import Performance
from dyna_cpm.settings import BackdoorKind, Preset
from dyna_cpm.storage import PathLike, new_folder, write_atomically
from dyna_cpm.training.experiment import Config, Request
from dyna_cpm.training.interrupts import deferred_interrupt
from dyna_cpm.training.plan import Plan, plan_training
from dyna_cpm.training.run_folder import RunFolder


def train(
    env: Any = None,
    *,
    steps: int | None = None,
    behavior: PathLike | None = None,
    epsilon: float | None = None,
    backdoor: BackdoorKind | None = None,
    preset: Preset | None = None,
    discount: float | None = None,
    seed: int | None = None,
    seeds: int | None = None,
    config: Config = None,
    resume: bool = False,
    tensorboard: bool = False,
    out: PathLike | None = None,
) -> Performance:
    """Learn by acting, or from another behavior's experience alone.

    Args:
        env: A built-in, an MDP file, gymnasium:ID, minatar:GAME, bsuite:ID or my_module:make_env.
        steps: Environment steps for each seed. Default: 500000; 1000000 for grids or a behavior.
        behavior: Learn from this policy's experience alone: default, uniform, optimal or a run.
        epsilon: That behavior's chance of acting uniformly. Default: its own, else 0.1.
        backdoor: intended-action (the default), or none for the non-causal model.
        preset: default, or a baseline: h1, one-step or no-simulation.
        discount: Default: the environment's own, else 0.99.
        seed: The first seed. Default: 0.
        seeds: How many agents to train side by side. Default: 1.
        config: A TOML file of settings. Flags win over it.
        resume: Go on from the last checkpoint in --out, or of this environment's newest run.
        tensorboard: Also write the metrics as TensorBoard events, in the run's folder.
        out: The folder to write. Default: a new one under runs/.
    """
    request = Request.read(
        config,
        steps=steps,
        behavior=None if behavior is None else os.fspath(behavior),
        epsilon=epsilon,
        backdoor=backdoor,
        preset=preset,
        discount=discount,
        seed=seed,
        seeds=seeds,
    )
    plan = plan_training(request, env, out, resume)
    if tensorboard or (plan.resumed and plan.resumed.tensorboard.is_dir()):
        require("tensorboardX", "tensorboard", "TensorBoard output")
    run = plan.resumed or RunFolder(
        new_folder(out, plan.env.file.stem if plan.env.file else plan.env.name)
    )
    with run.locked():
        try:
            with deferred_interrupt() as should_stop:
                _record(plan, run)
                if tensorboard:
                    run.tensorboard.mkdir(exist_ok=True)
                _learn(plan, run, should_stop)
            return _report(plan, run)
        except KeyboardInterrupt:
            command = run.resume_command(plan.experiment)
            raise Interrupted(f"Stopped and saved. To resume: {command}") from None


def _record(plan: Plan, run: RunFolder) -> None:
    """Stores what a later process needs to go on. A summary of fewer steps no longer holds."""
    if plan.resumed and run.read_experiment() != plan.experiment:
        for outdated in ("summary.json", "report.html"):
            (run.path / outdated).unlink(missing_ok=True)
    run.write_experiment(plan.experiment)
    if plan.env.file and not run.mdp_copy.exists():
        write_atomically(run.mdp_copy, plan.env.file.read_bytes())
    print(f"{'Resuming' if plan.resumed else 'Training in'} {run.path}", file=sys.stderr)


def _learn(plan: Plan, run: RunFolder, should_stop: Callable[[], bool]) -> None:
    from dyna_cpm.training.checkpoint import copy_agent
    from dyna_cpm.training.devices import use_compilation_cache
    from dyna_cpm.training.session import build_loop, train_in

    use_compilation_cache()
    if isinstance(plan.behavior, Path) and not run.behavior_copy.exists():
        copy_agent(plan.behavior, run.behavior_copy)
    behavior = ready_to_act(plan.behavior, plan.env, plan.experiment.epsilon)
    train_in(run, build_loop(plan.env.build(), behavior, plan.experiment), should_stop)


def _report(plan: Plan, run: RunFolder) -> Performance:
    from dyna_cpm.evaluation.figures import learning_curves
    from dyna_cpm.evaluation.report import Exhibit, publish

    experiment = plan.experiment
    trial = Trial(run, experiment, plan.env, experiment.discount, experiment.seed, experiment.seeds)
    performance, _ = trial.perform(run.path)
    figure = learning_curves(run.read_metrics(), own_score=experiment.behavior is None)
    caption = "The episodes that the agent learned from, and its prediction losses."
    publish(performance, f"Training on {plan.env.name}", [Exhibit("learning", figure, caption)])
    return performance
