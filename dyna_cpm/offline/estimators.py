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
from dyna_cpm.offline.evidence import Evidence, PerPair, PerRow, ratio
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
    log, counts = evidence.log, evidence.effective_counts(evidence.log.acted)
    found = [_assess(evidence, counts, member, discount) for member in members]
    unseen = np.mean([one.unseen for one in found], axis=0)
    # An action with no rows could be worth any return.
    returns = backward_sum(log.reward, discount * log.goes_on)[log.acted]
    variance = returns.var() * np.sum(np.minimum(unseen, 1) ** 2)
    variance += np.mean([one.surprise for one in found])
    # Finer cells might move the estimate as far as coarser ones do: two standard errors.
    variance += (np.mean([one.grouping for one in found]) / 2) ** 2
    scores = {}
    for name in found[0].scores:
        by_episode = _pooled([one.scores[name] for one in found], members)
        effective = sum(one.effective_episodes.get(name, np.inf) for one in found)
        if effective >= MIN_EFFECTIVE_EPISODES:
            scores[name] = Scores(by_episode, float(variance))
    hidden_cause = any(one.hidden_cause for one in found)
    return Valuation(scores, _choose(evidence, scores, hidden_cause), hidden_cause, unseen.sum())


class _Assessment(NamedTuple):
    scores: dict[str, Float[np.ndarray, "held_out"]]
    effective_episodes: dict[str, float]
    unseen: Float[np.ndarray, "A"]
    """The policy's visits to cells in which the log hardly shows that action."""
    surprise: float
    grouping: float
    """How far coarser cells move the fitted estimate."""
    hidden_cause: bool


def _assess(evidence: Evidence, counts: PerPair, member: Member, discount: float) -> _Assessment:
    log, policy, held_out = evidence.log, member.policy(), member.held_out
    fit, taken = best_fit(evidence, policy, discount), log.taken(policy)
    scores, effective = {"fitted_q": _corrected(evidence, fit, taken)[held_out]}, {}

    def products(weight: PerRow) -> PerRow:
        return running_product(np.where(log.acted, taken * weight, 1.0), log.first)

    product, sound = products(evidence.weight), _sound_weighting(evidence)
    for name in dict.fromkeys(["weighted", sound]):
        own = product if name == sound else products(evidence.behavior_weight)
        scores[name], effective[name] = _self_normalised(log, own, fit, held_out, discount)
    corrections = np.bincount(log.episode, discount**log.time * product * _errors(evidence, fit))
    scores["doubly_robust"] = (fit.value[log.starts] + corrections)[held_out]
    effective["doubly_robust"] = effective[sound]

    grouping = 0.0
    if not evidence.exact:
        rough = _corrected(evidence.coarser, best_fit(evidence.coarser, policy, discount), taken)
        grouping = np.mean(rough[held_out] - scores["fitted_q"])
    # Each action is given a share of one more row, as varied as any: like outcomes prove no
    # certainty.
    thin, needed = np.clip(2 - counts, 0, 1), fit.visits[:, None] * fit.policy
    leaned_on = np.minimum(needed, 1) / (counts + 1) * (1 - thin)
    return _Assessment(
        scores=scores,
        effective_episodes=effective,
        unseen=(needed * thin).sum(0),
        surprise=DOUBT * np.sum(leaned_on**2) * fit.target[log.acted].var(),
        grouping=float(grouping),
        hidden_cause=_intent_matters(evidence, fit),
    )


def _sound_weighting(evidence: Evidence) -> str:
    return "backdoor_weighted" if evidence.backdoor == "intended-action" else "weighted"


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
    return Scores(_corrected(blind, fit, one[:, 0]))


def _errors(evidence: Evidence, fit: Fit) -> PerRow:
    """Each row's surprise to a fit made without that row."""
    return evidence.log.acted * (fit.target - fit.taken) / np.maximum(1 - fit.leverage, 0.5)


def _corrected(evidence: Evidence, fit: Fit, taken: PerRow) -> Float[np.ndarray, "E"]:
    """The fitted start value plus an episode's errors, weighted by how much the policy needs them.

    Over held-out episodes this removes the optimism of a fit to the rows that chose the policy.
    """
    log = evidence.log
    need = ratio(fit.visits * len(log.starts), evidence.by_cell(log.acted))[evidence.cell]
    return fit.value[log.starts] + np.bincount(
        log.episode, need * taken * evidence.weight * _errors(evidence, fit)
    )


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


def _pooled(parts: list[np.ndarray], members: list[Member]) -> Float[np.ndarray, "E"]:
    """Scores for all episodes, whose mean is the mean of each member's on its held-out ones."""
    centre = np.mean([part.mean() for part in parts])
    pooled = np.full(len(members[0].held_out), centre)
    for part, member in zip(parts, members, strict=True):
        pooled[member.held_out] += (part - centre) / member.held_out.mean() / len(members)
    return pooled


def _choose(evidence: Evidence, scores: dict[str, Scores], hidden_cause: bool) -> str:
    """The fitted estimate, unless those that need no Markov assumption contradict it."""
    if "doubly_robust" not in scores:
        return "fitted_q"
    fitted, weighted = scores["fitted_q"], ["doubly_robust", _sound_weighting(evidence)]
    narrower = min(weighted, key=lambda name: scores[name].standard_error)

    def contradicts(name: str, errors: float) -> bool:
        gap = scores[name] - fitted
        error = max(gap.standard_error, fitted.standard_error, 1e-3 * abs(fitted.estimate.mean))
        return abs(gap.by_episode.mean()) > errors * error

    if hidden_cause:
        return narrower if contradicts(narrower, 2) else "fitted_q"
    # Weights have heavy tails, so with no sign of a hidden cause one estimate's word is too little.
    return narrower if all(contradicts(name, DISAGREEMENT) for name in weighted) else "fitted_q"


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
