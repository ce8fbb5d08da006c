"""The figures and tables of a report on a log."""

import numpy as np

from dyna_cpm.data.log import Log
from dyna_cpm.data.schema import Label
from dyna_cpm.ope.briefing import CONSTANTS, Changes, Constant, Outlook
from dyna_cpm.ope.summaries import CLAIMS, LogValue
from dyna_cpm.reporting.calibration import Bin
from dyna_cpm.reporting.estimates import Estimate
from dyna_cpm.reporting.figures import BLUE, GREEN, GREY, ORANGE, panels, reliability
from dyna_cpm.reporting.report import Brief, Exhibit, Listing

LISTED = 12
NAMES = {
    "causal_model": "Causal model, corrected",
    "fitted_q": "Fitted Q evaluation",
    "doubly_robust": "Doubly robust",
    "backdoor_weighted": "Weighted by exploration",
    "weighted": "Weighted by behavior",
    "model": "The model's own claim",
    "one_step_model": "A one-step model's claim",
    "non_causal_model": "A non-causal model's claim",
    "own": "Your own estimator",
}
VERDICTS = {
    "improved": "Improved: the policy beats what is done now",
    "conditional": "Conditional: the policy beats what is done now, if the log omits nothing",
    "not shown": "Not shown: this log cannot tell whether the policy is better",
    "worse": "Worse: keep what is done now",
}


def brief(summary: LogValue, log: Log) -> Brief:
    unit = "decision" if log.is_one_step else "episode"
    gain, behavior = summary.improvement, summary.behavior_value
    is_ratio = behavior.low > 0 and log.reward.min() >= 0
    relative = f" ({gain.mean / behavior.mean:+.0%})" if is_ratio else ""
    figures = [
        (f"Gain per {unit}", _mean(gain, "+") + relative, _range(gain)),
        ("With the policy", _mean(summary.predicted_value), _range(summary.predicted_value)),
        ("As logged", _mean(behavior), _range(behavior)),
    ]
    basis = f"From {summary.episodes:,} {unit}s. Ranges are 95% intervals of the mean reward"
    if not log.is_one_step:
        basis += " in an episode"
        basis += f", discounted by {summary.discount:g} a step" if summary.discount < 1 else ""
    listings = []
    if summary.changes:
        listings.append(_changes(summary.changes, log.schema.actions, bool(summary.rules)))
    listings += [_drivers(summary.drivers)] if summary.drivers else []
    listings += [_constants(summary.constant_actions)] if summary.constant_actions else []
    if summary.outlook and len(summary.outlook.plans) > 1:
        listings.append(_outlook(summary.outlook, unit))
    # The first note repeats the figures, unless it has a condition to add.
    notes = summary.notes[summary.verdict != "conditional" :]
    return Brief(VERDICTS[summary.verdict], summary.verdict, figures, f"{basis}.", notes, listings)


def estimates(summary: LogValue) -> Exhibit:
    found = [(key, NAMES[key], value) for key, value in summary.distinct_estimates().items()]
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
            axes.errorbar(value.mean, label, xerr=None if key in CLAIMS else arms, **style)
    axes.axvline(summary.behavior_value.mean, color=GREY, linestyle="--", linewidth=1)
    axes.invert_yaxis()
    axes.set_xlabel("Value")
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
    pairs = (intent * log.num_actions + log.action)[log.valid]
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


def _changes(changes: Changes, actions: list[Label], is_exact: bool) -> Listing:
    fidelity = f"These rules sum it up, and give {changes.agreement:.0%} of its decisions."
    caption = (
        f"It would change {changes.changed:.0%} of the logged decisions. "
        f"{'These rules are the policy.' if is_exact else fidelity}"
    )
    header = ["Rule", "Action", "Share of decisions", "As logged", "With the policy"]
    rows = [
        [x.premise, x.conclusion, f"{x.share:.0%}", _mix(x.logged, actions), _mix(x.new, actions)]
        for x in changes.segments
    ]
    return Listing("What the policy does", caption, header, rows)


def _drivers(drivers: dict[str, float]) -> Listing:
    caption = "The share of the policy's decisions that change when one feature is shuffled."
    rows = [[name, f"{share:.0%}"] for name, share in drivers.items()]
    return Listing("What drives it", caption, ["Feature", "Decisions that change"], rows)


def _constants(constants: list[Constant]) -> Listing:
    caption = f"Each action wherever it is available, for up to {CONSTANTS} of the commonest."
    rows = [
        [
            x.action,
            _mean(x.value),
            _range(x.value),
            _mean(x.improvement, "+"),
            _range(x.improvement),
        ]
        for x in constants
    ]
    header = ["Always", "Value", "Range", "Gain", "Range"]
    return Listing("One action for everyone", caption, header, rows)


def _outlook(outlook: Outlook, unit: str) -> Listing:
    rows = [
        [f"{x.exploration:.0%} at random" if x.exploration else "As now", f"{x.more_episodes:,}"]
        for x in outlook.plans
    ]
    header = ["How actions are chosen", f"More {unit}s"]
    caption = f"Roughly, to show a gain of {outlook.gain:.2g} four times in five."
    return Listing("What would settle it", caption, header, rows)


def _mean(estimate: Estimate, sign: str = "") -> str:
    return f"{estimate.mean:{sign}z,.{_decimals(estimate)}f}"


def _range(estimate: Estimate) -> str:
    decimals = _decimals(estimate)
    return f"{estimate.low:z,.{decimals}f} to {estimate.high:z,.{decimals}f}"


def _decimals(estimate: Estimate) -> int:
    """Enough for two digits of the interval's width, and at most five of the value."""
    width = max(estimate.high - estimate.low, 1e-3 * abs(estimate.mean)) or 1.0
    return int(np.clip(1 - np.floor(np.log10(width)), 0, 12))


def _mix(shares: list[float], actions: list[Label]) -> str:
    likeliest = [a for a in np.argsort(shares)[::-1][:3] if shares[a] >= 0.005]
    return ", ".join(f"{actions[a]} ({shares[a]:.0%})" for a in likeliest)
