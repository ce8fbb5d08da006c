"""What a reader asks next: what the policy changes, why, and what else could be done."""

from dataclasses import dataclass

import numpy as np

from dyna_cpm.data.log import Log
from dyna_cpm.ope.arrays import Episodes, PerAction, restrict
from dyna_cpm.ope.conditions import importance
from dyna_cpm.ope.engine import Engine, Evaluated, side_by_side
from dyna_cpm.ope.estimators import Valuation, return_spread, value_of
from dyna_cpm.ope.members import Situations
from dyna_cpm.ope.rules import RuleList, fit_rules
from dyna_cpm.ope.scores import Scores
from dyna_cpm.reporting.estimates import Estimate

SAMPLED_ROWS = 4000
RULES, THRESHOLDS = 6, 16
DRIVERS, LEAST_INFLUENCE = 8, 0.01
CONSTANTS = 12
POWER = 2.8
"""Standard errors of a gain that is then shown four times in five."""
SMALL_GAIN = 0.05
"""In spreads of the return."""
EXPLORATIONS = (0.0, 0.1, 0.3, 1.0)


@dataclass(frozen=True)
class Segment:
    """The logged decisions to which one rule applies."""

    premise: str
    conclusion: str
    share: float
    logged: list[float]
    new: list[float]
    """The shares of the actions, then and under the policy."""


@dataclass(frozen=True)
class Changes:
    changed: float
    """The share of logged decisions that the policy would take otherwise."""
    agreement: float
    """The share of the policy's decisions that the rules give."""
    segments: list[Segment]


@dataclass(frozen=True)
class Constant:
    action: str
    value: Estimate
    improvement: Estimate


@dataclass(frozen=True)
class Plan:
    exploration: float
    """The share of decisions that would be drawn uniformly, in place of the logger's."""
    more_episodes: int


@dataclass(frozen=True)
class Outlook:
    """What would settle a verdict of `not shown`."""

    gain: float
    is_estimated: bool
    """Whether that gain is what the log suggests, or just a small one."""
    plans: list[Plan]

    def sentence(self) -> str:
        if not self.plans and self.is_estimated:
            return (
                f"A policy without the guard seems to gain {self.gain:.2g}, in rows where this log "
                "has little support. Log more episodes, with more exploration there."
            )
        if not self.plans:
            return f"This log would very likely have shown a gain of {self.gain:.2g}, and did not."
        gain = f"a gain as small as {self.gain:.2g}"
        if self.is_estimated:
            gain = f"the gain of {self.gain:.2g} that the best policy found seems to have"
        first, best = self.plans[0], self.plans[-1]
        ways = [
            f"about {x.more_episodes:,} more episodes "
            + (
                f"with {x.exploration:.0%} of actions at random"
                if x.exploration
                else "explored as now"
            )
            for x in dict.fromkeys([first, best])
        ]
        return f"To show {gain}, four times in five, log {', or '.join(ways)}."


def sample_of(log: Log) -> Episodes:
    order = np.random.default_rng(0).permutation(len(log.starts))
    lengths = np.bincount(log.episode)[order]
    return np.isin(np.arange(len(order)), order[np.cumsum(lengths) - lengths < SAMPLED_ROWS])


def mean_policy(policies: list[Evaluated], episodes: Episodes) -> PerAction:
    return np.mean([policy.decide(episodes)[0] for policy in policies], axis=0)


def changes_of(whole: Log, policies: list[Evaluated], rules: RuleList | None = None) -> Changes:
    """With no `rules` given, a few are fitted to what the policy does."""
    log, new = whole.select(episodes := sample_of(whole)), mean_policy(policies, episodes)
    rows = np.random.default_rng(0).permutation(np.flatnonzero(log.valid))[: 2 * SAMPLED_ROWS]
    encoded, weights, new = log.encoded[rows], log.row_weights[rows], new[rows]
    rules = rules or fit_rules(log.schema, encoded, new, weights, RULES, THRESHOLDS)
    which, logged = rules.which(encoded), np.eye(log.num_actions)[log.action[rows]]
    ruled = np.where(log.available[rows], rules.predictor()(encoded), -np.inf).argmax(1)

    def share(policy: PerAction, actions: np.ndarray) -> float:
        return float(np.average(policy[np.arange(len(rows)), actions], weights=weights))

    segments = []
    for index, words in enumerate(zip(rules.premises(), rules.conclusions(), strict=True)):
        own = weights * (which == index)
        mixes = [(own @ x / max(own.sum(), 1e-12)).tolist() for x in (logged, new)]
        segments.append(Segment(*words, float(own.sum() / weights.sum()), *mixes))
    return Changes(1 - share(new, log.action[rows]), share(new, ruled), segments)


def drivers_of(whole: Log, members: list) -> dict[str, float]:
    """For each feature that matters, the share of decisions that change when it is shuffled."""
    log, rng = whole.select(sample_of(whole)), np.random.default_rng(0)
    at, entries = Situations.of(log), log.schema.entries

    def decisions(encoded: np.ndarray) -> PerAction:
        return np.stack([x.along(at._replace(encoded=encoded))[0] for x in members]).mean(0)

    usual, influence = decisions(at.encoded), {}
    ranks = importance(log.schema, at.encoded, usual)
    for name in sorted(entries, key=lambda name: -ranks[entries[name]].sum())[:DRIVERS]:
        shuffled = at.encoded.copy()
        shuffled[:, entries[name]] = rng.permutation(shuffled[:, entries[name]])
        moved = np.abs(decisions(shuffled) - usual).sum(1) / 2
        influence[name] = float(np.average(moved, weights=log.row_weights))
    ranked = sorted(influence.items(), key=lambda item: -item[1])
    return {name: share for name, share in ranked if share >= LEAST_INFLUENCE}


def constants_of(engine: Engine, behavior: Scores, discount: float) -> list[Constant]:
    """Of the commonest actions, best first."""
    log = engine.logger.log
    counts, everyone = np.bincount(log.action, log.valid), np.ones((1, len(log.starts)))

    def valued(action: int) -> Constant:
        valuation = value_of(engine, [engine.always(action)], everyone, discount)
        estimates = valuation.headline.estimate, valuation.gain_over(behavior).estimate
        return Constant(str(log.schema.actions[action]), *estimates)

    commonest = np.argsort(-counts, kind="stable")[: min(CONSTANTS, np.count_nonzero(counts))]
    return sorted(side_by_side(valued, commonest.tolist()), key=lambda x: -x.value.mean)


def outlook_of(
    engine: Engine,
    policies: list[Evaluated],
    valuation: Valuation,
    behavior: Scores,
    discount: float,
) -> Outlook | None:
    """A power calculation. The variance of the gain goes with the policy's distance from whatever
    logs the episodes, and the precisions of old and new episodes add up."""
    whole, gain = engine.logger.log, valuation.gain_over(behavior)
    log, policy = whole.select(episodes := sample_of(whole)), mean_policy(policies, episodes)
    logger, size = engine.chances(episodes), len(whole.starts)
    uniform = restrict(np.ones_like(logger), log.available)

    def distance(exploration: float) -> float:
        chances = np.maximum((1 - exploration) * logger + exploration * uniform, 1e-9)
        return float(np.average(((policy - logger) ** 2 / chances).sum(1), weights=log.row_weights))

    spread = return_spread(whole, discount)
    if distance(1.0) < 1e-3 or not spread:
        return None
    is_estimated = gain.mean > SMALL_GAIN * spread / 5
    target = gain.mean if is_estimated else SMALL_GAIN * spread
    error = max(gain.mean - gain.estimate.low, 1e-12) / 1.96
    residuals = np.concatenate([n.residual[own.valid] for own, n in valuation.assessments])
    noise = residuals.var() * whole.valid.sum() / size
    # Where the log lacks the policy's actions, its error says nothing of new episodes.
    is_supported = valuation.unsupported < 0.05 and distance(0.0) < size
    unit = error**2 * size / distance(0.0) if is_supported else noise
    lacking = max((POWER / target) ** 2 - 1 / error**2, 0.0)
    plans = []
    for exploration in EXPLORATIONS[not is_supported :]:
        needed = max(unit * distance(exploration) * lacking, 1.0)
        if lacking and (not plans or needed < 0.9 * plans[-1].more_episodes):
            plans.append(Plan(exploration, int(float(f"{needed:.2g}"))))
    return Outlook(float(target), bool(is_estimated), plans)
