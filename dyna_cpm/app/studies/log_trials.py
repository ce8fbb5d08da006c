"""Runs `improve` on a log whose truth is known, and tallies how it did."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from dyna_cpm.app.config import Request
from dyna_cpm.core.settings import LogExperiment
from dyna_cpm.data.log import Log
from dyna_cpm.data.schema import Observations, Schema
from dyna_cpm.data.translation import placed
from dyna_cpm.ope.engine import constant_policy
from dyna_cpm.ope.ensemble import Ensemble
from dyna_cpm.ope.estimators import Valuation, value_of
from dyna_cpm.ope.improvement import Improved, improve_on
from dyna_cpm.ope.statements import Conclusion, conclude
from dyna_cpm.reporting.estimates import Estimate

HARM = 0.05
"""A policy harms if it is worse than the logger by this share of its gap to the optimum."""
ROUNDING = 1e-6

Columns = dict[str, np.ndarray]


class Player(NamedTuple):
    """A policy that is shown a log's columns, for N episodes at once."""

    decide: Callable[
        [Any, Columns, Int[np.ndarray, "N"] | None], tuple[Float[np.ndarray, "N A"], Any]
    ]
    """From its memory, the columns and the last actions (None at first), as in a `Decider`."""
    has_memory: bool = False

    @classmethod
    def of(cls, function: Callable[[Columns], Float[np.ndarray, "N A"]]) -> "Player":
        return cls(lambda _, columns, __: (function(columns), None))

    @classmethod
    def always(cls, action: int, actions: int) -> "Player":
        return cls.of(lambda columns: np.eye(actions)[np.full(rows_of(columns), action)])


@dataclass(frozen=True)
class Problem:
    """A log, and the means to check what is learned from it."""

    log: Log
    discount: float
    actions: int
    behavior_value: float
    optimal_value: float
    real_value: Callable[[Player], float]
    imitable_value: float | None = None
    """Where the logger saw more than the policy will: the value of a blind copy of it."""
    probe: int | None = None
    """An action to value as a policy of its own, because the log makes it look too good."""


def rows_of(columns: Columns) -> int:
    return len(next(iter(columns.values())))


def observations_of(schema: Schema, columns: Columns) -> Observations:
    """With -1 for a category that the log lacks."""
    seen = {}
    for feature in schema.features:
        seen[feature.name] = values = columns[feature.name]
        if feature.categories is not None:
            words, index = np.unique(values, return_inverse=True)
            seen[feature.name] = np.array([feature.codes.get(str(x), -1) for x in words])[index]
    return seen


def real_value(problem: Problem, ensemble: Ensemble) -> float:
    places = np.array(ensemble.schema.actions)

    def player(member: Any) -> Player:
        alone = Ensemble(ensemble.description, [member], ensemble.usual, ensemble.fingerprints)

        def decide(memory: Any, columns: Columns, previous: np.ndarray | None) -> tuple:
            rows = rows_of(columns)
            first = np.full(rows, previous is None)
            if previous is None:
                memory, previous = alone.blank_memory(rows), np.full(rows, places[0])
            seen, available = (
                observations_of(alone.schema, columns),
                np.ones((rows, len(places)), bool),
            )
            at = alone.situations(seen, available, first, np.searchsorted(places, previous))
            (policy,), _, memory = alone.step(memory, *at)
            return placed(policy, places, problem.actions), memory

        return Player(decide, ensemble.has_memory)

    return float(np.mean([problem.real_value(player(member)) for member in ensemble.members]))


@dataclass(frozen=True)
class Claim:
    """What was said of one policy, and what is true."""

    verdict: Conclusion
    predicted_value: Estimate
    real_value: float

    @property
    def error(self) -> float:
        return self.predicted_value.mean - self.real_value

    @property
    def holds(self) -> bool:
        value = self.predicted_value
        return value.low - ROUNDING <= self.real_value <= value.high + ROUNDING


@dataclass(frozen=True)
class Result:
    episodes: int
    method: str
    learned: Claim
    probe: Claim | None
    behavior_value: float
    optimal_value: float
    imitable_value: float | None
    comparisons: dict[str, float]
    """What other models claim for the learned policy."""
    seconds: float

    @property
    def gap(self) -> float:
        return self.optimal_value - self.behavior_value

    @property
    def gap_closed(self) -> float:
        """NaN where the behavior was optimal already."""
        gain = self.learned.real_value - self.behavior_value
        return gain / self.gap if self.gap > ROUNDING else np.nan

    @property
    def harms(self) -> bool:
        floor = min(x for x in (self.behavior_value, self.imitable_value) if x is not None)
        return self.learned.real_value < floor - HARM * (self.optimal_value - floor) - ROUNDING

    def is_false(self, claim: Claim) -> bool:
        return claim.verdict == "improved" and claim.real_value <= self.behavior_value + ROUNDING


def learn(problem: Problem, request: Request, seed: int) -> Improved:
    settings = Request(request.file, request.file_name, {"seed": seed}, LogExperiment)
    given = {"env": "", "discount": problem.discount}
    return improve_on(problem.log, settings.resolve_for(problem.log, given))


def attempt(problem: Problem, request: Request, seed: int, compare: bool = False) -> Result:
    """What `improve` does with this log, short of writing a report."""
    log, began = problem.log, time.perf_counter()
    improved = learn(problem, request, seed)
    seconds, engine, probe = time.perf_counter() - began, improved.engine, None
    if problem.probe is not None:
        constant = constant_policy(log, log.schema.actions.index(problem.probe))
        valuation = value_of(engine, [constant], np.ones((1, len(log.starts))), problem.discount)
        real = problem.real_value(Player.always(problem.probe, problem.actions))
        probe = _claim(improved, valuation, real)
    claims = engine.comparisons(improved.ensemble.members) if compare else {}
    claims["model"] = np.array(improved.valuation.scores["model"].mean)
    return Result(
        len(log.starts),
        engine.method,
        _claim(improved, improved.valuation, real_value(problem, improved.ensemble)),
        probe,
        problem.behavior_value,
        problem.optimal_value,
        problem.imitable_value,
        {name: float(np.mean(samples)) for name, samples in claims.items()},
        seconds,
    )


def _claim(improved: Improved, valuation: Valuation, real: float) -> Claim:
    value, behavior = valuation.headline, improved.behavior
    is_checkable = improved.engine.logger.backdoor != "fitted-behavior"
    gain = valuation.gain_over(behavior).estimate
    verdict = conclude(value.estimate, behavior.estimate, gain, is_checkable)
    return Claim(verdict, value.estimate, real)


@dataclass(frozen=True)
class Tally:
    draws: int
    coverage: float
    """The share of intervals that hold the learned policy's real value."""
    probe_coverage: float | None
    false_improved: float
    """The share of draws in which the learned policy or the probe got that verdict wrongly."""
    harm_rate: float
    median_width: float
    mean_absolute_error: float
    median_gap_closed: float | None

    @classmethod
    def of(cls, results: list[Result]) -> "Tally":
        learned, probes = [r.learned for r in results], [r.probe for r in results if r.probe]
        closed = [r.gap_closed for r in results if np.isfinite(r.gap_closed)]
        false = [any(r.is_false(x) for x in (r.learned, r.probe) if x) for r in results]
        widths = [x.predicted_value.high - x.predicted_value.low for x in learned]
        return cls(
            draws=len(results),
            coverage=float(np.mean([x.holds for x in learned])),
            probe_coverage=float(np.mean([x.holds for x in probes])) if probes else None,
            false_improved=float(np.mean(false)),
            harm_rate=float(np.mean([r.harms for r in results])),
            median_width=float(np.median(widths)),
            mean_absolute_error=float(np.mean([abs(x.error) for x in learned])),
            median_gap_closed=float(np.median(closed)) if closed else None,
        )
