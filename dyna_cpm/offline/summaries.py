"""What the commands that read a log return."""

from dataclasses import dataclass, field
from pathlib import Path

from dyna_cpm.evaluation.calibration import Bin, Verdict
from dyna_cpm.evaluation.estimates import Estimate
from dyna_cpm.evaluation.summary import DETAIL, Summary
from dyna_cpm.offline.estimators import Scores, Valuation
from dyna_cpm.offline.evidence import Evidence
from dyna_cpm.offline.statements import Conclusion, assumptions, cautions, conclude


@dataclass(frozen=True)
class Estimates:
    """None where the log does not permit one."""

    model: Estimate | None = None
    non_causal_model: Estimate | None = None
    fitted_q: Estimate | None = None
    weighted: Estimate | None = None
    backdoor_weighted: Estimate | None = None
    doubly_robust: Estimate | None = None


@dataclass(frozen=True, kw_only=True)
class LogValue(Summary):
    """A policy's value according to a log."""

    verdict: Conclusion
    predicted_value: Estimate
    behavior_value: Estimate
    improvement: Estimate
    real_value: Estimate | None
    estimator: str
    """Which of the estimates `predicted_value` is."""
    estimates: Estimates
    backdoor: str
    discount: float
    episodes: int
    decisions: int
    assumptions: list[str] = field(metadata=DETAIL)

    @classmethod
    def of(
        cls,
        folder: Path,
        evidence: Evidence,
        valuation: Valuation,
        behavior: Scores,
        discount: float,
        notes: list[str],
        real_value: Estimate | None = None,
        **model_estimates: Estimate | None,
    ) -> "LogValue":
        value, gain = valuation.headline.estimate, (valuation.headline - behavior).estimate
        verdict, sentence = conclude(value, behavior.estimate, gain)
        from_log = {name: scores.estimate for name, scores in valuation.scores.items()}
        return cls(
            folder=folder,
            notes=[sentence, *cautions(evidence, valuation), *notes],
            verdict=verdict,
            predicted_value=value,
            behavior_value=behavior.estimate,
            improvement=gain,
            real_value=real_value,
            estimator=valuation.chosen,
            estimates=Estimates(**model_estimates, **from_log),
            backdoor=evidence.backdoor,
            discount=discount,
            episodes=len(evidence.log.starts),
            decisions=int(evidence.log.acted.sum()),
            assumptions=assumptions(evidence, valuation),
        )


@dataclass(frozen=True, kw_only=True)
class LogCalibration(Summary):
    verdict: Verdict
    predicted_value: Estimate
    """What the run promises."""
    realised_value: Estimate
    """What the log says that its policy gets."""
    error: Estimate
    calibration_error: float
    discount: float
    episodes: int
    deciles: list[Bin] = field(metadata=DETAIL)
    assumptions: list[str] = field(metadata=DETAIL)
