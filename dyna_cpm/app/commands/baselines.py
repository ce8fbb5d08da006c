"""`baselines`: the classic tabular methods on an MDP, with the exact value of what they find."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field

from dyna_cpm.app.jax_setup import command, find_env, prepare_jax
from dyna_cpm.app.runs.plan import check_bounded
from dyna_cpm.core.errors import UserError, check, suggest
from dyna_cpm.core.settings import Count, Fraction, Seed
from dyna_cpm.core.storage import PathLike, check_vacant, new_folder
from dyna_cpm.reporting.estimates import Estimate
from dyna_cpm.reporting.summary import Summary
from dyna_cpm.tabular.behaviors import named_behavior
from dyna_cpm.tabular.solvers import optimal_values, start_value

FOUNDATIONS = (
    *("policy-evaluation", "td", "value-iteration", "linear-program"),
    *("q-learning", "dyna-q", "sparse-sampling", "uct"),
)
MAX_STEPS = 2**24
"""Counts are single-precision, and stop growing there."""


@dataclass(frozen=True)
class Result:
    """A value is None where it has no bound."""

    real_value: Estimate | None
    predicted_value: Estimate | None


@dataclass(frozen=True, kw_only=True)
class Baselines(Summary):
    env: str
    discount: float
    env_steps: int
    optimal_value: float
    methods: dict[str, Result]


@command
def baselines(
    env: PathLike,
    *,
    methods: str | Sequence[str] = FOUNDATIONS,
    steps: int = 100_000,
    samples: int = 200,
    behavior: str | None = None,
    epsilon: float | None = None,
    discount: float | None = None,
    seed: int = 0,
    seeds: int = 1,
    out: PathLike | None = None,
) -> Baselines:
    """The classic tabular methods on an MDP, with the exact value of what they find.

    Args:
        env: A built-in name, an MDP file or gymnasium:ID.
        methods: Names, with commas, or all. Default: all but r-max, mbie, boss and the bonuses.
        steps: Environment steps for each method that learns. Default: 100000.
        samples: Of each action in sparse-sampling, and simulations from each state in uct.
        behavior: What policy-evaluation and td evaluate. Default: the MDP's own, else uniform.
        epsilon: That behavior's chance of acting uniformly, in place of its own.
        discount: Default: the environment's own, else 0.99.
        seed: The first seed.
        seeds: How many runs of each method.
        out: The folder to write. Default: a new one under runs/.
    """
    check(Annotated[Count, Field(le=MAX_STEPS)], steps, "--steps")
    check(Annotated[int, Field(ge=1, le=100_000)], samples, "--samples")
    check(Annotated[int, Field(ge=1, le=1000)], seeds, "--seeds")
    check(Fraction, epsilon, "--epsilon")
    check(Fraction, discount, "--discount")
    check(Seed, seed, "--seed")
    check_vacant(out)
    entry = find_env(os.fspath(env))
    mdp, discount = entry.table("baselines"), entry.discount if discount is None else discount
    check_bounded(entry, discount)
    table = named_behavior(mdp, behavior or entry.own_behavior, epsilon, discount)

    from dyna_cpm.app.studies.parallel import run_all
    from dyna_cpm.tabular.baselines import METHODS, Task, start_values

    names = re.findall(r"[^\s,]+", methods) if isinstance(methods, str) else list(methods)
    names = list(METHODS) if names == ["all"] else list(dict.fromkeys(names))
    for name in (name for name in names or [""] if name not in METHODS):
        raise UserError(f"--methods: there is no '{name}'. {suggest(name, METHODS)}")
    prepare_jax()
    task = Task(mdp, discount, table.probabilities, steps, samples, seed + np.arange(seeds))

    def result(name: str) -> Result:
        pair = start_values(task, METHODS[name](task))
        return Result(*(Estimate.of(x) if np.isfinite(x).all() else None for x in pair))

    results = dict(zip(names, run_all(result, names, "methods"), strict=True))
    endless = [name for name, found in results.items() if found.real_value is None]
    summary = Baselines(
        folder=new_folder(out, f"baselines-{Path(entry.name).stem}"),
        notes=[f"The policy of {name} may never end, and has no finite value." for name in endless],
        env=entry.name,
        discount=discount,
        env_steps=steps,
        optimal_value=start_value(mdp, optimal_values(mdp, discount)),
        methods=results,
    )
    summary.write()
    return summary
