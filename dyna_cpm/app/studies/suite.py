"""The default agent on other people's tasks, each trained as `train` would for a user."""

import time
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import numpy as np

from dyna_cpm.app.commands.train import train
from dyna_cpm.app.config import Request
from dyna_cpm.app.studies.suite_tasks import Task
from dyna_cpm.core.presets import Changes, merge
from dyna_cpm.reporting.performance import Performance
from dyna_cpm.reporting.report import Listing, publish
from dyna_cpm.reporting.summary import DETAIL, Summary

SEEDS = 3
HEADER = ["Task", "Steps", "Goal", "Scores", "Errors of the predicted value", "Minutes"]


class Run(NamedTuple):
    performance: Performance
    minutes: float


@dataclass(frozen=True)
class Standing:
    score: float
    """The mean over the seeds."""
    goal: float
    is_held_out: bool = field(metadata=DETAIL)
    env_steps: int = field(metadata=DETAIL)
    scores: list[float] = field(metadata=DETAIL)
    errors: list[float] = field(metadata=DETAIL)
    """Predicted minus real value, as a share of the real one."""
    verdicts: list[str] = field(metadata=DETAIL)
    minutes: list[float] = field(metadata=DETAIL)


@dataclass(frozen=True, kw_only=True)
class SuiteStudy(Summary):
    seeds: int
    tasks: dict[str, Standing]


def run(request: Request, folder: Path, tasks: dict[str, Task]) -> SuiteStudy:
    settings = request.over({"env": "", "seeds": SEEDS})
    seeds = range(settings.seed, settings.seed + settings.seeds)
    jobs = list(product(tasks, seeds))
    # In processes, since most of these environments step in Python.
    runs: Any = joblib.Parallel(min(joblib.cpu_count(), len(jobs)))(
        joblib.delayed(_train)(tasks[name], request.changes, seed, folder / f"{name}-{seed}")
        for name, seed in jobs
    )
    by_job = dict(zip(jobs, runs, strict=True))
    standings = {
        name: _standing(task, [by_job[name, seed] for seed in seeds])
        for name, task in tasks.items()
    }
    missed = [name for name, standing in standings.items() if standing.score < standing.goal]
    note = f"{len(tasks) - len(missed)} of {len(tasks)} tasks reach their goals."
    notes = [note, f"Short of it: {', '.join(missed)}."] if missed else [note]
    summary = SuiteStudy(folder=folder, notes=notes, seeds=len(seeds), tasks=standings)
    rows = [_row(name, standing) for name, standing in standings.items()]
    caption = "By seed. No default was tuned on a task marked *. Each run has a folder of its own."
    publish(summary, "The suite", [], [Listing("Scores", caption, HEADER, rows)])
    return summary


def _train(task: Task, changes: Changes, seed: int, out: Path) -> Run:
    began = time.monotonic()
    config = merge({"steps": task.steps}, changes, {"seed": seed, "seeds": 1})
    performance = train(task.env, config=config, out=out)
    return Run(performance, (time.monotonic() - began) / 60)


def _standing(task: Task, runs: list[Run]) -> Standing:
    results = [run.performance for run in runs]
    scores = [result.score.mean for result in results]
    return Standing(
        score=float(np.mean(scores)),
        goal=task.goal,
        is_held_out=task.is_held_out,
        env_steps=results[0].env_steps,
        scores=scores,
        errors=[*map(_relative_error, results)],
        verdicts=[str(result.verdict) for result in results],
        minutes=[run.minutes for run in runs],
    )


def _relative_error(result: Performance) -> float:
    """The real value includes the agent's own estimate of what follows a cut."""
    assert result.error and result.predicted_value
    return result.error.mean / (abs(result.predicted_value.mean - result.error.mean) or 1.0)


def _row(name: str, standing: Standing) -> list[str]:
    return [
        name + "*" * standing.is_held_out,
        f"{standing.env_steps:,}",
        f"{standing.goal:g}",
        ", ".join(f"{score:.4g}" for score in standing.scores),
        ", ".join(f"{error:+.1%}" for error in standing.errors),
        f"{max(standing.minutes):.1f}",
    ]
