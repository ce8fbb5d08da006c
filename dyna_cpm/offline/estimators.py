"""The value of a policy from a log: each estimator gives one score for each episode.

The scores' mean is the estimate and their spread its interval, so the interval reflects the number
of episodes, and two estimates on one log can be compared episode by episode.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Bool, Float

from dyna_cpm.evaluation.estimates import Estimate
from dyna_cpm.logs.log import Log
from dyna_cpm.offline.evidence import Evidence, PerRow, ratio
from dyna_cpm.offline.fitted import Fit, RowPolicy, backward_sum, best_fit, fit_q, running_product

MIN_EFFECTIVE_EPISODES = 30
"""With fewer, a weighted estimate's own interval cannot be trusted, and it is left out."""
DISAGREEMENT = 3.0
"""Standard errors between the fitted and the weighted estimate; 2 once a hidden cause shows."""
DOUBT = 0.25
HIDDEN_CAUSE_LEVEL = 1e-3


class Member(NamedTuple):
    """A policy on the log's rows, and the episodes that it was not fitted to."""

    policy: Callable[[], RowPolicy]
    held_out: Bool[np.ndarray, "E"]


@dataclass(frozen=True)
class Scores:
    by_episode: Float[np.ndarray, "E"]
    unseen_variance: float = 0.0
    """From what the log hardly shows, which the scores cannot reflect."""

    @property
    def standard_error(self) -> float:
        scores = self.by_episode
        return float(np.sqrt(scores.var(ddof=1) / len(scores) + self.unseen_variance))

    @property
    def estimate(self) -> Estimate:
        return Estimate.around(self.by_episode.mean(), self.standard_error, len(self.by_episode))

    def __sub__(self, other: "Scores") -> "Scores":
        unseen = self.unseen_variance + other.unseen_variance
        return Scores(self.by_episode - other.by_episode, unseen)


@dataclass(frozen=True)
class Valuation:
    """Every estimate of one policy that the log permits."""

    scores: dict[str, Scores]
    chosen: str
    hidden_cause: bool
    """The intended action predicts outcomes that the logged observation does not."""
    unseen_steps: float
    """Discounted steps in an episode on which the log has no evidence."""

    @property
    def headline(self) -> Scores:
        return self.scores[self.chosen]


def value_of(evidence: Evidence, members: list[Member], discount: float) -> Valuation:
    """The value of following one of the `members`, drawn at the start of each episode."""
    log = evidence.log
    parts: dict[str, list[np.ndarray]] = {}
    effective: dict[str, float] = {}
    weights = {"weighted": evidence.behavior_weight}
    if evidence.backdoor == "intended-action":
        weights["backdoor_weighted"] = evidence.weight
    unseen, surprise, hidden_cause = np.zeros(log.num_actions), 0.0, False
    grouping = 0.0
    counts = evidence.effective_counts(log.acted)
    for member in members:
        policy, held_out = member.policy(), member.held_out
        fit = best_fit(evidence, policy, discount)
        error = _errors(evidence, fit)
        taken = log.taken(policy)
        scores = {"fitted_q": _corrected(evidence, fit, taken, error)[held_out]}
        for name, weight in weights.items():
            product = running_product(np.where(log.acted, taken * weight, 1.0), log.first)
            scores[name], size = _self_normalised(log, product, fit, held_out, discount)
            effective[name] = effective.get(name, 0.0) + size
        # `product` and `size` are now those of the backdoor's own weights.
        effective["doubly_robust"] = effective.get("doubly_robust", 0.0) + size
        corrections = np.bincount(log.episode, discount**log.time * product * error)
        scores["doubly_robust"] = (fit.value[log.starts] + corrections)[held_out]
        for name, found in scores.items():
            parts.setdefault(name, []).append(_spread(found, held_out))
        thin = np.clip(2 - counts, 0, 1)
        unseen += fit.visits @ (fit.policy * thin) / len(members)
        leaned_on = np.minimum(fit.visits[:, None] * fit.policy, 1) / (counts + 1) * (1 - thin)
        surprise += DOUBT * np.sum(leaned_on**2) * fit.target[log.acted].var() / len(members)
        if not evidence.exact:
            coarser = evidence.coarser
            rough = best_fit(coarser, policy, discount)
            rough_scores = _corrected(coarser, rough, taken, _errors(coarser, rough))
            grouping += np.mean(rough_scores[held_out] - scores["fitted_q"]) / len(members)
        hidden_cause = hidden_cause or _intent_matters(evidence, fit)

    spread = backward_sum(log.reward, discount * log.goes_on)[log.acted].var()
    # An action with no rows could be worth any return. One with rows could still surprise: it
    # is given a share of one more row, as varied as any, so that like outcomes prove no certainty.
    unseen_variance = float(spread * np.sum(np.minimum(unseen, 1) ** 2) + surprise)
    # Finer cells might move the estimate as far as coarser ones do: two standard errors.
    unseen_variance += (grouping / 2) ** 2
    all_scores = {
        name: Scores(np.mean(found, axis=0), unseen_variance)
        for name, found in parts.items()
        if effective.get(name, np.inf) >= MIN_EFFECTIVE_EPISODES and np.isfinite(found).all()
    }
    return Valuation(all_scores, _choose(all_scores, hidden_cause), hidden_cause, unseen.sum())


def behavior_value(evidence: Evidence, discount: float) -> Scores:
    """The logger's own value: its mean return, carried past cuts by fitted values."""
    log = evidence.log
    if log.acted.all():
        return Scores(backward_sum(log.reward, discount * log.goes_on)[log.starts])
    # As a process with a single action, which leaves nothing to weight.
    one = np.ones((len(log), 1))
    schema = log.schema.model_copy(update={"actions": [0]})
    process = Log(schema, {}, log.first, log.ended, 0 * log.action, log.reward, one > 0, log.labels)
    blind = replace(evidence, log=process)
    fit = fit_q(blind, one, log.acted, discount)
    return Scores(_corrected(blind, fit, one[:, 0], _errors(blind, fit)))


def _errors(evidence: Evidence, fit: Fit) -> PerRow:
    """Each row's surprise to a fit made without that row."""
    return evidence.log.acted * (fit.target - fit.taken) / np.maximum(1 - fit.leverage, 0.5)


def _corrected(
    evidence: Evidence, fit: Fit, taken: PerRow, error: PerRow
) -> Float[np.ndarray, "E"]:
    """The fitted start value plus an episode's errors, weighted by how much the policy needs them.

    Over held-out episodes this removes the optimism of a fit to the rows that chose the policy.
    """
    log = evidence.log
    need = ratio(fit.visits * len(log.starts), evidence.by_cell(log.acted))[evidence.cell]
    return fit.value[log.starts] + np.bincount(log.episode, need * taken * evidence.weight * error)


def _self_normalised(
    log: Log, product: PerRow, fit: Fit, held_out: Bool[np.ndarray, "E"], discount: float
) -> tuple[np.ndarray, float]:
    """Weighted importance sampling, linearised, and how many episodes the weights are worth."""
    gains = np.where(log.acted, log.reward, fit.value) * discount**log.time
    returns, weight = np.bincount(log.episode, gains)[held_out], product[~log.goes_on][held_out]
    # Weights average 1. Far from that, the episodes that matter most are not in the log.
    if not 0.5 < weight.mean() < 2:
        return np.zeros(len(returns)), -np.inf
    weight = weight / weight.mean()
    mean = np.mean(weight * returns)
    return mean + weight * (returns - mean), float(weight.sum() ** 2 / np.sum(weight**2))


def _spread(scores: np.ndarray, held_out: Bool[np.ndarray, "E"]) -> Float[np.ndarray, "E"]:
    """Scores for all episodes, with the mean and the standard error of the held-out ones."""
    spread = np.full(len(held_out), scores.mean())
    lost = np.sqrt(len(scores) / max(len(scores) - 1, 1))
    spread[held_out] += (
        (scores - scores.mean()) / held_out.mean() * (lost if not held_out.all() else 1)
    )
    return spread


def _choose(scores: dict[str, Scores], hidden_cause: bool) -> str:
    """The fitted estimate, unless the one that needs no Markov assumption contradicts it."""
    sound = "backdoor_weighted" if "backdoor_weighted" in scores else "weighted"
    if "doubly_robust" not in scores:
        return "fitted_q"
    weighted = min(("doubly_robust", sound), key=lambda name: scores[name].standard_error)
    gap = scores[weighted] - scores["fitted_q"]
    error = max(
        gap.standard_error,
        scores["fitted_q"].standard_error,
        1e-3 * abs(scores["fitted_q"].estimate.mean),
    )
    return (
        weighted
        if abs(gap.by_episode.mean()) > (2 if hidden_cause else DISAGREEMENT) * error
        else "fitted_q"
    )


def _intent_matters(evidence: Evidence, fit: Fit) -> bool:
    """An F-test: given the cell and the action, does the intended action predict the outcome?"""
    log = evidence.log
    if log.intended is None or not evidence.exact:
        return False
    target, pair = fit.target[log.acted], evidence.pair[log.acted]

    def unexplained(keys: np.ndarray) -> tuple[float, int]:
        _, group, counts = np.unique(keys, return_inverse=True, return_counts=True)
        return float(np.sum((target - (np.bincount(group, target) / counts)[group]) ** 2)), len(
            counts
        )

    without, few = unexplained(pair)
    within, many = unexplained(pair * log.num_actions + log.intended[log.acted])
    if many in (few, len(target)) or without <= 1e-12 * np.sum(target**2):
        return False
    statistic = (without - within) / (many - few) / max(within / (len(target) - many), 1e-300)
    return bool(scipy.special.fdtrc(many - few, len(target) - many, statistic) < HIDDEN_CAUSE_LEVEL)
