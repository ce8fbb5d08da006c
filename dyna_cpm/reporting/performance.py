"""The summary of how a trained agent does, which train, evaluate and calibrate share."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from dyna_cpm.reporting.calibration import Verdict, judge, tolerance_for
from dyna_cpm.reporting.estimates import Estimate
from dyna_cpm.reporting.summary import DETAIL, Summary

if TYPE_CHECKING:
    from dyna_cpm.rollout.evaluation import Played

UNSEEN = "The prediction agrees with the rewards seen, but episodes are cut too soon to confirm it."


@dataclass(frozen=True, kw_only=True)
class Performance(Summary):
    env: str
    discount: float
    score: Estimate
    random_score: Estimate | None = None
    """From `train`: of uniform play."""
    real_value: Estimate
    predicted_value: Estimate | None
    """None at another discount than the agent's own."""
    error: Estimate | None
    """Predicted minus real value. The agent's own value stands in for what follows a cut."""
    verdict: Verdict | None
    cut_share: float
    episodes: int
    env_steps: int
    """Of training, for each seed."""
    seeds: int
    device: str
    per_seed: dict[str, list[float]] = field(metadata=DETAIL)

    @classmethod
    def of(
        cls,
        played: "Played",
        discount: float,
        own_discount: float,
        promise: Estimate | None,
        random_scores: np.ndarray | None,
        notes: list[str],
        **facts: Any,
    ) -> "Performance":
        """`promise` is the value that the run reports, where that is not the agent's prediction."""
        real, beyond = played.returns[..., 0], played.beyond[..., 0]
        predicted = (
            played.predicted[..., 0] if promise is None else np.full_like(real, promise.mean)
        )
        samples = {"score": played.score, "real_value": real}
        if discount == own_discount:
            samples |= {"predicted_value": predicted, "error": predicted - real - beyond}
        estimates = {name: Estimate.over_runs(values) for name, values in samples.items()}
        if "error" in estimates:
            own, error = estimates["predicted_value"], estimates["error"]
            own = own if len(real) > 1 else _reaching(own, error)
            estimates["predicted_value"] = promise or own
            verdict, sentence = judge(error, real + beyond)
            if verdict == "calibrated" and np.abs(beyond).mean() > tolerance_for(real + beyond):
                verdict, sentence = "undecided", UNSEEN
        else:
            verdict, sentence = None, f"The agent predicts values at discount {own_discount} only."
        notes, score = [*notes, sentence], estimates["score"]
        random = None if random_scores is None else Estimate.of(random_scores.ravel())
        if random and not _is_above(score, random):
            notes.insert(0, f"It is not shown to beat random play, which scores {random.mean:.4g}.")
        if cut_share := float(played.truncated.mean()):
            notes.append(
                f"{cut_share:.1%} of episodes were cut; real_value counts only what came before."
            )
        return cls(
            **facts,
            notes=notes,
            discount=discount,
            score=score,
            random_score=random,
            real_value=estimates["real_value"],
            predicted_value=estimates.get("predicted_value"),
            error=estimates.get("error"),
            verdict=verdict,
            cut_share=cut_share,
            episodes=real.shape[1],
            seeds=len(real),
            per_seed={
                name: np.mean(x, axis=1, dtype=float).tolist() for name, x in samples.items()
            },
        )


def _reaching(predicted: Estimate, error: Estimate) -> Estimate:
    """One critic gives one number. Its interval reaches as far as the truth may lie from that."""
    low, high = predicted.mean - error.high, predicted.mean - error.low
    return Estimate(predicted.mean, min(low, predicted.low), max(high, predicted.high))


def _is_above(first: Estimate, second: Estimate) -> bool:
    return first.mean - second.mean > np.hypot(first.mean - first.low, second.high - second.mean)
