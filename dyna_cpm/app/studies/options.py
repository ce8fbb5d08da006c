"""What options buy: in planning, in tabular learning, and for the Dyna agent."""

import math
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import jax
import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes

from dyna_cpm.app.config import Request
from dyna_cpm.app.runs.building import build_loop, build_source
from dyna_cpm.app.runs.plan import as_trained
from dyna_cpm.app.studies.parallel import fitted, run_all
from dyna_cpm.envs.builtin.four_rooms import GOALS, OPEN, STATE, four_rooms
from dyna_cpm.envs.catalog import find_env
from dyna_cpm.envs.mdp import Mdp
from dyna_cpm.envs.tabular import TabularEnv
from dyna_cpm.reporting.estimates import Estimate
from dyna_cpm.reporting.figures import BLUE, GREEN, GREY, ORANGE, band, panels
from dyna_cpm.reporting.report import Exhibit, publish
from dyna_cpm.reporting.summary import Summary
from dyna_cpm.rollout.exact import exact_values
from dyna_cpm.tabular import landmarks, solvers
from dyna_cpm.tabular.lifetime import lives
from dyna_cpm.tabular.option_learning import IntraOption, SmdpQLearning
from dyna_cpm.tabular.options import OptionModels, Options, option_mdp
from dyna_cpm.tabular.temporal import Table

DISCOUNT, LEARNED = 0.9, 0.9
SIZES = {"seeds": 4, "steps": 160_000}
BUDGETS = 2.0 ** np.arange(-4, 1)
TABULAR_STEPS, TABULAR_SEEDS = 40_000, 30


@dataclass(frozen=True)
class Learning:
    steps_to_learn: int | None
    """Of the shortest run whose mean over the seeds is 90% of the optimum, if any is."""
    real_value: Estimate
    predicted_value: Estimate


@dataclass(frozen=True, kw_only=True)
class OptionsStudy(Summary):
    optimal_value: float
    sweeps_with_options: int
    sweeps_without: int
    value_over_options: float
    landmark_steps: int
    landmark_steps_with_interruption: int
    intra_option_value_error: Estimate
    intra_option_model_error: Estimate
    with_options: Learning
    without: Learning


def run(request: Request, folder: Path) -> OptionsStudy:
    mdp, (figure, axes) = four_rooms(), panels(3, 2)
    optimal = solvers.start_value(mdp, solvers.optimal_values(mdp, DISCOUNT))
    smdp = option_mdp(mdp, Options.of(mdp, DISCOUNT, with_actions=False), DISCOUNT)
    sweeps = [_sweep(axes[0], mdp, "Actions"), _sweep(axes[1], smdp, "Options")]

    paths = [landmarks.walk(interrupts) for interrupts in (False, True)]
    for path, label, color in zip(
        paths, ["Whole options", "Interrupted"], [ORANGE, BLUE], strict=True
    ):
        axes[2].plot(*path.T, color=color, label=f"{label}: {len(path) - 1} steps")
    axes[2].scatter(*landmarks.LANDMARKS.T, color=GREY, zorder=3)
    axes[2].set(title="Landmarks", aspect="equal")
    _smdp_q_learning(axes[3], mdp)
    errors = _intra_option(axes[4], mdp)

    learning = []
    curves = run_all(partial(_train, request), [True, False], "Dyna")
    for (steps, real, predicted), label, color in zip(
        curves, ["Options", "Actions"], [BLUE, ORANGE], strict=True
    ):
        band(
            axes[5],
            steps.mean(1).tolist(),
            [*map(Estimate.of, real)],
            color=color,
            label=label,
            marker="o",
        )
        enough = steps.mean(1)[real.mean(1) >= LEARNED * optimal]
        needed = round(enough[0]) if len(enough) else None
        learning.append(Learning(needed, Estimate.of(real[-1]), Estimate.of(predicted[-1])))
    axes[5].axhline(optimal, color=GREY, linestyle="--", linewidth=1)
    axes[5].set(title="The Dyna agent", ylabel="Real value at the end of a run")
    for panel in axes[2:]:
        panel.legend(frameon=False, fontsize="small")

    summary = OptionsStudy(
        folder=folder,
        optimal_value=optimal,
        sweeps_without=sweeps[0],
        sweeps_with_options=sweeps[1],
        value_over_options=solvers.start_value(mdp, solvers.optimal_values(smdp, DISCOUNT)),
        landmark_steps=len(paths[0]) - 1,
        landmark_steps_with_interruption=len(paths[1]) - 1,
        intra_option_value_error=errors[0],
        intra_option_model_error=errors[1],
        with_options=learning[0],
        without=learning[1],
    )
    caption = "Four rooms with the goal G1, and landmarks. Steps are the environment's own."
    publish(summary, "Options", [Exhibit("options", figure, caption)])
    return summary


def _sweep(axes: Axes, mdp: Mdp, label: str) -> int:
    """Draws the values after two sweeps. Returns how many give every cell a value."""
    sweeps = list(
        solvers.value_iteration(mdp, DISCOUNT, np.eye(mdp.num_states)[STATE[GOALS["G1"]]])
    )
    axes.imshow(np.where(OPEN, 0.0, 1.0), cmap="Greys", vmax=1.5)
    rows, columns = np.nonzero(OPEN)
    axes.scatter(columns, rows, 220 * sweeps[1], color=BLUE, linewidths=0)
    axes.set_title(f"{label}: values after two sweeps")
    axes.axis("off")
    return 1 + int(np.all(sweeps, axis=1).argmax())


def _smdp_q_learning(axes: Axes, mdp: Mdp) -> None:
    both = Options.of(mdp, DISCOUNT)
    is_action = np.arange(both.policy.shape[1]) < mdp.num_actions
    sets = [
        ("Actions", ORANGE, both.available & is_action, 1 / 8),
        ("Options", BLUE, both.available & ~is_action, 1 / 16),
        ("Both", GREEN, both.available, 1 / 8),
    ]
    env, steps = TabularEnv.from_mdp(mdp), np.linspace(0, TABULAR_STEPS, 21)[1:]
    for label, color, available, rate in sets:
        table = Table.zeros(available.shape, rate, 0.0)
        agent = SmdpQLearning(table, both._replace(available=available), DISCOUNT)
        _, record = lives(env, agent, TABULAR_STEPS, np.arange(TABULAR_SEEDS), len(steps))
        rates = 1000 * np.asarray(record.episodes).T / steps[0]
        band(axes, steps.tolist(), [*map(Estimate.of, rates)], color=color, label=label)
    axes.set(title="SMDP Q-learning", ylabel="Goals in 1,000 steps")


def _intra_option(axes: Axes, mdp: Mdp) -> list[Estimate]:
    """Mean errors of the options' values, and of their arrivals summed over the states."""
    options, env = Options.of(mdp, DISCOUNT), TabularEnv.from_mdp(mdp)
    models, steps, curves = OptionModels.of(mdp, options, DISCOUNT), [20_000, 80_000, 320_000], []
    values = models.values(solvers.optimal_values(mdp, DISCOUNT))
    scored = options.available & (np.arange(values.shape[1]) >= mdp.num_actions)
    for length in steps:
        agent = IntraOption.of(options, DISCOUNT)
        learned, _ = jax.device_get(lives(env, agent, length, np.arange(4)))
        gaps = (
            np.abs(learned.values.values - values),
            np.abs(learned.arrival.values - models.arrival).sum(-1),
        )
        curves.append([Estimate.of(gap[:, scored].mean(1)) for gap in gaps])
    for curve, label in zip(zip(*curves, strict=True), ["Values", "Models"], strict=True):
        band(axes, steps, curve, marker="o", label=label)
    axes.set(
        title="Intra-option learning", ylabel="Mean error, from random actions", ylim=(0, None)
    )
    return curves[-1]


def _train(request: Request, with_options: bool) -> Float[np.ndarray, "3 budgets seeds"]:
    """Environment steps, real values and predicted values, at the end of runs of each length.

    Schedules stretch with a run, so the middle of a long one says little about a short one.
    """
    entry = find_env("four-rooms")
    mdp, longest = entry.table("options"), request.resolve(entry, SIZES).updates
    experiment = request.resolve(entry, SIZES, {"options": with_options})
    env, points = as_trained(entry, experiment).build(), []
    if with_options:
        mdp = option_mdp(mdp, Options.of(mdp, DISCOUNT), DISCOUNT)
    for share in BUDGETS:
        # Both make about as many updates for each of the environment's steps.
        steps = math.ceil(share * longest) * experiment.acting.steps_per_round
        sized = experiment.model_copy(update={"steps": steps})
        ((agents, metrics),) = fitted(build_loop(build_source(env, None, sized), sized))
        points.append([metrics["env_steps"], *exact_values(agents, [mdp] * sized.seeds, DISCOUNT)])
    return np.swapaxes(points, 0, 1)
