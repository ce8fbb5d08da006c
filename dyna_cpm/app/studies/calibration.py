"""Predicted against real value, over random MDPs and behaviors from bad to good."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import scipy

from dyna_cpm.app.config import Request
from dyna_cpm.app.studies.learners import LEARNERS, compare
from dyna_cpm.envs.builtin.layered import layered_mdp
from dyna_cpm.envs.mdp import Mdp, TableBehavior
from dyna_cpm.reporting.estimates import Estimate
from dyna_cpm.reporting.figures import GREY, LEARNER_STYLE, diagonal, panels
from dyna_cpm.reporting.report import Exhibit, publish
from dyna_cpm.reporting.summary import DETAIL, Summary
from dyna_cpm.tabular.solvers import action_values, optimal_values, start_value

SIZES = {
    "steps": 150_000,
    "seeds": 6,
    "network": {"width": 32, "model_width": 32},
    "replay": {"capacity": 100_000, "windows": 16},
    "optimizer": {"learning_rate": 0.006},
}
SKILLS = {"worst": -30.0, "poor": -3.0, "uniform": 0.0, "decent": 3.0, "best": 30.0}
"""A behavior intends softmax(skill * Q*)."""
EPSILON = 0.2


@dataclass(frozen=True)
class Errors:
    """Means over the behaviors, with intervals over the MDPs. An error is predicted minus real."""

    real_value: Estimate
    predicted_value: Estimate
    absolute_error: Estimate
    regret: Estimate
    error_by_behavior: dict[str, Estimate] = field(metadata=DETAIL)


@dataclass(frozen=True, kw_only=True)
class CalibrationStudy(Summary):
    mdps: int
    env_steps: int
    causal: Errors
    non_causal: Errors
    h1: Errors
    one_step: Errors


def run(request: Request, folder: Path) -> CalibrationStudy:
    settings = request.over(SIZES, {"env": "", "discount": 1.0})
    mdps = [layered_mdp(settings.seed + index) for index in range(settings.seeds)]
    tasks = [_with_behavior(m, skill, settings.discount) for m in mdps for skill in SKILLS.values()]
    optimal = np.array([[start_value(m, optimal_values(m, settings.discount))] for m in mdps])
    learners = {name: LEARNERS[name] for name in ("causal", "non_causal", "h1", "one_step")}
    curves = compare(learners, tasks, request, SIZES, points=1)

    scatter, scatters = panels(len(curves), shared=True)
    by_behavior, (axes,) = panels(1)
    results = {}
    for panel, (name, curve) in zip(scatters, curves.items(), strict=True):
        label, color = LEARNER_STYLE[name]
        real, predicted = (x[-1].reshape(len(mdps), -1) for x in (curve.real, curve.predicted))
        errors = [Estimate.of(x) for x in (predicted - real).T]
        overall = real, predicted, abs(predicted - real), optimal - real
        results[name] = Errors(
            *(Estimate.of(x.mean(1)) for x in overall),
            error_by_behavior=dict(zip(SKILLS, errors, strict=True)),
        )
        panel.scatter(real, predicted, 16, color=color)
        panel.set(title=label, xlabel="Real value")
        spread = [error.high - error.mean for error in errors]
        means = [error.mean for error in errors]
        axes.errorbar(list(SKILLS), means, spread, color=color, marker="o", capsize=3, label=label)
    for panel in scatters:
        diagonal(panel)
    scatters[0].set_ylabel("Predicted value")
    axes.axhline(0, color=GREY, linestyle="--", linewidth=1)
    axes.set(xlabel="Behavior", ylabel="Predicted minus real value")
    axes.legend(frameon=False)

    steps = round(curves["causal"].env_steps[-1])
    summary = CalibrationStudy(folder=folder, mdps=len(mdps), env_steps=steps, **results)
    exhibits = [
        Exhibit("calibration", scatter, "One point for each MDP and behavior; true on the line."),
        Exhibit("by-behavior", by_behavior, "Mean error, with 95% intervals over the MDPs."),
    ]
    publish(summary, "Are the predicted values true?", exhibits)
    return summary


def _with_behavior(mdp: Mdp, skill: float, discount: float) -> Mdp:
    q = action_values(mdp, optimal_values(mdp, discount), discount)
    return replace(mdp, behavior=TableBehavior(scipy.special.softmax(skill * q, axis=-1), EPSILON))
