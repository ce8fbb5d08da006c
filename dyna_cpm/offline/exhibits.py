"""The figures and tables of a report on a log."""

import numpy as np

from dyna_cpm.evaluation.calibration import Bin
from dyna_cpm.evaluation.figures import BLUE, GREEN, GREY, ORANGE, panels, reliability
from dyna_cpm.evaluation.report import Exhibit, Listing
from dyna_cpm.logs.schema import Label
from dyna_cpm.offline.candidates import Candidate
from dyna_cpm.offline.diagnostics import ModelChecks
from dyna_cpm.offline.evidence import Evidence
from dyna_cpm.offline.fitted import fit_q
from dyna_cpm.offline.summaries import LogValue

LISTED = 12
NAMES = {
    "fitted_q": "Fitted Q evaluation",
    "doubly_robust": "Doubly robust",
    "backdoor_weighted": "Weighted by exploration",
    "weighted": "Weighted by behavior",
    "model": "The model's own claim",
    "non_causal_model": "A non-causal model's claim",
}


def estimates(summary: LogValue) -> Exhibit:
    found = [(key, name, getattr(summary.estimates, key)) for key, name in NAMES.items()]
    found += [
        ("real", "Real value", summary.real_value),
        ("old", "Logged behavior", summary.behavior_value),
    ]
    figure, (axes,) = panels(1)
    colors = {summary.estimator: BLUE, "non_causal_model": ORANGE, "real": GREEN}
    for key, name, value in found:
        if value is not None:
            label = f"{name} (reported)" if key == summary.estimator else name
            color = colors.get(key, GREY)
            axes.errorbar(
                value.mean, label, xerr=value.high - value.mean, fmt="o", capsize=3, color=color
            )
    axes.axvline(summary.behavior_value.mean, color=GREY, linestyle="--", linewidth=1)
    axes.invert_yaxis()
    axes.set_xlabel("Value from the start of an episode")
    caption = (
        "Every estimate that this log permits, with 95% intervals. A model's claim is what it "
        "expects of its own best policy, and its bar leaves out its own error."
    )
    return Exhibit("estimates", figure, caption)


def calibration(values: list[Bin], checks: ModelChecks | None) -> Exhibit:
    figure, axes = panels(2, 2) if checks else panels(1)
    reliability(axes[0], values, "Value, by decile")
    if checks:
        depths = np.arange(1, len(checks.error_by_depth) + 1)
        means = [error.mean for error in checks.error_by_depth]
        spread = [error.high - error.mean for error in checks.error_by_depth]
        axes[1].errorbar(depths, means, spread, fmt="o-", capsize=3, color=BLUE)
        axes[1].axhline(0, color=GREY, linestyle="--", linewidth=1)
        axes[1].set(title="Value, by simulation depth", xlabel="Steps simulated", xticks=depths)
        axes[1].set_ylabel("Predicted minus realised")
        reliability(axes[2], checks.reward, "Reward", "Realised reward")
        reliability(axes[3], checks.end, "End of episode", "Share that ended")
    caption = (
        "Predictions against episodes that they were not fitted to, with 95% intervals. They are "
        "true on the dashed lines."
    )
    return Exhibit("calibration", figure, caption)


def coverage(evidence: Evidence) -> Listing:
    log, labels = evidence.log, [str(action) for action in evidence.log.schema.actions]
    if log.intended is None:
        intent, source = (
            evidence.probabilities.argmax(1),
            "No intended action was logged, so rows are the logger's likeliest action",
        )
    else:
        intent, source = log.intended, "Rows are the intended action"
    counts = np.zeros((log.num_actions,) * 2, int)
    np.add.at(counts, (intent[log.acted], log.action[log.acted]), 1)
    shown = np.sort(np.argsort(-counts.sum(0), kind="stable")[:LISTED])
    intended = counts.any(1)
    caption = (
        f"{source} and columns the executed one. Of {counts[intended].size:,} pairs, "
        f"{np.sum(counts[intended] == 0):,} never occur: the log says nothing of those."
    )
    if len(shown) < log.num_actions:
        caption += f" The {LISTED} commonest actions are shown."
    rows = [[labels[z], *(f"{counts[z, a]:,}" for a in shown)] for z in shown]
    return Listing("Coverage", caption, ["", *(labels[a] for a in shown)], rows)


def departures(evidence: Evidence, candidate: Candidate, discount: float) -> Listing:
    log, agents = evidence.log, len(candidate.held_out)
    fit = fit_q(
        evidence,
        np.asarray(sum(candidate.decide(k)[0] for k in range(agents))) / agents,
        log.acted,
        discount,
    )
    change, rows = fit.policy - evidence.behavior, evidence.by_cell(log.acted)
    moved, gain = np.abs(change).sum(1) / 2, (change * fit.q).sum(1)
    ranked = np.argsort(-np.abs(gain) * rows, kind="stable")
    listed = []
    for cell in ranked[moved[ranked] > 0.01][:LISTED]:
        seen = log.schema.decode(log.observations, int(np.argmax(evidence.cell == cell)))
        shown = [
            f"{k} = {v:.4g}" if isinstance(v, float) else f"{k} = {v}" for k, v in seen.items()
        ]
        where = ("" if evidence.exact else "Near ") + (", ".join(shown)[:160] or "Always")
        old, new = (_describe(p[cell], log.schema.actions) for p in (evidence.behavior, fit.policy))
        listed.append([where, f"{rows[cell]:,.0f}", old, new, f"{gain[cell]:+.3g}"])
    caption = (
        f"It would change {moved @ rows / rows.sum():.0%} of the logged decisions. Those that "
        "matter most are listed; a gain is fitted to the whole log, and so is optimistic."
    )
    header = ["Observation", "Rows", "Logged", "New", "Gain"]
    return Listing("Where the policy departs from the logger", caption, header, listed)


def _describe(policy: np.ndarray, actions: list[Label]) -> str:
    likeliest = [a for a in np.argsort(-policy, kind="stable")[:3] if policy[a] >= 0.005]
    return ", ".join(f"{actions[a]} ({policy[a]:.0%})" for a in likeliest)
