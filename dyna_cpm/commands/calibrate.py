"""`calibrate`: predicted against realised values."""

from dataclasses import dataclass, field

from dyna_cpm.commands.trial import Trial
from dyna_cpm.errors import UserError
from dyna_cpm.evaluation.calibration import Bin, by_decile
from dyna_cpm.evaluation.performance import Performance
from dyna_cpm.evaluation.summary import DETAIL
from dyna_cpm.storage import PathLike, new_folder

RECORDED_STEPS = 1000


@dataclass(frozen=True, kw_only=True)
class Calibration(Performance):
    calibration_error: float
    """The mean absolute gap between prediction and return, over the deciles."""
    deciles: list[Bin] = field(metadata=DETAIL)


def calibrate(
    run: PathLike,
    *,
    env: PathLike | None = None,
    episodes: int | None = None,
    discount: float | None = None,
    seed: int = 0,
    seeds: int | None = None,
    out: PathLike | None = None,
) -> Calibration:
    """Predicted against realised values, at the start and in every state visited.

    Args:
        run: The run's folder.
        env: Another environment of the same shape. Default: the run's own.
        episodes: How many to play. Default: as many as fit a budget of steps.
        discount: Must be the run's own, which is the default.
        seed: Seeds the episodes.
        seeds: How many of the run's agents to use. Default: all.
        out: The folder to write. Default: a new one under runs/.
    """
    trial = Trial.check(run, env, discount, seed, seeds, episodes)
    if trial.discount != trial.experiment.discount:
        raise UserError(
            f"--discount is {discount}, but {run} predicts values at {trial.experiment.discount}. "
            "Leave the flag out."
        )
    recorded = min(trial.env.spec.time_limit, RECORDED_STEPS)
    performance, played = trial.perform(new_folder(out, "calibrate"), recorded)
    steps = played.predicted, played.returns, played.alive
    deciles = by_decile(*(x.reshape(-1, x.shape[-1]) for x in steps))
    gap = sum(abs(b.predicted - b.realised.mean) * b.states for b in deciles) / played.alive.sum()
    calibration = Calibration(**vars(performance), calibration_error=float(gap), deciles=deciles)

    from dyna_cpm.evaluation.figures import panels, reliability
    from dyna_cpm.evaluation.report import Exhibit, publish

    figure, (axes,) = panels(1)
    reliability(axes, deciles, "Value of the states visited")
    caption = (
        "States by decile of predicted value, against the mean discounted return that followed, "
        "with 95% intervals. A point below the dashed line is a promise that was not kept."
    )
    publish(calibration, f"Calibration of {run}", [Exhibit("calibration", figure, caption)])
    return calibration
