"""`rollouts`: see what a run's model imagines."""

from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field

from dyna_cpm.app.commands.in_env import Evaluation
from dyna_cpm.app.jax_setup import command, prepare_jax
from dyna_cpm.app.runs.run_folder import RunFolder
from dyna_cpm.core.errors import UserError, check
from dyna_cpm.core.importing import name_of
from dyna_cpm.core.storage import PathLike, check_vacant, new_folder
from dyna_cpm.reporting.summary import Summary

Frames = Annotated[int, Field(ge=1, le=1000)]
Few = Annotated[int, Field(ge=1, le=100)]
SHOWN_CONTEXT, CANDIDATES, ENOUGH_STEPS = 3, 8, 4


@dataclass(frozen=True, kw_only=True)
class Rollouts(Summary):
    env: str
    backdoor: str
    context: int
    steps: int
    samples: int


@command
def rollouts(
    run: PathLike,
    *,
    env: Any = None,
    context: int = 3,
    steps: int | None = None,
    samples: int = 5,
    index: int = 0,
    backdoor: str | type | None = None,
    seed: int = 0,
    out: PathLike | None = None,
) -> Rollouts:
    """Draw the frames that a run's model imagines, under the real ones.

    Args:
        run: The folder of a run that was trained with --frames.
        env: Another environment of the same shape. Default: the run's own.
        context: How many real frames the model sees first. Default: 3.
        steps: How many it imagines. Default: as many as it was trained for.
        samples: How many rollouts of each kind. Default: 5.
        index: Which agent, in a run with several.
        backdoor: The run's own, named again if it is your code.
        seed: Seeds the episode and the rollouts.
        out: The folder to write. Default: a new one under runs/.
    """
    check(Frames, context, "--context")
    check(Few, steps, "--steps")
    check(Few, samples, "--samples")
    check_vacant(out)
    experiment = RunFolder.open(run).read_experiment()
    if not experiment.frames.steps:
        raise UserError(f"{run} has no frame model. Train on pictures, with --frames.")
    if index not in range(experiment.agents):
        raise UserError(f"--index is {index!r}; {run} holds agents 0 to {experiment.agents - 1}.")
    evaluation, trained = (
        Evaluation.check(run, env, None, seed, 1, None),
        experiment.simulation.model_depth,
    )
    evaluation.run.check_named_again(experiment.backdoor, name_of(backdoor))
    steps = steps or trained

    from dyna_cpm.app.runs.checkpoint import load_agents
    from dyna_cpm.core import trees
    from dyna_cpm.reporting.report import Exhibit, publish
    from dyna_cpm.reporting.storyboard import frame_grid, save_film
    from dyna_cpm.rollout.imagining import KINDS, after_context, imagine, real_frames, watch

    prepare_jax()
    agent = trees.select(load_agents(evaluation.run.checkpoint, experiment.backdoor), index)
    footage = watch(evaluation.built_env, agent, CANDIDATES, context + steps, seed)
    # The first episode that leaves something to imagine.
    lengths = footage.running.sum(1).clip(max=context + min(steps, ENOUGH_STEPS))
    if lengths.max() <= context:
        raise UserError(f"The episodes ended within {lengths.max()} frames. Lower --context.")
    footage = footage.only(int(lengths.argmax()))
    real = real_frames(agent, footage)
    rows = {"Real": real}
    for kind, label in KINDS.items():
        drawn = imagine(agent, footage, context, kind, samples, seed)[0]
        rows[label] = after_context(real[0], drawn, kind)
    shown = min(context, SHOWN_CONTEXT)
    rows = {label: frames[:, context - shown :] for label, frames in rows.items()}

    summary = Rollouts(
        folder=new_folder(out, "rollouts"),
        notes=[f"The model was trained for {trained} steps only."] if steps > trained else [],
        env=evaluation.env.name,
        backdoor=experiment.backdoor,
        context=context,
        steps=steps,
        samples=samples,
    )
    save_film(summary.folder / "rollouts.gif", rows)
    caption = "Each frame is drawn on its own, given the model's state. None is fed back."
    figure = frame_grid(rows, shown)
    publish(summary, f"What {run} imagines", [Exhibit("rollouts", figure, caption)])
    return summary
