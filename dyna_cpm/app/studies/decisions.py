"""Are budgets kept, do a few rules keep the gain, and do the intervals of `compare` hold?"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from dyna_cpm.app.config import Request
from dyna_cpm.app.studies import hidden_problems, one_step_problems
from dyna_cpm.app.studies.coverage import layered
from dyna_cpm.app.studies.log_trials import (
    ROUNDING,
    Columns,
    Player,
    Problem,
    attempt,
    learn,
    real_value,
)
from dyna_cpm.app.studies.parallel import run_all
from dyna_cpm.ope.assessing import assess
from dyna_cpm.ope.candidates import from_constant, from_ensemble
from dyna_cpm.ope.users_models import UsersModels
from dyna_cpm.reporting.report import publish
from dyna_cpm.reporting.summary import Summary

DEFAULTS = {"env": "", "seeds": 60}
FEATURES_SHARE = 1 / 5
"""Of `--seeds`: logs with features get fewer draws."""
BUDGET, RULES = 0.2, 8
COMPARED: dict[str, Callable[[int], Problem]] = {
    "layered": layered,
    "mixed_lengths": hidden_problems.mixed_lengths,
    "skewed_costs": one_step_problems.skewed_costs,
    "downsampled": one_step_problems.downsampled,
}


@dataclass(frozen=True)
class Spread:
    draws: int
    least: float
    median: float
    most: float

    @classmethod
    def of(cls, values: list[float]) -> "Spread":
        return cls(len(values), *np.quantile(values, [0, 0.5, 1]).tolist())


@dataclass(frozen=True)
class Coverage:
    intervals: int
    coverage: float

    @classmethod
    def of(cls, holds: list[bool]) -> "Coverage":
        return cls(len(holds), float(np.mean(holds)))


@dataclass(frozen=True, kw_only=True)
class DecisionsStudy(Summary):
    budgeted_share: Spread
    """On new rows, of the action that the full policy takes most, under a budget of 20%."""
    gain_kept_by_rules: Spread
    intervals: dict[str, Coverage]
    """Of the values with a budget and with rules, and of the differences in each family."""


def run(request: Request, folder: Path) -> DecisionsStudy:
    settings = request.over(DEFAULTS)
    seeds = range(settings.seed, settings.seed + settings.seeds)
    few = seeds[: max(1, round(FEATURES_SHARE * len(seeds)))]
    found = run_all(lambda seed: _constrained(request, seed), few, "budgets and rules")
    shares, kept, budget_holds, rules_hold, on_features = map(list, zip(*found, strict=True))
    holds = {"budget": budget_holds, "rules": rules_hold}
    holds["compare_features"] = [x for pairs in on_features for x in pairs]
    for name, draw in COMPARED.items():

        def one(seed: int, draw: Callable[[int], Problem] = draw) -> list[bool]:
            return _compared(draw(seed), request, seed)[0]

        holds[f"compare_{name}"] = [x for pairs in run_all(one, seeds, name) for x in pairs]
    summary = DecisionsStudy(
        folder=folder,
        budgeted_share=Spread.of(shares),
        gain_kept_by_rules=Spread.of(kept),
        intervals={name: Coverage.of(x) for name, x in holds.items()},
    )
    publish(summary, "Budgets, rules and comparisons", [])
    return summary


def _constrained(request: Request, seed: int) -> tuple[float, float, bool, bool, list[bool]]:
    problem, used = one_step_problems.simple_truth(seed), []

    def watched(player: Player) -> float:
        def decide(memory: Any, columns: Columns, previous: Any) -> tuple:
            policy, memory = player.decide(memory, columns, previous)
            used.append(policy.mean(0))
            return policy, memory

        return problem.real_value(Player(decide))

    watching = replace(problem, real_value=watched, probe=None)
    pairs, full = _compared(watching, request, seed, constants=problem)
    favourite = int(np.mean(used, axis=0).argmax())
    used.clear()
    budgeted = attempt(watching, request.under({"log": {"budget": {str(favourite): BUDGET}}}), seed)
    share = float(np.array(used)[:, favourite].mean())
    ruled = attempt(watching, request.under({"log": {"rules": RULES}}), seed).learned
    kept = (ruled.real_value - problem.behavior_value) / (full - problem.behavior_value)
    return share, kept, budgeted.learned.holds, ruled.holds, pairs


def _compared(
    problem: Problem, request: Request, seed: int, constants: Problem | None = None
) -> tuple[list[bool], float]:
    """A policy that was learned on this very log, and two constant ones. Also its real value."""
    log, ensemble = problem.log, learn(problem, request, seed).ensemble
    actions = [int(action) for action in log.schema.actions[:2]]
    candidates = [from_ensemble(ensemble, log), *(from_constant(str(x), log) for x in actions)]
    truths = [real_value(problem, ensemble)]
    truths += [
        (constants or problem).real_value(Player.always(x, problem.actions)) for x in actions
    ]
    valuations = [x.valuation for x in assess(candidates, problem.discount, seed, UsersModels())]
    holds = []
    for first, second in combinations(range(len(truths)), 2):
        gap = valuations[first].gain_over(valuations[second]).estimate
        holds.append(gap.low - ROUNDING <= truths[first] - truths[second] <= gap.high + ROUNDING)
    return holds, truths[0]
