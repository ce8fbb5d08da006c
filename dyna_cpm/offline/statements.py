"""What an estimate from a log assumes and concludes, in plain sentences."""

from typing import Literal

from dyna_cpm.evaluation.estimates import Estimate
from dyna_cpm.offline.estimators import Valuation
from dyna_cpm.offline.evidence import Evidence

Conclusion = Literal["improved", "not shown", "worse"]
FEW_EPISODES = 30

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


def assumptions(evidence: Evidence, valuation: Valuation) -> list[str]:
    log = evidence.log
    sentences = [ABOUT_THE_LOGGER[evidence.backdoor]]
    if log.intended is not None and evidence.backdoor != "intended-action":
        sentences.append("The intended action was always executed, so it tells nothing more.")
    if valuation.chosen == "fitted_q" and log.goes_on.any():
        checked = (
            "The weighted estimate, which does not need this, does not contradict it."
            if "doubly_robust" in valuation.scores
            else "Too few episodes resemble the policy's for a weighted estimate to check this."
        )
        sentences.append(f"A row's observation holds all of the past that still matters. {checked}")
    if not evidence.exact:
        sentences.append(
            f"Observations within each of {evidence.cells.size} groups of similar rows can stand "
            "in for each other."
        )
    if cut := int((~log.acted).sum()):
        sentences.append(f"The {cut:,} episodes that were cut would have gone on like the others.")
    sentences.append("Episodes are independent, and the system will work as it did when logged.")
    return sentences + log.notes


def cautions(evidence: Evidence, valuation: Valuation) -> list[str]:
    sentences = []
    if valuation.chosen != "fitted_q":
        fitted = valuation.scores["fitted_q"].estimate.mean
        sentences.append(
            f"The fitted estimate, {fitted:.4g}, disagrees with the weighted one. That is so when "
            "a cause that the observations omit lasts across steps. Weighting by the logger's "
            "probabilities is sound in that case, so the weighted estimate is reported."
        )
    if valuation.hidden_cause:
        sentences.append(
            "The intended action predicts outcomes that the observations do not: the logger saw "
            "something that the log omits. The new policy has to do without it."
        )
    if valuation.unseen_steps > 0.25:
        sentences.append(
            f"On about {valuation.unseen_steps:.2g} steps of an episode the policy does what the "
            "log hardly shows. The interval is widened for that, but it is a guess."
        )
    if (episodes := len(evidence.log.starts)) < FEW_EPISODES:
        sentences.append(f"With only {episodes} episodes the intervals are rough.")
    return sentences


def conclude(value: Estimate, behavior: Estimate, gain: Estimate) -> tuple[Conclusion, str]:
    figures = (
        f"The policy is worth {value.mean:.4g} (95% interval {value.low:.4g} to {value.high:.4g}) "
        f"and the logged behavior {behavior.mean:.4g}."
    )
    rounding = 1e-6 * max(abs(value.mean), abs(behavior.mean))
    if gain.low > rounding:
        return (
            "improved",
            f"Better than the logged behavior, by {gain.low:.3g} to {gain.high:.3g}. {figures}",
        )
    if gain.high < -rounding:
        return "worse", f"No improvement can be shown: keep the logged behavior. {figures}"
    return "not shown", f"No improvement can be shown from this log. {figures}"
