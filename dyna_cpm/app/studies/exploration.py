"""Deep sea: the Dyna agent with and without a bonus in its behavior, and tabular explorers."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Float

from dyna_cpm.app.config import Request
from dyna_cpm.app.studies.learners import ONLINE, compare
from dyna_cpm.app.studies.parallel import run_all
from dyna_cpm.core.presets import merge
from dyna_cpm.envs.builtin.deep_sea import deep_sea
from dyna_cpm.reporting.estimates import Estimate
from dyna_cpm.reporting.figures import band, panels
from dyna_cpm.reporting.report import Exhibit, publish
from dyna_cpm.reporting.summary import Summary
from dyna_cpm.tabular.baselines import METHODS, Task, start_values
from dyna_cpm.tabular.counts import BONUSES

SIZE, SOLVED = 15, 0.9
SIZES = {"steps": 50_000, "seeds": 10}
AGENTS = {
    "bonus": merge(ONLINE, {"bonus": "inverse-root"}),
    "epsilon": ONLINE,
}
LABELS = {"bonus": "1/sqrt(n) bonus in the behavior", "epsilon": "Epsilon alone"}
TABULAR = ("boss", "mbie", "r-max", *BONUSES, "dyna-q", "q-learning")


@dataclass(frozen=True)
class Standing:
    solved: int
    """Seeds whose policy is worth at least 0.9 of a possible 0.99."""
    real_value: Estimate
    largest_error: float
    """Of the predicted value, over the seeds."""

    @classmethod
    def of(cls, real: Float[np.ndarray, "N"], predicted: Float[np.ndarray, "N"]) -> "Standing":
        return cls(
            int(np.sum(real >= SOLVED)), Estimate.of(real), float(np.abs(predicted - real).max())
        )


@dataclass(frozen=True, kw_only=True)
class ExplorationStudy(Summary):
    seeds: int
    env_steps: int
    bonus: Standing
    epsilon: Standing
    tabular: dict[str, Standing]


def run(request: Request, folder: Path) -> ExplorationStudy:
    settings = request.over(SIZES, {"env": ""})
    seeds = settings.seed + np.arange(settings.seeds)
    curves = compare(
        AGENTS, [deep_sea(SIZE, seed) for seed in seeds.tolist()], request, SIZES, points=25
    )
    task = Task(deep_sea(SIZE), 1.0, np.zeros(0), settings.steps, 1, seeds)
    answers = run_all(lambda name: METHODS[name](task), TABULAR, "tabular")

    figure, (dyna, tabular) = panels(2)
    for name, curve in curves.items():
        band(dyna, curve.env_steps, [*map(Estimate.of, curve.real)], label=LABELS[name])
        dyna.plot(curve.env_steps, curve.predicted.mean(1), ":", color=dyna.lines[-1].get_color())
    dyna.set(title="The Dyna agent", ylabel="Real value; dotted, predicted")
    dyna.legend(frameon=False, fontsize="small", loc="center right")
    for name, (_, _, record) in zip(TABULAR, answers, strict=True):
        assert record is not None
        steps = np.linspace(0, settings.steps, record.reward.shape[1] + 1)[1:]
        tabular.plot(steps, (record.reward / np.maximum(record.episodes, 1)).mean(0), label=name)
    tabular.set(
        title="Tabular agents, while exploring", xlabel="Environment steps", ylabel="Return"
    )
    tabular.legend(frameon=False, fontsize="small", loc="center left", bbox_to_anchor=(1, 0.5))

    finals = {name: Standing.of(x.real[-1], x.predicted[-1]) for name, x in curves.items()}
    summary = ExplorationStudy(
        folder=folder,
        seeds=settings.seeds,
        env_steps=settings.steps,
        tabular={
            k: Standing.of(*start_values(task, x)) for k, x in zip(TABULAR, answers, strict=True)
        },
        bonus=finals["bonus"],
        epsilon=finals["epsilon"],
    )
    caption = f"Deep sea of size {SIZE}, {settings.seeds} seeds. No figure includes a bonus."
    publish(summary, "Exploring for an internal reward", [Exhibit("exploration", figure, caption)])
    return summary
