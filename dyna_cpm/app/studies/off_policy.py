"""Figure 7: Dyna on AvoidFuzzyBear, from a behavior's experience alone."""

from dataclasses import dataclass
from pathlib import Path

from dyna_cpm.app.config import Request
from dyna_cpm.app.studies.learners import LEARNERS, compare
from dyna_cpm.envs.builtin.bears import bear_mdp
from dyna_cpm.reporting.estimates import Estimate
from dyna_cpm.reporting.figures import GREY, LEARNER_STYLE, band, panels
from dyna_cpm.reporting.report import Exhibit, publish
from dyna_cpm.reporting.summary import Summary
from dyna_cpm.tabular.solvers import optimal_values, start_value

SIZES = {
    "steps": 40_000,
    "seeds": 50,
    "network": {"width": 16, "model_width": 16},
    "replay": {"capacity": 10_000, "windows": 16, "window_length": 4},
    "simulation": {"depth": 2},
    "optimizer": {"learning_rate": 0.01},
}


@dataclass(frozen=True)
class Values:
    real_value: Estimate
    predicted_value: Estimate


@dataclass(frozen=True, kw_only=True)
class OffPolicyStudy(Summary):
    seeds: int
    env_steps: int
    optimal_value: float
    causal: Values
    non_causal: Values
    one_step: Values


def run(request: Request, folder: Path) -> OffPolicyStudy:
    mdp = bear_mdp(can_stay_home=True)
    settings = request.over(SIZES, {"env": "", "discount": mdp.discount})
    optimal = start_value(mdp, optimal_values(mdp, settings.discount))
    names = ["causal", "non_causal", "one_step"]
    curves = compare(
        {name: LEARNERS[name] for name in names}, [mdp] * settings.seeds, request, SIZES, points=25
    )

    figure, axes = panels(len(names), shared=True)
    final = {}
    for panel, (name, curve) in zip(axes, curves.items(), strict=True):
        label, color = LEARNER_STYLE[name]
        real, predicted = ([Estimate.of(x) for x in xs] for xs in (curve.real, curve.predicted))
        band(panel, curve.env_steps, real, color=color, label="Real")
        band(panel, curve.env_steps, predicted, color=color, linestyle=":", label="Predicted")
        panel.axhline(optimal, color=GREY, linestyle="--", linewidth=1, label="Optimal")
        panel.set_title(label)
        panel.legend(frameon=False, loc="lower right")
        final[name] = Values(real[-1], predicted[-1])
    axes[0].set_ylabel("Value of the start")

    summary = OffPolicyStudy(
        folder=folder,
        seeds=settings.seeds,
        env_steps=round(curves["causal"].env_steps[-1]),
        optimal_value=optimal,
        **final,
    )
    caption = f"Figure 7: means of {settings.seeds} seeds with 95% bands. Real values are exact."
    publish(summary, "Improving on a behavior", [Exhibit("off-policy", figure, caption)])
    return summary
