"""The summary of how a trained agent does, which train, evaluate and calibrate share."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from dyna_cpm.reporting.calibration import Verdict, judge, tolerance_for
from dyna_cpm.reporting.estimates import Estimate
from dyna_cpm.reporting.summary import DETAIL, Summary

if TYPE_CHECKING:
    from dyna_cpm.rollout.evaluation import Episodes

UNSEEN = "The prediction agrees with the rewards seen, but episodes are cut too soon to confirm it."


@dataclass(frozen=True, kw_only=True)
class Performance(Summary):
    env: str
    discount: float
    score: Estimate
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
        played: "Episodes",
        folder: Path,
        env: str,
        discount: float,
        env_steps: int,
        device: str,
        own_discount: float,
        promise: Estimate | None,
        notes: list[str],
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
            estimates["predicted_value"] = promise or estimates["predicted_value"]
            verdict, sentence = judge(estimates["error"], real + beyond)
            if verdict == "calibrated" and np.abs(beyond).mean() > tolerance_for(real + beyond):
                verdict, sentence = "undecided", UNSEEN
        else:
            verdict, sentence = None, f"The agent predicts values at discount {own_discount} only."
        notes = [*notes, sentence]
        if cut_share := float(played.truncated.mean()):
            notes.append(
                f"{cut_share:.1%} of episodes were cut; real_value counts only what came before."
            )
        return cls(
            folder=folder,
            notes=notes,
            env=env,
            discount=discount,
            score=estimates["score"],
            real_value=estimates["real_value"],
            predicted_value=estimates.get("predicted_value"),
            error=estimates.get("error"),
            verdict=verdict,
            cut_share=cut_share,
            episodes=real.shape[1],
            env_steps=env_steps,
            seeds=len(real),
            device=device,
            per_seed={
                name: np.mean(x, axis=1, dtype=float).tolist() for name, x in samples.items()
            },
        )
