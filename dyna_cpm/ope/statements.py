"""What an estimate from a log assumes and concludes, in plain sentences."""

from typing import Literal

from dyna_cpm.ope.engine import Engine
from dyna_cpm.ope.estimators import Valuation
from dyna_cpm.ope.sensitivity import MAX_ROBUSTNESS
from dyna_cpm.reporting.estimates import Estimate

Conclusion = Literal["improved", "conditional", "not shown", "worse"]
FEW_GROUPS = 30

ABOUT_THE_LOGGER = {
    "intended-action": (
        "Only chance came between the intended and the executed action. The logger may have seen "
        "more than the log shows; the intended action adjusts for that."
    ),
    "probabilities": (
        "The recorded probabilities are the ones that the logger really used, given everything "
        "that it saw, and nobody overrode its choice."
    ),
    "fitted-behavior": (
        "The logger saw nothing that affects the outcome and is missing from the observation "
        "columns. This log cannot check that: record intended actions or probabilities."
    ),
}
ABOUT_THE_MODEL = {
    "counts": (
        "A row's observation holds all of the past that still matters. In this log the earlier "
        "rows predict nothing more."
    ),
    "history model": (
        "The model of whole histories errs no more than its held-out residuals and its "
        "disagreement between folds suggest. The interval includes both."
    ),
}


def assumptions(engine: Engine) -> list[str]:
    log, backdoor = engine.logger.log, engine.logger.backdoor
    sentences = [ABOUT_THE_LOGGER[backdoor]]
    if log.intended is not None and backdoor != "intended-action":
        sentences.append("The intended action was always executed, so it tells nothing more.")
    if log.schema.assists:
        sentences.append("The incumbent will propose as it did, also after being overridden.")
    if not log.is_one_step and engine.is_sound:
        sentences.append(ABOUT_THE_MODEL[engine.method])
    if cut := int((~log.valid).sum()):
        sentences.append(f"The {cut:,} episodes that were cut would have gone on like the others.")
    units = "Episodes" if log.group is None else "Groups of episodes"
    sentences.append(f"{units} are independent, and the system will work as it did when logged.")
    return sentences + log.notes


def cautions(engine: Engine, valuation: Valuation) -> list[str]:
    log, sentences = engine.logger.log, []
    if not engine.is_sound:
        how = (
            "Only weighting whole episodes is sound then, and that estimate is reported."
            if valuation.chosen != "causal_model"
            else "Too few episodes resemble the policy's to weight them, so the interval is wide."
        )
        sentences.append(
            "The propensities show that the logger saw something that the log omits, and a model "
            f"cannot adjust for it by them alone. {how} Log the intended action, or every action's "
            "probability."
        )
    if valuation.is_contradicted:
        sentences.append(
            f"Weighting whole episodes gives {valuation.scores['doubly_robust'].mean:.4g}, which "
            "contradicts the model. The interval is widened to hold both."
        )
    if engine.shows_hidden_cause():
        mind, mend = "logger's probabilities predict", "Log its intended action and use --assist"
        if log.intended is not None:
            mind, mend = "intended action predicts", "Use --assist"
        sentences.append(
            f"The {mind} outcomes that the observations do not: the logger saw something that the "
            f"log omits. A policy that acts alone has to do without it. {mend} for one that sees "
            "the logger's proposal, and keeps or overrides it."
        )
    if valuation.unsupported > 0.25:
        sentences.append(
            f"On about {valuation.unsupported:.2g} steps of an episode the policy does what the "
            "log hardly shows. The interval is widened for that, but it is a guess."
        )
    if (groups := log.groups.max() + 1) < FEW_GROUPS:
        units = "episodes" if log.group is None else "groups"
        sentences.append(f"With only {groups} {units} the intervals are rough.")
    return sentences


def conclude(value: Estimate, behavior: Estimate, gain: Estimate, is_checkable: bool) -> Conclusion:
    """`is_checkable` says that the log holds intended actions or probabilities."""
    rounding = 1e-6 * max(abs(value.mean), abs(behavior.mean))
    if gain.low > rounding:
        return "improved" if is_checkable else "conditional"
    return "worse" if gain.high < -rounding else "not shown"


def explain(
    verdict: Conclusion,
    value: Estimate,
    behavior: Estimate,
    gain: Estimate,
    robustness: float | None,
) -> str:
    better = f"Better than the logged behavior, by {gain.low:.3g} to {gain.high:.3g}"
    strength = "over " * (robustness == MAX_ROBUSTNESS) + f"{robustness or 0:.3g}"
    openings = {
        "improved": f"{better}.",
        "conditional": (
            f"{better}, but only if the logger saw nothing that the log omits. To erase the gain, "
            "a hidden cause would have to change the odds of its choices by a factor of "
            f"{strength}."
        ),
        "worse": "No improvement can be shown: keep the logged behavior.",
        "not shown": "No improvement can be shown from this log.",
    }
    return (
        f"{openings[verdict]} The policy is worth {value.mean:.4g} (95% interval {value.low:.4g} "
        f"to {value.high:.4g}) and the logged behavior {behavior.mean:.4g}."
    )
