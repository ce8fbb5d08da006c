"""`improve` on logs of MDPs that others wrote, of CartPole, and of a lasting hidden cause."""

import itertools
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from dyna_cpm.app.config import Request
from dyna_cpm.app.studies.log_problems import PROBLEMS
from dyna_cpm.app.studies.log_trials import Result, Tally, attempt
from dyna_cpm.app.studies.parallel import run_all
from dyna_cpm.reporting.figures import BLUE, GREEN, GREY, panels
from dyna_cpm.reporting.report import Exhibit, publish
from dyna_cpm.reporting.summary import DETAIL, Summary

DEFAULTS = {"env": "", "seeds": 5}


@dataclass(frozen=True, kw_only=True)
class LogsStudy(Summary):
    frozen_lake: Tally
    taxi: Tally
    cliff_walking: Tally
    icu_sepsis: Tally
    cart_pole: Tally
    lasting_cause: Tally
    results: dict[str, list[Result]] = field(metadata=DETAIL)


def run(request: Request, folder: Path) -> LogsStudy:
    settings = request.over(DEFAULTS)
    seeds = range(settings.seed, settings.seed + settings.seeds)
    jobs = list(itertools.product(seeds, PROBLEMS))
    found = run_all(lambda job: attempt(PROBLEMS[job[1]](job[0]), request, job[0]), jobs, "logs")
    results = {name: found[index :: len(PROBLEMS)] for index, name in enumerate(PROBLEMS)}
    tallies = {name: Tally.of(draws) for name, draws in results.items()}
    summary = LogsStudy(folder=folder, notes=[], results=results, **tallies)

    figure, axes = panels(3, 2)
    for panel, (name, draws) in zip(axes, results.items(), strict=True):
        values = [r.learned.predicted_value for r in draws]
        means, arms = [x.mean for x in values], [(x.mean - x.low, x.high - x.mean) for x in values]
        style = {"fmt": "o", "capsize": 3, "color": BLUE, "label": "Reported"}
        panel.errorbar(seeds, means, np.transpose(arms), **style)
        real = [r.learned.real_value for r in draws]
        panel.plot(seeds, real, "x", color=GREEN, zorder=3, label="Real")
        panel.plot(seeds, [r.behavior_value for r in draws], "v", color=GREY, label="Behavior")
        panel.axhline(draws[0].optimal_value, color=GREY, linestyle="--", label="Optimal")
        panel.set(
            title=name.replace("_", " "),
            xlabel="Seed",
            ylabel="Value",
            xticks=seeds[:: 1 + len(seeds) // 10],
        )
    figure.legend(
        *axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False
    )
    caption = "Each seed draws a log. Bars are the reported 95% intervals."
    publish(summary, "Policies from logs", [Exhibit("logs", figure, caption)])
    return summary
