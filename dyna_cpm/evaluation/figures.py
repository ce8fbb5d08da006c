"""Figures, drawn without pyplot so that no window or global state is involved."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from dyna_cpm.evaluation.calibration import Bin
from dyna_cpm.evaluation.estimates import Estimate

BLUE, ORANGE, GREEN, PURPLE, GREY = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#666666"
LEARNER_STYLE = {
    "causal": ("Causal", BLUE),
    "non_causal": ("Non-causal", ORANGE),
    "one_step": ("One-step", GREEN),
    "h1": ("Appendix H.1", PURPLE),
}


def panels(columns: int, rows: int = 1, shared: bool = False) -> tuple[Figure, list[Axes]]:
    width = 6.0 if columns == 1 else min(4.6 * columns, 12.0)
    figure = Figure(figsize=(width, 3.7 * rows), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, sharex=shared, sharey=shared).flat)
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.2)
    return figure, axes


def band(axes: Axes, steps: Sequence[float], curve: Sequence[Estimate], **style: Any) -> None:
    """A learning curve with its 95% band."""
    (line,) = axes.plot(steps, [point.mean for point in curve], **style)
    low, high = [point.low for point in curve], [point.high for point in curve]
    axes.fill_between(steps, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.set_xlabel("Environment steps")


def diagonal(axes: Axes) -> None:
    """The line on which a prediction is true."""
    low = min(axes.get_xlim()[0], axes.get_ylim()[0])
    high = max(axes.get_xlim()[1], axes.get_ylim()[1])
    axes.plot([low, high], [low, high], color=GREY, linewidth=1, linestyle="--", zorder=0)
    axes.set(xlim=(low, high), ylim=(low, high))


def learning_curves(records: list[dict[str, Any]], own_score: bool) -> Figure:
    figure, (scores, losses) = panels(2)

    def draw(axes: Axes, key: str, **style: Any) -> None:
        known = [record for record in records if None not in record[key]]
        steps = [float(np.mean(record["env_steps"])) for record in known]
        band(axes, steps, [Estimate.of(record[key]) for record in known], **style)

    draw(scores, "training_score", color=BLUE, marker=".")
    whose = "Training score" if own_score else "The behavior's score"
    scores.set(title=f"{whose}, exploration included", ylabel="Undiscounted return")
    for term in ("reward", "end", "backdoor", "bootstrap", "real_value", "root_value"):
        if any(records[-1].get(f"loss/{term}", [])):
            means = [np.mean(record[f"loss/{term}"]) for record in records]
            losses.plot([np.mean(record["env_steps"]) for record in records], means, label=term)
    losses.set(title="Losses", yscale="log", xlabel="Environment steps")
    losses.xaxis.set_major_formatter(EngFormatter(sep=""))
    if losses.lines:
        losses.legend(frameon=False, fontsize="small", loc="center left", bbox_to_anchor=(1, 0.5))
    return figure


def reliability(axes: Axes, bins: list[Bin], title: str, realised: str = "Realised return") -> None:
    means = np.array([b.realised.mean for b in bins])
    errors = [means - [b.realised.low for b in bins], [b.realised.high for b in bins] - means]
    axes.errorbar([b.predicted for b in bins], means, np.abs(errors), fmt="o", color=BLUE)
    diagonal(axes)
    axes.set(title=title, xlabel="Predicted", ylabel=realised)
