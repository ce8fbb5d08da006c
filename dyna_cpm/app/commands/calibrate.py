"""`calibrate`: predicted against realised values."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from dyna_cpm.app.commands.in_env import Evaluation
from dyna_cpm.app.commands.on_log import Contender, refuse_flags, users_models
from dyna_cpm.app.jax_setup import command
from dyna_cpm.app.runs.run_folder import RunFolder
from dyna_cpm.core.errors import UserError
from dyna_cpm.core.storage import PathLike, check_vacant, new_folder
from dyna_cpm.data.layout import Layout, Names, Renames, Source
from dyna_cpm.reporting.calibration import Bin, by_decile, judge, mean_gap
from dyna_cpm.reporting.performance import Performance
from dyna_cpm.reporting.summary import DETAIL

if TYPE_CHECKING:
    from dyna_cpm.ope.assessing import Assessed
    from dyna_cpm.ope.summaries import LogCalibration

RECORDED_STEPS = 1000


@dataclass(frozen=True, kw_only=True)
class Calibration(Performance):
    calibration_error: float
    """The mean absolute gap between prediction and return, over the deciles."""
    deciles: list[Bin] = field(metadata=DETAIL)


@command
def calibrate(
    run: PathLike,
    *,
    env: Any = None,
    log: Source | None = None,
    episodes: int | None = None,
    discount: float | None = None,
    seed: int = 0,
    seeds: int | None = None,
    columns: Renames = None,
    observations: Names = None,
    categories: Names = None,
    decimal: str | None = None,
    last_row_ends: bool = False,
    drop_incomplete: bool = False,
    out: PathLike | None = None,
) -> "Calibration | LogCalibration":
    """Predicted against realised values, at the start and in every state visited.

    Args:
        run: The run's folder.
        env: Another environment of the same shape. Default: the run's own.
        log: Take the realised values from this log, and play nothing.
        episodes: How many to play. Default: as many as fit a budget of steps.
        discount: Must be the run's own, which is the default.
        seed: Seeds the episodes, or the models of the log.
        seeds: How many of a trained run's agents to use. Default: all.
        columns: The log's own column names, as in action=choice,reward=profit,prob_=p_.
        observations: The columns seen before acting, or patterns such as x_*. Default: obs_*.
        categories: Observation columns whose numbers are labels, not quantities.
        decimal: The log's decimal mark, where the file leaves it in doubt.
        last_row_ends: Every episode really ended at its last row.
        drop_incomplete: Leave out the rows that lack an action or a reward.
        out: The folder to write. Default: a new one under runs/.
    """
    check_vacant(out)
    own = RunFolder.open(run).read_experiment().discount
    if discount not in (None, own):
        raise UserError(
            f"--discount is {discount}, but {run} predicts values at {own}. Leave it out."
        )
    if log is None:
        summary = _in_env(Evaluation.check(run, env, discount, seed, seeds, episodes), out)
    else:
        refuse_flags("does not go with --log", env=env, episodes=episodes)
        layout = Layout.of(
            columns, observations, categories, decimal, last_row_ends, drop_incomplete
        )
        assessed = Contender.of(run, seeds).assess(log, layout, own, seed, users_models(None, None))
        summary = _on_log(assessed, own, out)

    from dyna_cpm.reporting.figures import panels, reliability
    from dyna_cpm.reporting.report import Exhibit, publish

    figure, (axes,) = panels(1)
    reliability(axes, summary.deciles, "Value of the states visited")
    caption = (
        "States by decile of predicted value, against the mean discounted return that followed, "
        "with 95% intervals. A point below the dashed line is a promise that was not kept."
    )
    publish(summary, f"Calibration of {run}", [Exhibit("calibration", figure, caption)])
    return summary


def _in_env(evaluation: Evaluation, out: PathLike | None) -> Calibration:
    recorded = min(evaluation.env.spec.time_limit, RECORDED_STEPS)
    performance, played = evaluation.perform(new_folder(out, "calibrate"), recorded)
    episode = np.flatnonzero(played.alive) // played.alive.shape[-1]
    returns = played.returns + played.beyond
    deciles = by_decile(played.predicted[played.alive], returns[played.alive], episode)
    return Calibration(**vars(performance), calibration_error=mean_gap(deciles), deciles=deciles)


def _on_log(assessed: "Assessed", discount: float, out: PathLike | None) -> "LogCalibration":
    from dyna_cpm.ope.diagnostics import value_deciles
    from dyna_cpm.ope.scores import Scores
    from dyna_cpm.ope.statements import assumptions, cautions
    from dyna_cpm.ope.summaries import LogCalibration

    candidate, engine, valuation, behavior = assessed
    log, starts = candidate.log, candidate.log.starts
    if candidate.promise is None:
        values = [policy.decide(starts >= 0)[1][starts] for policy in candidate.policies]
        predicted = Scores(log, np.mean(values, axis=0))
    else:
        predicted = Scores(log, np.full(len(starts), candidate.promise.mean))
    error = (predicted - valuation.headline).estimate
    verdict, sentence = judge(error, behavior.by_episode)
    deciles = value_deciles(engine, candidate.policies, valuation, discount)
    return LogCalibration(
        folder=new_folder(out, "calibrate"),
        notes=[sentence, *cautions(engine, valuation), *candidate.notes],
        verdict=verdict,
        predicted_value=candidate.promise or predicted.estimate,
        realised_value=valuation.headline.estimate,
        error=error,
        calibration_error=mean_gap(deciles),
        discount=discount,
        episodes=len(starts),
        deciles=deciles,
        assumptions=assumptions(engine),
    )
