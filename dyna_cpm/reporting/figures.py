"""Figures, drawn without pyplot so that no window or global state is involved."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from dyna_cpm.reporting.calibration import Bin
from dyna_cpm.reporting.estimates import Estimate

BLUE, ORANGE, GREEN, PURPLE, GREY = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#666666"
LEARNER_STYLE = {
    "causal": ("Causal", BLUE),
    "non_causal": ("Non-causal", ORANGE),
    "one_step": ("One-step", GREEN),
    "no_simulation": ("No-simulation", GREY),
    "h1": ("Appendix H.1", PURPLE),
    "clustered_probabilities": ("Clustered probabilities", GREEN),
    "clustered_observations": ("Clustered observations", PURPLE),
}
PLOTTED_LOSSES = (
    *("reward", "end", "backdoor", "bootstrap", "state", "frame_error", "frame_kl"),
    *("real_value", "root_value"),
)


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


def point_intervals(axes: Axes, by_learner: dict[str, Estimate]) -> None:
    for name, point in by_learner.items():
        label, color = LEARNER_STYLE[name]
        axes.plot([point.low, point.high], [label, label], color=color, linewidth=3, alpha=0.5)
        axes.plot([point.mean], [label], "o", color=color)
    axes.margins(y=0.2)
    axes.invert_yaxis()


def diagonal(axes: Axes) -> None:
    """The line on which a prediction is true."""
    low = min(axes.get_xlim()[0], axes.get_ylim()[0])
    high = max(axes.get_xlim()[1], axes.get_ylim()[1])
    axes.plot([low, high], [low, high], color=GREY, linewidth=1, linestyle="--", zorder=0)
    axes.set(xlim=(low, high), ylim=(low, high))


def learning_curves(records: list[dict[str, Any]], settings: list[str], own_score: bool) -> Figure:
    figure, (scores, losses) = panels(2)
    by_setting = np.array([record["training_score"] for record in records], float)
    steps = np.array([np.mean(record["env_steps"]) for record in records])
    for name, curve in zip(settings, np.split(by_setting, len(settings), axis=1), strict=True):
        known = ~np.isnan(curve).any(1)
        style = {"label": name} if name else {"color": BLUE, "marker": "."}
        band(scores, steps[known].tolist(), [Estimate.of(x) for x in curve[known]], **style)
    if 1 < len(settings) <= 10:
        scores.legend(frameon=False, fontsize="x-small")
    whose = "Training score" if own_score else "The behavior's score"
    scores.set(title=f"{whose}, exploration included", ylabel="Undiscounted return")
    for term in PLOTTED_LOSSES:
        if any(records[-1].get(f"loss/{term}", [])):
            means = [np.mean(record[f"loss/{term}"]) for record in records]
            losses.plot(steps, means, label=term)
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
