"""Figures 4, 9 and 10: what converged models promise, by behavior and by exploration."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Float

from dyna_cpm.app.config import Request
from dyna_cpm.envs.builtin.bears import bear_mdp
from dyna_cpm.envs.mdp import Mdp, TableBehavior
from dyna_cpm.reporting.figures import GREY, LEARNER_STYLE, panels
from dyna_cpm.reporting.report import Exhibit, publish
from dyna_cpm.reporting.summary import Summary
from dyna_cpm.tabular import solvers
from dyna_cpm.tabular.partial_models import best_model_value

DEFAULTS = {"env": "", "seeds": 500, "discount": 1.0}
RANDOM_BEHAVIOR_EPSILON = 0.01
EPSILONS = np.linspace(0.01, 1, 34)


@dataclass(frozen=True)
class Promises:
    """Over the random behaviors: the highest value promised, and how often it is out of reach."""

    optimal_value: float
    highest_causal_value: float
    highest_non_causal_value: float
    causal_share_above_optimal: float
    non_causal_share_above_optimal: float


@dataclass(frozen=True, kw_only=True)
class ExactStudy(Summary):
    behaviors: int
    fuzzy_bear: Promises
    avoid_fuzzy_bear: Promises


def run(request: Request, folder: Path) -> ExactStudy:
    settings = request.over(DEFAULTS)
    rng, discount = np.random.default_rng(settings.seed), settings.discount
    by_behavior, scatters = panels(2)
    by_epsilon, curves = panels(2)
    promises = []
    for index, title in enumerate(["FuzzyBear", "AvoidFuzzyBear"]):
        mdp = bear_mdp(can_stay_home=bool(index))
        optimal = solvers.start_value(mdp, solvers.optimal_values(mdp, discount))
        intents = rng.dirichlet(np.ones(mdp.num_actions), (settings.seeds, mdp.num_states))
        random = _values(
            mdp, [TableBehavior(m, RANDOM_BEHAVIOR_EPSILON) for m in intents], discount
        )
        best = solvers.optimal_policy(mdp, discount)
        explored = _values(mdp, [TableBehavior(best, epsilon) for epsilon in EPSILONS], discount)
        for column, learner in [(2, "non_causal"), (1, "causal")]:
            label, color = LEARNER_STYLE[learner]
            scatters[index].scatter(random[:, 0], random[:, column], 8, color=color, label=label)
            curves[index].plot(EPSILONS, explored[:, column], color=color, label=label, linewidth=2)
        for axes, x in [(scatters[index], "The behavior's value"), (curves[index], "Epsilon")]:
            axes.axhline(optimal, color=GREY, linestyle="--", linewidth=1, label="Optimal")
            axes.set(title=title, xlabel=x, ylabel="Best value inside the model")
            axes.legend(frameon=False)
        above = (random[:, 1:] > optimal + 1e-9).mean(0)
        promises.append(Promises(optimal, *random[:, 1:].max(0).tolist(), *above.tolist()))

    summary = ExactStudy(
        folder=folder,
        behaviors=settings.seeds,
        fuzzy_bear=promises[0],
        avoid_fuzzy_bear=promises[1],
    )
    exhibits = [
        Exhibit(
            "by-behavior", by_behavior, "Figures 4 and 10: one point for each random behavior."
        ),
        Exhibit("by-epsilon", by_epsilon, "Figure 9: the optimal policy, exploring with epsilon."),
    ]
    publish(summary, "What converged models promise", exhibits)
    return summary


def _values(mdp: Mdp, behaviors: list[TableBehavior], discount: float) -> Float[np.ndarray, "N 3"]:
    """For each behavior: its own value, and the best in the causal and the non-causal model."""
    return np.array(
        [
            [
                solvers.start_value(mdp, solvers.policy_values(mdp, b.probabilities, discount)),
                *(best_model_value(mdp, b, discount, 2, causal) for causal in (True, False)),
            ]
            for b in behaviors
        ]
    )
