"""`train`: learn by acting, or from another behavior's experience alone."""

import os
import sys
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from dyna_cpm.app.commands.in_env import Evaluation
from dyna_cpm.app.commands.on_log import refuse_flags
from dyna_cpm.app.config import Config, Request, read_sweep
from dyna_cpm.app.jax_setup import command, prepare_jax
from dyna_cpm.app.runs import cluster
from dyna_cpm.app.runs.interrupts import deferred_interrupt
from dyna_cpm.app.runs.plan import Plan, plan_training
from dyna_cpm.app.runs.run_folder import Header, RunFolder
from dyna_cpm.core.errors import Interrupted, UserError, check, require
from dyna_cpm.core.importing import make_known, name_of
from dyna_cpm.core.presets import FRAME_STEPS, Changes
from dyna_cpm.core.settings import Bonus, Count, Planner, Preset
from dyna_cpm.core.storage import PathLike, new_folder, write_atomically
from dyna_cpm.reporting.performance import Performance
from dyna_cpm.reporting.summary import Summary


@command
def train(
    env: Any = None,
    *,
    steps: int | None = None,
    behavior: PathLike | None = None,
    epsilon: float | None = None,
    backdoor: str | type | None = None,
    encoder: str | type | None = None,
    init: PathLike | Summary | None = None,
    planner: Planner | None = None,
    depth: int | None = None,
    simulations: int | None = None,
    frames: bool = False,
    options: bool = False,
    bonus: Bonus | None = None,
    preset: Preset | None = None,
    discount: float | None = None,
    seed: int | None = None,
    seeds: int | None = None,
    sweep: str | Changes | None = None,
    config: Config = None,
    resume: bool = False,
    evaluate_every: int | None = None,
    callback: Callable[[Any], object] | None = None,
    tensorboard: bool = False,
    devices: int | None = None,
    coordinator: str | None = None,
    processes: int | None = None,
    process_id: int | None = None,
    out: PathLike | None = None,
) -> Performance:
    """Learn by acting, or from another behavior's experience alone.

    Args:
        env: A built-in, an MDP file, gymnasium:ID, minatar:GAME, bsuite:ID or my_module:make_env.
        steps: Environment steps for each seed. Default: 300000 to 1000000, by the observation.
        behavior: Learn from this policy's experience alone: default, uniform, optimal or a run.
        epsilon: That behavior's chance of acting uniformly. Default: its own, else 0.1.
        backdoor: intended-action (the default), none (non-causal), others joined by +, or my:Class.
        encoder: Your own network from an observation to features, as my_module:Class.
        init: Start from the agent of this run, of train or of improve.
        planner: Let a search choose the intended action: expectimax or mcts.
        depth: Of the search, counting decisions and chances. Default: 3; for mcts, the model's.
        simulations: Of mcts, for each decision. Default: 50.
        frames: Also learn to draw frames, for the command rollouts.
        options: Act and simulate over the MDP's options too. --steps then counts decisions.
        bonus: Learn from an explorer's steps: recency, inverse-count, inverse-root or variance.
        preset: default, or a baseline: h1, one-step or no-simulation.
        discount: Default: the environment's own, else 0.99.
        seed: The first seed. Default: 0.
        seeds: How many agents to train side by side. Default: 1.
        sweep: Values to try side by side, as in optimizer.learning_rate=0.001,0.003.
        config: A TOML file of settings. Flags win over it.
        resume: Go on from the last checkpoint in --out, or of this environment's newest run.
        evaluate_every: Steps between evaluations. The best agent is kept, for --best.
        callback: Called with a `Progress` after each chunk of updates.
        tensorboard: Also write the metrics as TensorBoard events, in the run's folder.
        devices: How many share the seeds, or else each batch. Default: as many as the seeds fill.
        coordinator: To train with several processes: the first one's HOST:PORT, or slurm.
        processes: How many there are, with --coordinator HOST:PORT.
        process_id: This one's number, from 0.
        out: The folder to write. Default: a new one under runs/.
    """
    request = Request.read(
        config,
        steps=steps,
        behavior=None if behavior is None else os.fspath(behavior),
        epsilon=epsilon,
        backdoor=name_of(backdoor),
        encoder=name_of(encoder),
        init=None
        if init is None
        else os.fspath(init.folder if isinstance(init, Summary) else init),
        evaluate_every=evaluate_every,
        options=options or None,
        bonus=bonus,
        planner=planner,
        depth=depth,
        simulations=simulations,
        preset=preset,
        discount=discount,
        seed=seed,
        seeds=seeds,
        sweep=read_sweep(sweep),
    )
    if frames:
        request = request.under({"frames": {"steps": FRAME_STEPS}})
    check(Count, devices, "--devices")
    if not (callback is None or callable(callback)):
        raise UserError(f"callback is {callback!r}. Give a function of one argument.")
    if coordinator is None:
        refuse_flags("needs a --coordinator", processes=processes, process_id=process_id)
    elif out is None:
        raise UserError("--coordinator needs an --out that every process can read. Name one.")
    else:
        cluster.join(coordinator, processes, process_id)
    plan = plan_training(request, env, out, resume)
    if tensorboard or (plan.resumed and plan.resumed.tensorboard.is_dir()):
        require("tensorboardX", "tensorboard", "TensorBoard output")
    return _carry_out(plan, request, devices, callback, tensorboard, out)


def _carry_out(
    plan: Plan,
    request: Request,
    devices: int | None,
    callback: Callable[[Any], object] | None,
    tensorboard: bool,
    out: PathLike | None,
) -> Performance:
    from dyna_cpm.app.progress import progress_bars
    from dyna_cpm.app.runs.building import build_loop, build_source
    from dyna_cpm.app.runs.checkpoint import load_agents
    from dyna_cpm.app.runs.memory import compile_if_it_fits
    from dyna_cpm.app.runs.session import Session
    from dyna_cpm.core.runtime import device_name
    from dyna_cpm.rollout.processes import is_first, wait_for_all

    prepare_jax()
    make_known(request.changes.get("encoder"), "encoder")
    env, earlier = plan.build_env(), plan.earlier_checkpoint
    if earlier and plan.experiment.encoder:
        load_agents(earlier)  # It refuses another encoder.
    loop = build_loop(build_source(env, plan.behavior, plan.experiment), plan.experiment, devices)
    with progress_bars() as bars:
        bars.add_task("compiling", total=None)
        compile_if_it_fits(loop, plan.experiment)
    # No process may write before all have looked at the folder.
    wait_for_all()
    label = plan.env.file.stem if plan.env.file else plan.env.name
    run = plan.resumed or RunFolder(
        new_folder(out, label) if is_first() else Path(out or "").expanduser()
    )
    with run.locked() if is_first() else nullcontext():
        doing, where = "Resuming" if plan.resumed else "Training in", loop.sharing.devices
        print(f"{doing} {run.path}, on {where} x {device_name()}", file=sys.stderr)
        try:
            with deferred_interrupt() as should_stop:
                if is_first():
                    _record(plan, run, tensorboard)
                if Session(run, plan, env, loop, callback).train(should_stop):
                    raise KeyboardInterrupt
            return _report(plan, run, is_first())
        except KeyboardInterrupt:
            command = run.resume_command(plan.experiment)
            raise Interrupted(f"Stopped. To resume from the last checkpoint: {command}") from None


def _record(plan: Plan, run: RunFolder, tensorboard: bool) -> None:
    """Stores what a later process needs to go on. A summary of fewer steps no longer holds."""
    from dyna_cpm.app.runs.checkpoint import load_agents, save_agents

    if plan.resumed and run.read_experiment() != plan.experiment:
        for outdated in ("summary.json", "report.html"):
            (run.path / outdated).unlink(missing_ok=True)
    run.write_experiment(plan.experiment)
    if plan.env.file and not run.mdp_copy.exists():
        write_atomically(run.mdp_copy, plan.env.file.read_bytes())
    source = plan.behavior and plan.behavior.intent
    if isinstance(source, Path) and not run.behavior_copy.exists():
        save_agents(run.behavior_copy, Header.read(source), load_agents(source))
    if tensorboard:
        run.tensorboard.mkdir(exist_ok=True)


def _report(plan: Plan, run: RunFolder, writes: bool) -> Performance:
    from dyna_cpm.reporting.figures import learning_curves
    from dyna_cpm.reporting.report import Exhibit, publish

    experiment, title = plan.experiment, f"Training on {plan.env.name}"
    evaluation = Evaluation(
        run, experiment, plan.env, experiment.discount, experiment.seed, experiment.agents
    )
    performance, _ = evaluation.perform(run.path, against_random=True)
    if writes:
        settings = [name for name, _ in experiment.variants]
        is_own = experiment.behavior is None and experiment.bonus is None
        figure = learning_curves(run.read_metrics(), settings, is_own)
        caption = "The episodes that the agent learned from, and its prediction losses."
        publish(performance, title, [Exhibit("learning", figure, caption)])
    return performance
