"""Figure 5a and the expectimax half of figure 7: searching in learned models of the bears."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dyna_cpm.agent.planner import Search, Searching
from dyna_cpm.app.config import Request
from dyna_cpm.app.studies import off_policy
from dyna_cpm.app.studies.learners import ONLINE, Curve, compare
from dyna_cpm.app.studies.off_policy import Values
from dyna_cpm.core.presets import merge
from dyna_cpm.envs.builtin.bears import bear_mdp
from dyna_cpm.reporting.estimates import Estimate
from dyna_cpm.reporting.figures import GREY, LEARNER_STYLE, band, panels
from dyna_cpm.reporting.report import Exhibit, publish
from dyna_cpm.reporting.summary import Summary
from dyna_cpm.rollout.exact import exact_values
from dyna_cpm.tabular.solvers import optimal_values, start_value

TEDDY_CHANCE = 0.55
SIZES = merge(off_policy.SIZES, {"seeds": 8, "replay": {"capacity": 40_000}})
PAPER = {"steps": 500_000, "replay": {"capacity": 500_000, "windows": 128}}
MODELS = {
    "causal": {},
    "non_causal": {"backdoor": "none"},
    "clustered_probabilities": {"backdoor": "clustered-probabilities"},
    "clustered_observations": {"backdoor": "clustered-observations"},
}
# Epsilon falls at once, as in the paper: a replay of random actions would not be confounded.
ACTING = merge(ONLINE, {"planner": "mcts", "acting": {"epsilon_decay": 0.01}})
DEPTHS = (1, 3, 5)


@dataclass(frozen=True)
class Searched:
    """In a model of the default behavior's experience, but for the last."""

    expectimax_1: Values
    expectimax_3: Values
    expectimax_5: Values
    mcts: Values
    mcts_as_behavior: Values | None


@dataclass(frozen=True, kw_only=True)
class SearchStudy(Summary):
    seeds: int
    optimal_value: float
    causal: Searched
    non_causal: Searched
    clustered_probabilities: Searched
    clustered_observations: Searched


def run(request: Request, folder: Path) -> SearchStudy:
    mdp = bear_mdp(True, TEDDY_CHANCE)
    settings = request.over(SIZES, {"env": "", "discount": mdp.discount})
    optimal = start_value(mdp, optimal_values(mdp, settings.discount))
    mdps = [mdp] * settings.seeds
    acting = {f"{name}+": merge(MODELS[name], ACTING) for name in ("causal", "non_causal")}
    curves = compare(acting | MODELS, mdps, request, SIZES, points=20)

    def searched(curve: Curve, planner: str, depth: int | None = None) -> Values:
        asked = curve.experiment.model_copy(update={"planner": planner, "depth": depth})
        assert mdp.behavior is not None
        search = Search.of(curve.agents.architecture, asked, mdp.behavior.epsilon)
        agents = Searching(curve.agents, search)
        return Values(*map(Estimate.of, exact_values(agents, mdps, settings.discount)))

    figure, (learning, real, promised) = panels(3)
    results = {}
    for place, name in enumerate(MODELS):
        label, color = LEARNER_STYLE[name]
        by_depth = [searched(curves[name], "expectimax", depth) for depth in DEPTHS]
        beside = np.arange(len(DEPTHS)) + (place - 1.5) * 0.2
        for axes, key in [(real, "real_value"), (promised, "predicted_value")]:
            points: list[Estimate] = [getattr(values, key) for values in by_depth]
            means, errors = [x.mean for x in points], [x.high - x.mean for x in points]
            axes.errorbar(beside, means, errors, fmt="o", color=color, label=label)
        online = None
        if own := curves.get(f"{name}+"):
            label = "MuZero (non-causal)" if name == "non_causal" else label
            band(learning, own.env_steps, [*map(Estimate.of, own.real)], color=color, label=label)
            online = Values(Estimate.of(own.real[-1]), Estimate.of(own.predicted[-1]))
        results[name] = Searched(
            *[*by_depth, searched(curves[name], "mcts")], mcts_as_behavior=online
        )
    for axes in (learning, real, promised):
        axes.axhline(optimal, color=GREY, linestyle="--", linewidth=1)
    for axes, title in [(real, "Expectimax: real value"), (promised, "Expectimax: promised value")]:
        axes.set(title=title, xlabel="Depth", xticks=range(len(DEPTHS)), xticklabels=DEPTHS)
    learning.set(title="MCTS as the behavior", ylabel="Value of the start")
    learning.legend(frameon=False)
    promised.legend(frameon=False, fontsize="small", loc="center right")

    summary = SearchStudy(folder=folder, seeds=settings.seeds, optimal_value=optimal, **results)
    caption = (
        f"AvoidFuzzyBear with p(teddy) = {TEDDY_CHANCE}: means of {settings.seeds} seeds with 95% "
        "intervals. Real values are exact, and the dashed line is the optimum."
    )
    publish(summary, "Search in learned models", [Exhibit("search", figure, caption)])
    return summary
