"""`evaluate`: the real return of a saved agent."""

from dyna_cpm.commands.trial import Trial
from dyna_cpm.evaluation.performance import Performance
from dyna_cpm.storage import PathLike, new_folder


def evaluate(
    run: PathLike,
    *,
    env: PathLike | None = None,
    episodes: int | None = None,
    discount: float | None = None,
    seed: int = 0,
    seeds: int | None = None,
    out: PathLike | None = None,
) -> Performance:
    """The real return of a saved agent.

    Args:
        run: The run's folder.
        env: Another environment of the same shape. Default: the run's own.
        episodes: How many to play. Default: as many as fit a budget of steps.
        discount: Default: the run's own. At any other there is no predicted value.
        seed: Seeds the episodes.
        seeds: How many of the run's agents to use. Default: all.
        out: The folder to write. Default: a new one under runs/.
    """
    trial = Trial.check(run, env, discount, seed, seeds, episodes)
    performance, _ = trial.perform(new_folder(out, "evaluate"))

    from dyna_cpm.evaluation.report import publish

    publish(performance, f"Evaluation of {run}", [])
    return performance
