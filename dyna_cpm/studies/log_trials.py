"""Runs `improve` on a log whose truth is known, and tallies how it did."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from jaxtyping import Float

from dyna_cpm.envs.mdp import Mdp, TableBehavior
from dyna_cpm.evaluation.estimates import Estimate
from dyna_cpm.logs.log import Log
from dyna_cpm.ope.ensemble import Ensemble
from dyna_cpm.ope.env_terms import tabulate
from dyna_cpm.ope.evidence import Evidence
from dyna_cpm.ope.improvement import improve_on, resolve
from dyna_cpm.runtime import prepare_jax
from dyna_cpm.settings import LogExperiment
from dyna_cpm.spec import EnvSpec
from dyna_cpm.tabular.solvers import optimal_values, policy_values, start_value
from dyna_cpm.training.experiment import Request

HARM = 0.05
"""A policy harms if it is worse than the behavior by this share of the gap to the optimum."""
ROUNDING = 1e-6

BatchPolicy = Callable[[np.ndarray], Float[np.ndarray, "N A"]]
"""From an environment's observations to action probabilities."""


@dataclass(frozen=True)
class Problem:
    """A log, and the means to check what is learned from it."""

    log: Log
    discount: float
    behavior_value: float
    optimal_value: float
    real_value: Callable[[BatchPolicy], float]
    spec: EnvSpec

    @classmethod
    def tabular(cls, log: Log, mdp: Mdp, behavior: TableBehavior, discount: float) -> "Problem":
        def real_value(policy: BatchPolicy) -> float:
            return start_value(mdp, policy_values(mdp, policy(np.arange(mdp.num_states)), discount))

        achieved = start_value(mdp, policy_values(mdp, behavior.probabilities, discount))
        return cls(
            log,
            discount,
            achieved,
            start_value(mdp, optimal_values(mdp, discount)),
            real_value,
            mdp.spec,
        )


def real_value(problem: Problem, ensemble: Ensemble) -> float:
    policies = [partial(tabulate, ensemble, index, problem.spec) for index in range(len(ensemble))]
    return float(np.mean([problem.real_value(policy) for policy in policies]))


@dataclass(frozen=True)
class Result:
    episodes: int
    predicted_value: Estimate
    real_value: float
    behavior_value: float
    optimal_value: float
    estimator: str

    @property
    def gap(self) -> float:
        return self.optimal_value - self.behavior_value

    @property
    def gap_closed(self) -> float:
        """NaN where the behavior was optimal already."""
        return (self.real_value - self.behavior_value) / self.gap if self.gap > ROUNDING else np.nan

    @property
    def error(self) -> float:
        return self.predicted_value.mean - self.real_value


def attempt(problem: Problem, request: Request, seed: int) -> Result:
    """What `improve` does with this log, short of writing a report."""
    prepare_jax()
    evidence = Evidence.of(problem.log)
    settings = Request(request.file, request.file_name, {"seed": seed}, LogExperiment)
    improved = improve_on(
        evidence, resolve(settings, evidence, {"env": "", "discount": problem.discount})
    )
    return Result(
        len(problem.log.starts),
        improved.valuation.headline.estimate,
        real_value(problem, improved.ensemble),
        problem.behavior_value,
        problem.optimal_value,
        improved.valuation.chosen,
    )


@dataclass(frozen=True)
class Tally:
    draws: int
    coverage: float
    """The share of intervals that hold the real value."""
    harm_rate: float
    median_width: float
    mean_absolute_error: float
    median_gap_closed: float | None

    @classmethod
    def of(cls, results: list[Result]) -> "Tally":
        widths = np.array([r.predicted_value.high - r.predicted_value.low for r in results])
        errors = np.abs([r.error for r in results])
        closed = [r.gap_closed for r in results if np.isfinite(r.gap_closed)]
        harmed = [r.real_value < r.behavior_value - HARM * r.gap - ROUNDING for r in results]
        return cls(
            draws=len(results),
            coverage=float(np.mean(errors <= widths / 2 + ROUNDING)),
            harm_rate=float(np.mean(harmed)),
            median_width=float(np.median(widths)),
            mean_absolute_error=float(errors.mean()),
            median_gap_closed=float(np.median(closed)) if closed else None,
        )
