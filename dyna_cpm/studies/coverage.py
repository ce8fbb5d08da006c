"""Are `improve`'s intervals honest and its policies safe, over random MDPs, loggers and sizes?"""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from dyna_cpm.envs.layered import layered_mdp
from dyna_cpm.evaluation.figures import BLUE, GREY, ORANGE, panels
from dyna_cpm.evaluation.report import Exhibit, publish
from dyna_cpm.evaluation.summary import DETAIL, Summary
from dyna_cpm.studies.log_trials import Problem, Result, Tally, attempt
from dyna_cpm.studies.parallel import run_all
from dyna_cpm.studies.simulated_logs import KINDS, as_log, partly_right, simulated_columns
from dyna_cpm.training.experiment import Request

DEFAULTS = {"env": "", "seeds": 120, "discount": 1.0}
EPSILONS = (0.0, 0.05, 0.1, 0.2, 0.5, 1.0)
SMALL_LOG = 1000


@dataclass(frozen=True, kw_only=True)
class CoverageStudy(Summary):
    overall: Tally
    small_logs: Tally | None
    large_logs: Tally | None
    results: list[Result] = field(metadata=DETAIL)


def draw(seed: int, discount: float) -> Problem:
    """From 100 to 10,000 episodes, from no exploration to uniform, and each kind of log in turn."""
    rng, mdp = np.random.default_rng([seed, 1]), layered_mdp(seed)
    behavior = partly_right(mdp, discount, rng.random(), rng.choice(EPSILONS), seed)
    if rng.random() < 0.25:
        behavior = behavior._replace(intent=rng.dirichlet(np.ones(mdp.num_actions), mdp.num_states))
    columns = simulated_columns(
        mdp, behavior, round(10 ** rng.uniform(2, 4)), KINDS[seed % 3], seed
    )
    return Problem.tabular(as_log(columns), mdp, behavior, discount)


def run(request: Request, folder: Path) -> CoverageStudy:
    settings = request.over(DEFAULTS)
    seeds = range(settings.seed, settings.seed + settings.seeds)
    results = run_all(lambda s: attempt(draw(s, settings.discount), request, s), seeds, "logs")
    small, large = (
        [r for r in results if (r.episodes < SMALL_LOG) == side] for side in (True, False)
    )
    summary = CoverageStudy(
        folder=folder,
        overall=Tally.of(results),
        small_logs=Tally.of(small) if small else None,
        large_logs=Tally.of(large) if large else None,
        results=results,
    )

    figure, (errors, gains) = panels(2)
    for result in results:
        half = result.predicted_value.high - result.predicted_value.mean
        color = BLUE if Tally.of([result]).coverage else ORANGE
        errors.errorbar(result.episodes, result.error, half, fmt=".", color=color, linewidth=0.8)
    gains.scatter([r.episodes for r in results], [r.gap_closed for r in results], 12, color=BLUE)
    for axes, label in [(errors, "Predicted minus real value"), (gains, "Share of the gap closed")]:
        axes.axhline(0, color=GREY, linestyle="--", linewidth=1)
        axes.set(xscale="log", xlabel="Episodes in the log", ylabel=label)
    caption = "One point for each log. Orange intervals miss the real value."
    publish(summary, "Coverage and safety", [Exhibit("coverage", figure, caption)])
    return summary
