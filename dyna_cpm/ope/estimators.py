"""The value of a policy from a log. Each estimator turns nuisances into one score an episode."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np
from jaxtyping import Bool, Float

from dyna_cpm.data.log import Log
from dyna_cpm.ope.arrays import PerEpisode, PerRow, backward_sum, ratio, running_product
from dyna_cpm.ope.engine import Engine, Evaluated, Nuisances, side_by_side
from dyna_cpm.ope.scores import Scores, rare_jumps

MIN_EFFECTIVE_EPISODES = 30
"""With fewer, a weighted estimate's own interval cannot be trusted, and it is left out."""
DISAGREEMENT = 3.0
"""Standard errors between the model's estimate and the weighted ones."""
SHARED_LUCK = 0.35
"""A fold that values one policy helped to choose the others, so a lucky gain shows in every fold.
This much more variance holds false gains to their nominal rate where all actions are alike."""
CORRECTED = {"counts": "fitted_q", "row models": "doubly_robust", "history model": "causal_model"}
"""The name of each engine's own estimate."""

Shares = Float[np.ndarray, "K E"]
"""How much each episode counts in the value of each of K policies: 0 if it was fitted to it."""


class Estimator(Protocol):
    def __call__(self, log: Log, nuisances: Nuisances, discount: float) -> PerEpisode:
        """A score for each episode, whose mean is the estimate. The policy saw none of them."""
        ...


class Assessment(NamedTuple):
    """One policy on the episodes that count for it."""

    log: Log
    nuisances: Nuisances


@dataclass(frozen=True)
class Valuation:
    """Every estimate of one policy that the log permits."""

    scores: dict[str, Scores]
    chosen: str
    headline: Scores
    """The chosen estimate, widened for what speaks against it."""
    unsupported: float
    """Discounted steps in an episode on which the log has no evidence."""
    is_contradicted: bool
    shares: Shares
    assessments: list[Assessment]

    @property
    def counted(self) -> Bool[np.ndarray, "K E"]:
        return self.shares > 0

    def by(self, estimator: Estimator, discount: float) -> Scores:
        """With the interval of the scores' own spread, and no allowance for a model's error."""
        log, parts = self.headline.log, []
        for own, nuisances in self.assessments:
            parts.append(scores := np.asarray(estimator(own, nuisances, discount), float))
            if scores.shape != own.starts.shape or not np.isfinite(scores).all():
                raise ValueError(
                    f"it must return {len(own.starts):,} finite scores, one an episode"
                )
        return Scores(log, _pooled(parts, self.shares, log))

    def gain_over(self, other: "Scores | Valuation") -> Scores:
        valuations = [x for x in (self, other) if isinstance(x, Valuation)]
        gain = self.headline - (other.headline if isinstance(other, Valuation) else other)
        is_cross_fitted = not all(x.counted.all() for x in valuations)
        return gain.widened(is_cross_fitted * SHARED_LUCK * gain.standard_error**2)


def corrected_scores(log: Log, nuisances: Nuisances, return_variance: float) -> Scores:
    """The model's value, plus an episode's residuals weighted by how much the policy needs them.

    This is doubly robust with marginal weights, whose variance does not grow with the horizon.
    """
    correction = np.bincount(log.episode, nuisances.weight * nuisances.residual)
    variance = nuisances.model_variance + _unknown(nuisances.unsupported, return_variance)
    jumps = rare_jumps(log, nuisances.weight, nuisances.residual)
    return Scores(log, nuisances.value[log.starts] + correction, variance, jumps)


def value_of(
    engine: Engine, policies: list[Evaluated], shares: Shares, discount: float
) -> Valuation:
    """The value of following one of the `policies`, drawn at the start of each episode."""
    log, logger, counted = engine.logger.log, engine.logger, shares > 0
    shares = shares / np.average(shares, axis=1, weights=log.weights)[:, None] / len(shares)
    nuisances = side_by_side(
        lambda k: engine.nuisances(policies[k], counted[k]), range(len(shares))
    )
    found = [Assessment(log.select(x), n) for x, n in zip(counted, nuisances, strict=True)]
    return_variance = return_spread(log, discount) ** 2
    unsupported = np.mean([n.unsupported for n in nuisances], axis=0)
    unknown = _unknown(unsupported, return_variance)

    def on_rows(parts: list[PerRow]) -> PerRow:
        """Each row's mean over the policies, by their shares."""
        total = np.zeros(len(log))
        for part, share in zip(parts, shares[:, log.episode], strict=True):
            total[share > 0] += share[share > 0] * part
        return total

    residual = ratio(on_rows([n.residual for n in nuisances]), shares.sum(0)[log.episode])

    def pooled(parts: list[PerEpisode], leverage: list[PerRow], variance: float) -> Scores:
        jumps = rare_jumps(log, on_rows(leverage), residual)
        return Scores(log, _pooled(parts, shares, log), variance, jumps, _limits(log, discount))

    scores, starts = {}, [n.value[own.starts] for own, n in found]
    sound = "backdoor_weighted" if logger.backdoor == "intended-action" else "weighted"
    for name, logged in {"weighted": log.propensity, sound: logger.propensity}.items():
        if logged is None and nuisances[0].fitted_propensity is None:
            continue
        products = [
            _importance(own, n, None if logged is None else logged[x[log.episode]])
            for (own, n), x in zip(found, counted, strict=True)
        ]
        if _are_enough(log, on_rows(products)):
            both = list(zip(found, products, strict=True))
            leverage = [discount**own.time * product for (own, _), product in both]
            scores[name] = pooled([_weighted(*x, discount) for x in both], leverage, unknown)
            if name == sound:
                parts = [_doubly_robust(*x, discount) for x in both]
                scores["doubly_robust"] = pooled(parts, leverage, unknown)

    corrected = [corrected_scores(*one, 0.0).by_episode for one in found]
    variance = float(np.mean([n.model_variance for n in nuisances])) + unknown
    headline = pooled(corrected, [n.weight for n in nuisances], variance)
    if simulated := [n.simulated for n in nuisances if n.simulated is not None]:
        headline = _shrunk(headline, float(np.mean(simulated)))
    scores[chosen := CORRECTED[engine.method]] = headline
    scores["model"] = Scores(log, _pooled(starts, shares, log))

    checks = [scores[name] for name in ("doubly_robust", sound) if name in scores]
    is_contradicted = len(checks) == 2 and all(_contradicts(x, headline) for x in checks)
    if not engine.is_sound and len(checks) == 2:
        chosen = min("doubly_robust", sound, key=lambda name: scores[name].standard_error)
        headline, is_contradicted = scores[chosen], False
    elif not engine.is_sound:
        headline = scores[chosen] = headline.widened(return_variance)
    elif is_contradicted:
        headline = scores[chosen] = headline.widened((checks[0].mean - headline.mean) ** 2 / 2)
    return Valuation(
        scores, chosen, headline, float(unsupported.sum()), is_contradicted, shares, found
    )


def logger_value(engine: Engine, discount: float) -> Scores:
    """The logger's own value: its mean return, carried past cuts by fitted values."""
    log = engine.logger.log
    if log.valid.all():
        return Scores(log, backward_sum(log.reward, discount * log.goes_on)[log.starts])
    values = engine.logger_values()
    returns = backward_sum(np.where(log.valid, log.reward, values), discount * log.goes_on)
    # The values at cuts were fitted too, and so the residuals of the steps before count for more.
    beyond = np.average(discount ** log.time[~log.goes_on] * ~log.terminated[~log.goes_on])
    residual = log.valid * (log.reward + discount * log.following(values) - values)
    errors = np.bincount(log.episode, discount**log.time * residual)
    stretch = beyond / max(1 - beyond, 0.05)
    return Scores(
        log, returns[log.starts] + stretch * (errors - np.average(errors, weights=log.weights))
    )


def return_spread(log: Log, discount: float) -> float:
    """How far an unknown return may be off. Where all are equal, that is their size."""
    returns = backward_sum(log.reward, discount * log.goes_on)[log.valid]
    return float(returns.std() if np.ptp(returns) else abs(returns[0]))


def _limits(log: Log, discount: float) -> tuple[float, float]:
    """The least and the greatest reward of the log, at every step. One step sets no limit, since
    there a rare reward that the log lacks would matter."""
    if log.is_one_step:
        return -np.inf, np.inf
    rewards, steps = log.reward[log.valid], np.inf if discount == 1 else 1 / (1 - discount)
    low, high = float(rewards.min()), float(rewards.max())
    if not (low or high):
        return -np.inf, np.inf
    return low * steps if low < 0 else 0.0, high * steps if high > 0 else 0.0


def _unknown(unsupported: Float[np.ndarray, "A"], return_variance: float) -> float:
    """An action with no rows could be worth any return."""
    return float(return_variance * np.sum(np.minimum(unsupported, 1) ** 2))


def _importance(log: Log, nuisances: Nuisances, logged: PerRow | None) -> PerRow:
    """The policy's chance of the actions so far, over the logger's."""
    propensity = nuisances.fitted_propensity if logged is None else logged
    assert propensity is not None
    return running_product(np.where(log.valid, ratio(nuisances.chance, propensity), 1.0), log.first)


def _are_enough(log: Log, product: PerRow) -> bool:
    """Weights average 1. Far from that, the episodes that matter most are not in the log."""
    weight = product[~log.goes_on] * log.weights
    lengths = np.bincount(log.episode)
    # Long episodes hold most of the rewards, and are the first that weighting loses.
    for emphasis in (np.ones(len(weight)), lengths / lengths.mean()):
        mass = np.bincount(log.groups, weight * emphasis)
        if not mass.sum() ** 2 >= MIN_EFFECTIVE_EPISODES * np.sum(mass**2) > 0:
            return False
    return bool(0.5 < weight.mean() < 2)


def _weighted(found: Assessment, product: PerRow, discount: float) -> PerEpisode:
    """Self-normalised importance sampling, linearised."""
    log, nuisances = found
    gains = np.where(log.valid, log.reward, nuisances.value) * discount**log.time
    returns, weight = np.bincount(log.episode, gains), product[~log.goes_on]
    weight = ratio(weight, np.average(weight, weights=log.weights))
    mean = np.average(weight * returns, weights=log.weights)
    return mean + weight * (returns - mean)


def _doubly_robust(found: Assessment, product: PerRow, discount: float) -> PerEpisode:
    """With the weights of whole histories, so that it holds however wrong the model is."""
    log, nuisances = found
    errors = log.valid * (log.reward + discount * log.following(nuisances.value) - nuisances.q)
    corrections = np.bincount(log.episode, discount**log.time * product * errors)
    return nuisances.value[log.starts] + corrections


def _pooled(parts: list[PerEpisode], shares: Shares, log: Log) -> PerEpisode:
    """Scores for all episodes, whose mean is the mean of each policy's on its own."""
    pooled, means = np.zeros(len(log.starts)), []
    for part, share in zip(parts, shares, strict=True):
        means.append(np.average(part, weights=(share * log.weights)[share > 0]))
        pooled[share > 0] += share[share > 0] * (part - means[-1])
    return pooled + np.mean(means)


def _shrunk(corrected: Scores, simulated: float) -> Scores:
    """James and Stein's rule: a correction is kept as far as it stands out from its own noise.

    At least half is kept, since a model of few episodes errs upwards. The interval keeps the
    width of the whole correction.
    """
    correction = corrected.mean - simulated
    noise = min(0.5, float(ratio(corrected.standard_error**2, correction**2)))
    return replace(corrected, by_episode=corrected.by_episode - noise * correction)


def _contradicts(weighted: Scores, own: Scores) -> bool:
    gap = replace(weighted, model_variance=0.0) - own
    error = max(gap.standard_error, own.standard_error, 1e-3 * abs(own.mean))
    return abs(gap.mean) > DISAGREEMENT * error
