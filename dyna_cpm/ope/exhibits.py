"""The figures and tables of a report on a log."""

import numpy as np

from dyna_cpm.evaluation.calibration import Bin
from dyna_cpm.evaluation.figures import BLUE, GREEN, GREY, ORANGE, panels, reliability
from dyna_cpm.evaluation.report import Exhibit, Listing
from dyna_cpm.logs.log import Log
from dyna_cpm.logs.schema import Label
from dyna_cpm.ope.arrays import PerAction, distinct_rows
from dyna_cpm.ope.engine import Evaluated
from dyna_cpm.ope.summaries import LogValue

LISTED = 12
LISTED_ROWS = 50_000
NAMES = {
    "causal_model": "Causal model, corrected",
    "fitted_q": "Fitted Q evaluation",
    "doubly_robust": "Doubly robust",
    "backdoor_weighted": "Weighted by exploration",
    "weighted": "Weighted by behavior",
    "model": "The model's own claim",
    "one_step_model": "A one-step model's claim",
    "non_causal_model": "A non-causal model's claim",
}


def estimates(summary: LogValue) -> Exhibit:
    found = [(key, name, getattr(summary.estimates, key)) for key, name in NAMES.items()]
    found += [
        ("real", "Real value", summary.real_value),
        ("old", "Logged behavior", summary.behavior_value),
    ]
    figure, (axes,) = panels(1)
    colors = {summary.estimator: BLUE, "real": GREEN}
    colors |= dict.fromkeys(["non_causal_model", "one_step_model"], ORANGE)
    for key, name, value in found:
        if value is not None:
            label = f"{name} (reported)" if key == summary.estimator else name
            arms = [[value.mean - value.low], [value.high - value.mean]]
            style = {"fmt": "o", "capsize": 3, "color": colors.get(key, GREY)}
            axes.errorbar(value.mean, label, xerr=None if "claim" in name else arms, **style)
    axes.axvline(summary.behavior_value.mean, color=GREY, linestyle="--", linewidth=1)
    axes.invert_yaxis()
    axes.set_xlabel("Value from the start of an episode")
    caption = (
        "Every estimate that this log permits, with 95% intervals. A model's claim is not checked "
        "against held-out episodes, and has none."
    )
    return Exhibit("estimates", figure, caption)


def calibration(values: list[Bin]) -> Exhibit:
    figure, (axes,) = panels(1)
    reliability(axes, values, "Value, by decile")
    caption = (
        "The policy's predictions against episodes that it was not fitted to, with 95% intervals. "
        "They are true on the dashed line."
    )
    return Exhibit("calibration", figure, caption)


def coverage(log: Log) -> list[Listing]:
    """Nothing where the log does not show what the logger meant."""
    labels = [str(action) for action in log.schema.actions]
    if log.intended is not None:
        intent, source = log.intended, "Rows are the intended action"
    elif log.probabilities is not None:
        intent, source = log.probabilities.argmax(1), "Rows are the logger's likeliest action"
    else:
        return []
    pairs = (intent * log.num_actions + log.action)[log.acted]
    counts = np.bincount(pairs, minlength=log.num_actions**2).reshape(log.num_actions, -1)
    shown = np.sort(np.argsort(-counts.sum(0), kind="stable")[:LISTED])
    intended = counts.any(1)
    caption = (
        f"{source} and columns the executed one. Of {counts[intended].size:,} pairs, "
        f"{np.sum(counts[intended] == 0):,} never occur: the log says nothing of those."
    )
    if len(shown) < log.num_actions:
        caption += f" The {LISTED} commonest actions are shown."
    rows = [[labels[z], *(f"{counts[z, a]:,}" for a in shown)] for z in shown]
    return [Listing("Coverage", caption, ["", *(labels[a] for a in shown)], rows)]


def departures(whole: Log, policies: list[Evaluated]) -> Listing:
    """By observation where they recur, and otherwise by the logged action."""
    episodes = np.arange(len(whole.starts)) % (1 + len(whole) // LISTED_ROWS) == 0
    log, labels = whole.select(episodes), whole.schema.actions
    new = np.mean([policy.decide(episodes)[0] for policy in policies], axis=0)
    examples, kind = distinct_rows(log.encoded)
    if not (recur := 10 * len(examples) <= len(log)):
        _, examples, kind = np.unique(log.action, return_index=True, return_inverse=True)

    def sums(per_action: PerAction) -> np.ndarray:
        return np.stack([np.bincount(kind, x * log.row_weights) for x in per_action.T], axis=1)

    before, after = sums(log.action[:, None] == np.arange(log.num_actions)), sums(new)
    moved, rows, listed = np.abs(after - before).sum(1) / 2, before.sum(1), []
    ranked = np.argsort(-moved, kind="stable")
    for index in ranked[moved[ranked] > 0.05 * rows[ranked]][:LISTED]:
        seen = log.schema.decode(log.observations, int(examples[index])).items()
        shown = [f"{k} = {v:.4g}" if isinstance(v, float) else f"{k} = {v}" for k, v in seen]
        where = [", ".join(shown)[:160] or "Always"] * recur
        old, now = (_describe(x[index] / rows[index], labels) for x in (before, after))
        listed.append([*where, f"{rows[index] / rows.sum():.1%}", old, now])
    caption = (
        f"It would change {moved.sum() / rows.sum():.0%} of the logged decisions. The commonest "
        "changes are listed."
    )
    header = ["Observation"] * recur + ["Share of rows", "Logged", "New"]
    return Listing("Where the policy departs from the logger", caption, header, listed)


def _describe(policy: np.ndarray, actions: list[Label]) -> str:
    likeliest = [a for a in np.argsort(-policy, kind="stable")[:3] if policy[a] >= 0.005]
    return ", ".join(f"{actions[a]} ({policy[a]:.0%})" for a in likeliest)
