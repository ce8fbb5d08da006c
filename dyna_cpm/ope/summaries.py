"""What the commands that read a log return."""

from dataclasses import dataclass, field
from pathlib import Path

from dyna_cpm.evaluation.calibration import Bin, Verdict
from dyna_cpm.evaluation.estimates import Estimate
from dyna_cpm.evaluation.summary import DETAIL, Summary
from dyna_cpm.ope.engine import Engine, Method
from dyna_cpm.ope.estimators import Valuation
from dyna_cpm.ope.scores import Scores
from dyna_cpm.ope.sensitivity import robustness
from dyna_cpm.ope.statements import Conclusion, assumptions, cautions, conclude, explain


@dataclass(frozen=True)
class Estimates:
    """None where the log does not permit one."""

    causal_model: Estimate | None = None
    fitted_q: Estimate | None = None
    doubly_robust: Estimate | None = None
    backdoor_weighted: Estimate | None = None
    weighted: Estimate | None = None
    model: Estimate | None = None
    one_step_model: Estimate | None = None
    non_causal_model: Estimate | None = None


@dataclass(frozen=True, kw_only=True)
class LogValue(Summary):
    """A policy's value according to a log."""

    verdict: Conclusion
    robustness: float | None
    """With `conditional`: the odds ratio of a hidden cause that would erase the gain."""
    predicted_value: Estimate
    behavior_value: Estimate
    improvement: Estimate
    real_value: Estimate | None
    method: Method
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
        engine: Engine,
        valuation: Valuation,
        behavior: Scores,
        discount: float,
        notes: list[str],
        real_value: Estimate | None = None,
        **claims: Estimate,
    ) -> "LogValue":
        log, backdoor = engine.logger.log, engine.logger.backdoor
        value, gain = valuation.headline.estimate, valuation.gain_over(behavior).estimate
        figures = value, behavior.estimate, gain
        verdict = conclude(*figures, is_checkable=backdoor != "fitted-behavior")
        strength = robustness(valuation.assessments, gain.low) if verdict == "conditional" else None
        from_log = {name: scores.estimate for name, scores in valuation.scores.items()}
        return cls(
            folder=folder,
            notes=[explain(verdict, *figures, strength), *cautions(engine, valuation), *notes],
            verdict=verdict,
            robustness=strength,
            predicted_value=value,
            behavior_value=behavior.estimate,
            improvement=gain,
            real_value=real_value,
            method=engine.method,
            estimator=valuation.chosen,
            estimates=Estimates(**claims, **from_log),
            backdoor=backdoor,
            discount=discount,
            episodes=len(log.starts),
            decisions=int(log.acted.sum()),
            assumptions=assumptions(engine),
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
