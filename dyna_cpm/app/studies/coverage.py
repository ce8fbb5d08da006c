"""Are `improve`'s intervals honest and its policies safe, over many kinds of log?"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from dyna_cpm.app.config import Request
from dyna_cpm.app.studies import hidden_problems as hidden
from dyna_cpm.app.studies import one_step_problems as one_step
from dyna_cpm.app.studies.log_trials import ROUNDING, Claim, Problem, Result, Tally, attempt
from dyna_cpm.app.studies.parallel import run_all
from dyna_cpm.app.studies.simulated_logs import KINDS, partly_right
from dyna_cpm.app.studies.worlds import World
from dyna_cpm.envs.builtin.layered import layered_mdp
from dyna_cpm.reporting.figures import BLUE, GREY, ORANGE, panels
from dyna_cpm.reporting.report import Exhibit, publish
from dyna_cpm.reporting.summary import DETAIL, Summary

DEFAULTS = {"env": "", "seeds": 120, "discount": 1.0}
EPSILONS = (0.0, 0.05, 0.1, 0.2, 0.5, 1.0)
SMALL_LOG = 1000


class Family(NamedTuple):
    draw: Callable[[int], Problem]
    share: float = 1.0
    """Of `--seeds`: families that need networks get fewer draws."""
    compares: bool = False


def layered(seed: int, discount: float = 1.0) -> Problem:
    """From 100 to 10,000 episodes, from no exploration to uniform, and each kind of log in turn."""
    rng, mdp = np.random.default_rng([seed, 1]), layered_mdp(seed)
    behavior = partly_right(mdp, discount, rng.random(), rng.choice(EPSILONS), seed)
    if rng.random() < 0.25:
        behavior = behavior._replace(intent=rng.dirichlet(np.ones(mdp.num_actions), mdp.num_states))
    episodes = round(10 ** rng.uniform(2, 4))
    return World(mdp, discount).problem(behavior, episodes, KINDS[seed % 3], seed)


_expert = partial(hidden.sepsis, incumbents=("expert",))
FAMILIES = {
    "layered": Family(layered),
    "launched_midway": Family(one_step.launched_midway),
    "rare_losses": Family(one_step.rare_losses),
    "skewed_costs": Family(one_step.skewed_costs),
    "downsampled": Family(one_step.downsampled),
    "nothing_hidden": Family(one_step.nothing_hidden),
    "mixed_lengths": Family(hidden.mixed_lengths),
    "logged_confounders": Family(one_step.logged_confounders, 1 / 6),
    "returning_users": Family(one_step.returning_users, 1 / 6),
    "good_logger": Family(one_step.good_logger, 1 / 12),
    "many_features": Family(one_step.many_features, 1 / 12),
    "first_visit": Family(hidden.first_visit, 1 / 12),
    "long_hidden_cause": Family(hidden.long_hidden_cause, 1 / 12),
    "lasting_cause": Family(hidden.lasting_cause, 1 / 6),
    "customers": Family(hidden.customers, 1 / 12),
    "sepsis_hidden": Family(hidden.sepsis, 1 / 10, compares=True),
    "sepsis_assisted": Family(
        partial(hidden.sepsis, incumbents=hidden.INCUMBENTS[:2], assist=True), 1 / 12
    ),
    "sepsis_seen": Family(partial(_expert, hidden=False, kind="propensity", epsilon=0.5), 1 / 12),
    "sepsis_propensities": Family(
        partial(_expert, kind="propensity", epsilon=0.05, episodes=1000), 1 / 12
    ),
    "sepsis_bare": Family(partial(_expert, kind="actions", epsilon=0.05, episodes=1000), 1 / 12),
}
UNCHECKABLE = "sepsis_bare"
"""Nothing in this log shows its hidden cause. Its verdict must be honest; no interval can be."""


@dataclass(frozen=True, kw_only=True)
class CoverageStudy(Summary):
    overall: Tally
    """Of all families but the uncheckable one."""
    small_logs: Tally | None
    large_logs: Tally | None
    """Of the layered family, below 1,000 episodes and from there on."""
    families: dict[str, Tally]
    results: dict[str, list[Result]] = field(metadata=DETAIL)


def run(request: Request, folder: Path) -> CoverageStudy:
    settings = request.over(DEFAULTS)
    families = FAMILIES | {"layered": Family(partial(layered, discount=settings.discount))}
    results: dict[str, list[Result]] = {}
    for name, family in families.items():
        if seeds := range(settings.seed, settings.seed + round(family.share * settings.seeds)):
            results[name] = run_all(partial(_attempt, family, request), seeds, name)
            # Compiled programs each hold memory maps, of which a process may have only so many.
            jax.clear_caches()
    return report(results, folder)


def _attempt(family: Family, request: Request, seed: int) -> Result:
    return attempt(family.draw(seed), request, seed, family.compares)


def report(results: dict[str, list[Result]], folder: Path) -> CoverageStudy:
    small, large = (
        [r for r in results["layered"] if (r.episodes < SMALL_LOG) == side]
        for side in (True, False)
    )
    summary = CoverageStudy(
        folder=folder,
        overall=Tally.of([r for name in results if name != UNCHECKABLE for r in results[name]]),
        small_logs=Tally.of(small) if small else None,
        large_logs=Tally.of(large) if large else None,
        families={name: Tally.of(draws) for name, draws in results.items()},
        results=results,
    )
    figure, (axes,) = panels(1)
    figure.set_size_inches(7, 1 + 0.3 * len(results))
    for row, draws in enumerate(results.values()):
        claims = [result.learned for result in draws]
        height = row + np.linspace(-0.25, 0.25, len(claims))
        colors = [BLUE if claim.holds else ORANGE for claim in claims]
        axes.scatter([np.clip(_place(x), -3, 3) for x in claims], height, 9, colors)
    axes.axvspan(-1, 1, color=GREY, alpha=0.12, linewidth=0)
    axes.set_yticks(range(len(results)), [name.replace("_", " ") for name in results])
    axes.set(xlabel="Real minus predicted value, in arms of the interval", xlim=(-3.1, 3.1))
    axes.invert_yaxis()
    caption = "One point for each log. The band is the 95% interval; points stop at 3 arms."
    publish(summary, "Coverage and safety", [Exhibit("coverage", figure, caption)])
    return summary


def _place(claim: Claim) -> float:
    value = claim.predicted_value
    arm = value.high - value.mean if claim.error < 0 else value.mean - value.low
    return -claim.error / max(arm, ROUNDING)
