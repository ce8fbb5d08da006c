"""The paper's table 2, measured on AvoidFuzzyBear with and without distractors."""

import timeit
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from dyna_cpm.agent.policy import AgentPolicy
from dyna_cpm.app.config import Request
from dyna_cpm.app.studies.learners import Curve, compare
from dyna_cpm.core import trees
from dyna_cpm.core.settings import BACKDOORS
from dyna_cpm.core.types import NEVER_LOGIT, Percept
from dyna_cpm.envs.builtin.bears import HUG, START, VISIT_FOREST, bear_mdp
from dyna_cpm.envs.mdp import Mdp
from dyna_cpm.reporting.estimates import Estimate
from dyna_cpm.reporting.figures import BLUE, ORANGE, panels
from dyna_cpm.reporting.report import Exhibit, Listing, publish
from dyna_cpm.reporting.summary import DETAIL, Summary
from dyna_cpm.search.simulate import simulate

SIZES = {
    "steps": 100_000,
    "seeds": 4,
    "network": {"width": 32, "model_width": 32},
    "replay": {"capacity": 50_000, "windows": 16, "window_length": 4},
    "simulation": {"depth": 2},
    "optimizer": {"learning_rate": 0.01},
}
PAPER = {"steps": 500_000, "seeds": 8, "network": {"width": 128, "model_width": 128}}
KINDS = (*BACKDOORS, "none")
DISTRACTORS, SIMULATIONS, DEPTH = 40, 4096, 8
HUGGING = 0.25
"""The true return of the plan: visit the forest, and hug whatever comes."""
COLUMNS = {
    "real_value": "Real value",
    "value_error": "Error of the predicted value",
    "plan_error": "Error for 'forest, then hug'",
    "return_variance": "Variance of that return",
    "state_variance": "Variance of h",
    "steps_per_microsecond": "Million simulated steps a second",
}


@dataclass(frozen=True)
class Measured:
    real_value: Estimate
    value_error: Estimate
    plan_error: Estimate
    return_variance: Estimate
    state_variance: Estimate
    steps_per_microsecond: Estimate


@dataclass(frozen=True, kw_only=True)
class BackdoorsStudy(Summary):
    seeds: int
    plain: dict[str, Measured] = field(metadata=DETAIL)
    distracted: dict[str, Measured] = field(metadata=DETAIL)


def run(request: Request, folder: Path) -> BackdoorsStudy:
    seeds, bear = request.over(SIZES, {"env": ""}).seeds, bear_mdp(can_stay_home=True)
    learners, tables = {kind: {"backdoor": kind} for kind in KINDS}, {}
    for name, copies in [("plain", 1), ("distracted", DISTRACTORS)]:
        curves = compare(learners, [with_distractors(bear, copies)] * seeds, request, SIZES, 1)
        tables[name] = {kind: _measure(curve, copies) for kind, curve in curves.items()}

    figure, axes = panels(3, 2)
    for panel, (key, title) in zip(axes, COLUMNS.items(), strict=True):
        for shift, color, (name, table) in zip((-0.15, 0.15), (BLUE, ORANGE), tables.items()):  # noqa: B905
            points: list[Estimate] = [getattr(row, key) for row in table.values()]
            means, errors = [x.mean for x in points], [x.high - x.mean for x in points]
            places = np.arange(len(KINDS)) + shift
            panel.errorbar(means, places, xerr=errors, fmt="o", color=color, label=name)
        names = KINDS if panel in axes[::3] else []
        panel.set(title=title, yticks=range(len(KINDS)), yticklabels=names, ylim=(len(KINDS), -1))
    axes[0].legend(frameon=False, loc="upper left")
    listings = [
        Listing(
            name.capitalize(),
            f"Means of {seeds} seeds.",
            ["Backdoor", *COLUMNS.values()],
            [[kind, *(f"{x.mean:.3f}" for x in vars(row).values())] for kind, row in rows.items()],
        )
        for name, rows in tables.items()
    ]
    notes = [
        f"{kind}: 'forest, then hug' is off by {tables['plain'][kind].plan_error.mean:+.2f}, "
        f"and with distractors by {tables['distracted'][kind].plan_error.mean:+.2f}."
        for kind in KINDS
    ]
    summary = BackdoorsStudy(folder=folder, notes=notes, seeds=seeds, **tables)
    caption = f"Distracted: each state shows one of {DISTRACTORS} backgrounds, drawn at every step."
    publish(summary, "The backdoors compared", [Exhibit("backdoors", figure, caption)], listings)
    return summary


def with_distractors(mdp: Mdp, copies: int) -> Mdp:
    """State s becomes s * copies + d, where d is drawn anew at each step and changes nothing."""
    assert mdp.behavior is not None

    def spread(table: np.ndarray) -> np.ndarray:
        return table.repeat(copies, 0).repeat(copies, -1)

    outcomes = mdp.next_state.shape[-1]
    return replace(
        mdp,
        probability=spread(mdp.probability) / copies,
        next_state=spread(mdp.next_state) * copies + np.tile(np.arange(copies), outcomes),
        reward=spread(mdp.reward),
        ends=spread(mdp.ends),
        start=mdp.start.repeat(copies) / copies,
        behavior=mdp.behavior._replace(intent=mdp.behavior.intent.repeat(copies, 0)),
    )


def _measure(curve: Curve, copies: int) -> Measured:
    rows, keys = [], jax.random.split(jax.random.key(0), SIMULATIONS)
    for seed in range(trees.count(curve.agents)):
        simulations = partial(_hug, trees.select(curve.agents, seed), START * copies, keys)
        returns, h, _ = jax.device_get(simulations())
        seconds = timeit.repeat(lambda f=simulations: jax.block_until_ready(f()), number=1)
        speed = SIMULATIONS * DEPTH / min(seconds) / 1e6
        rows.append([returns.mean() - HUGGING, returns.var(), h.var(0).mean(), speed])
    columns = curve.real[-1], curve.predicted[-1] - curve.real[-1], *np.array(rows, float).T
    return Measured(*map(Estimate.of, columns))


@jax.jit
@partial(jax.vmap, in_axes=(None, None, 0))
def _hug(
    policy: AgentPolicy, start: Int[Array, ""], key: PRNGKeyArray
) -> tuple[Float[Array, ""], Float[Array, "H"], Float[Array, ""]]:
    """The return and the second h. The later steps are simulated only to be timed."""
    agent, (draw_key, key) = policy.agent, jax.random.split(key)
    s, _ = agent.perceive((), Percept(start, jnp.array(True), jnp.array(0)))
    always = jnp.where(jnp.arange(2) == HUG, 0.0, NEVER_LOGIT)
    draws = jax.random.uniform(draw_key, (DEPTH, 2))
    h, (reward, *_), *_ = simulate(agent, lambda *_: always, s, jnp.array(VISIT_FOREST), draws, key)
    return reward[:2].sum(), h[1], reward[-1]
