"""What simulation and causal correctness each buy online, at equal environment steps."""

import math
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from dyna_cpm.app.config import Request
from dyna_cpm.app.runs.building import build_loop, build_source
from dyna_cpm.app.studies.learners import LEARNERS
from dyna_cpm.app.studies.parallel import check_not_stopped, run_all
from dyna_cpm.envs.catalog import find_env
from dyna_cpm.reporting.estimates import Estimate, interquartile_mean
from dyna_cpm.reporting.figures import LEARNER_STYLE, band, panels, point_intervals
from dyna_cpm.reporting.report import Exhibit, Listing, publish
from dyna_cpm.reporting.summary import DETAIL, Summary
from dyna_cpm.rollout.evaluation import play

SIZES = {"steps": 400_000, "seeds": 3}
ENVS = ("mini-pacman", "minatar:breakout", "minatar:space_invaders")
NAMES = ("causal", "non_causal", "one_step", "no_simulation")
POINTS = 20


class Run(NamedTuple):
    curve: list[float]
    score: float
    value_error: float


@dataclass(frozen=True)
class Standing:
    score: Estimate
    """The interquartile mean of scores, each as a share of its game's mean over all learners."""
    lead_of_causal: Estimate
    value_error: Estimate
    """Predicted minus real value, as a share of the real one."""
    scores: dict[str, list[float]] = field(metadata=DETAIL)


@dataclass(frozen=True, kw_only=True)
class OnlineStudy(Summary):
    seeds: int
    env_steps: int
    causal: Standing
    non_causal: Standing
    one_step: Standing
    no_simulation: Standing


def run(request: Request, folder: Path) -> OnlineStudy:
    settings = request.over(SIZES, {"env": ""})
    jobs = list(product(range(settings.seed, settings.seed + settings.seeds), NAMES, ENVS))
    runs = run_all(lambda job: _train(request, *job), jobs, "online")

    def table(column: list) -> Float[np.ndarray, "learners envs seeds ..."]:
        by_seed = np.reshape(column, (settings.seeds, len(NAMES), len(ENVS), *np.shape(column)[1:]))
        return np.moveaxis(by_seed, 0, 2)

    curves, scores, errors = (table(list(column)) for column in zip(*runs, strict=True))
    shares = scores / scores.mean((0, 2), keepdims=True)
    standings = {
        name: Standing(
            interquartile_mean(shares[index]),
            interquartile_mean(shares[0], shares[index]) if index else Estimate(0, 0, 0),
            interquartile_mean(errors[index]),
            dict(zip(ENVS, scores[index].tolist(), strict=True)),
        )
        for index, name in enumerate(NAMES)
    }
    notes = [_verdict(name, standings[name].lead_of_causal) for name in NAMES[1:]]
    summary = OnlineStudy(
        folder=folder, notes=notes, seeds=settings.seeds, env_steps=settings.steps, **standings
    )

    figure, axes = panels(2, 2)
    steps = settings.steps * (np.arange(curves.shape[-1]) + 0.5) / curves.shape[-1]
    for panel, env, by_learner in zip(axes, ENVS, curves.swapaxes(0, 1), strict=False):
        for name, curve in zip(NAMES, by_learner, strict=True):
            label, color = LEARNER_STYLE[name]
            points = [interquartile_mean(seeds[None]) for seeds in curve.T]
            band(panel, steps.tolist(), points, color=color, label=label)
        panel.set(title=env, ylabel="Training score")
    axes[0].legend(frameon=False)
    point_intervals(axes[-1], {name: standing.score for name, standing in standings.items()})
    axes[-1].set(title="Final score, all games", xlabel="Share of the mean over learners")
    caption = f"Interquartile means of {settings.seeds} seeds, with 95% bootstrap intervals."
    rows = [
        [LEARNER_STYLE[name][0], *(", ".join(f"{x:.3g}" for x in seeds) for seeds in by_env)]
        for name, by_env in zip(NAMES, scores, strict=True)
    ]
    listing = Listing("Final scores", "Each seed's, without exploration.", ["Learner", *ENVS], rows)
    publish(summary, "The agent and its ablations", [Exhibit("online", figure, caption)], [listing])
    return summary


def _train(request: Request, seed: int, name: str, env_name: str) -> Run:
    entry = find_env(env_name)
    experiment = request.resolve(entry, SIZES, LEARNERS[name])
    experiment, env = experiment.model_copy(update={"seed": seed, "seeds": 1}), entry.build()
    loop, curve = build_loop(build_source(env, None, experiment), experiment), [0.0]
    state = loop.init()
    for state, metrics in loop.fit(state, chunk=math.ceil(experiment.updates / POINTS)):  # noqa: B007, B020
        check_not_stopped()
        curve.append(float(np.nan_to_num(metrics["training_score"][0], nan=curve[-1])))
    played = play(env, loop.policy(state), experiment.discount, seed)
    error = played.predicted.mean() / (played.returns.mean() or 1) - 1
    return Run(curve[1:], float(played.score.mean()), float(error))


def _verdict(name: str, lead: Estimate) -> str:
    relation = "beats" if lead.low > 0 else "loses to" if lead.high < 0 else "cannot be told from"
    label = LEARNER_STYLE[name][0].lower()
    return f"The default agent {relation} the {label} ablation: its lead is {lead}."
