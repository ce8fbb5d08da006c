"""What the commands that read a log return."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from dyna_cpm.ope.briefing import Changes, Constant, Outlook
from dyna_cpm.ope.engine import Engine, Method
from dyna_cpm.ope.estimators import Valuation
from dyna_cpm.ope.scores import Scores
from dyna_cpm.ope.sensitivity import robustness
from dyna_cpm.ope.statements import Conclusion, assumptions, cautions, conclude, explain
from dyna_cpm.reporting.calibration import Bin, Verdict
from dyna_cpm.reporting.estimates import Estimate
from dyna_cpm.reporting.summary import DETAIL, Summary

CLAIMS = ("model", "one_step_model", "non_causal_model")
"""What models say, unchecked. Their intervals leave out their own error, and are not shown."""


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
    own: Estimate | None = None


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
    dropped_rows: int
    """Left out as incomplete."""
    changes: Changes | None = field(metadata=DETAIL)
    """None for a copy of the logger."""
    rules: list[str] | None = field(default=None, metadata=DETAIL)
    """With `--rules`: the policy itself."""
    drivers: dict[str, float] = field(default_factory=dict, metadata=DETAIL)
    constant_actions: list[Constant] = field(default_factory=list, metadata=DETAIL)
    outlook: Outlook | None = field(default=None, metadata=DETAIL)
    assumptions: list[str] = field(metadata=DETAIL)

    @classmethod
    def of(
        cls,
        folder: Path,
        engine: Engine,
        valuation: Valuation,
        behavior: Scores,
        discount: float,
        changes: Changes | None,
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
            decisions=int(log.valid.sum()),
            dropped_rows=log.dropped,
            changes=changes,
            assumptions=assumptions(engine),
        )

    def with_outlook(self, outlook: Outlook | None) -> "LogValue":
        notes = [outlook.sentence()] if outlook else []
        return replace(self, outlook=outlook, notes=[self.notes[0], *notes, *self.notes[1:]])

    def distinct_estimates(self) -> dict[str, Estimate]:
        """The reported one first. In some logs two methods come to the same sum."""
        found = {key: x for key, x in vars(self.estimates).items() if x is not None}
        distinct = {self.estimator: found.pop(self.estimator)}
        width = self.predicted_value.high - self.predicted_value.low
        for key, estimate in found.items():
            if all(abs(estimate.mean - x.mean) > 1e-3 * width for x in distinct.values()):
                distinct[key] = estimate
        return distinct

    def rows(self) -> list[tuple[str, str]]:
        """Without what does not apply."""
        hidden = ["discount", "decisions"] if self.episodes == self.decisions else []
        hidden += [] if self.dropped_rows else ["dropped_rows"]
        rows = [
            x for x in super().rows() if x[0] not in hidden and not x[0].startswith("estimates.")
        ]
        for key, x in list(self.distinct_estimates().items())[1:]:
            rows.append(
                (f"estimates.{key}", f"{x.mean:.4g}, unchecked" if key in CLAIMS else str(x))
            )
        return rows + [(f"rule {index}", rule) for index, rule in enumerate(self.rules or [], 1)]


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
