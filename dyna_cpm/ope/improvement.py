"""Chooses how to model a log, learns a guarded policy, and values it on held-out episodes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dyna_cpm.core.errors import UserError
from dyna_cpm.core.settings import LogExperiment
from dyna_cpm.data.log import Log
from dyna_cpm.ope.arrays import distinct_rows, group_means
from dyna_cpm.ope.budgets import cut_to, limits_of
from dyna_cpm.ope.counting.counts import Counts
from dyna_cpm.ope.counting.engine import CountingEngine
from dyna_cpm.ope.counting.segments import segmented
from dyna_cpm.ope.dependence import past_matters
from dyna_cpm.ope.distilling import distil
from dyna_cpm.ope.engine import Engine, Evaluated, draw_folds, side_by_side
from dyna_cpm.ope.ensemble import Description, Ensemble
from dyna_cpm.ope.estimators import Valuation, logger_value, value_of
from dyna_cpm.ope.logger import Logger
from dyna_cpm.ope.members import RowPolicy
from dyna_cpm.ope.overlap import Fingerprints
from dyna_cpm.ope.rules import RuleList
from dyna_cpm.ope.scores import NORMAL_QUANTILE, Scores
from dyna_cpm.ope.users_models import UsersModels

MIN_FOLDS = 2
FOLDS, FEATURE_FOLDS = 3, 5
"""With features to learn from, each member needs more of the log."""
MAX_HISTORY_ROWS = 12_000_000
MARGINS = {"counts": -0.5, "history model": 0.5}
"""Standard errors by which a policy must beat a copy of the logger. One from counts has passed a
guard in each state already, and one from row models has made this very comparison."""


@dataclass(frozen=True)
class Improved:
    engine: Engine
    ensemble: Ensemble
    valuation: Valuation
    behavior: Scores
    is_copy: bool
    """Whether the learned policy was set aside for a copy of the logger."""
    learned: list[Any]
    """The members before that."""
    rules: RuleList | None

    def hope(self, discount: float) -> tuple[list[Evaluated], Valuation]:
        """The policy that more data might bear out, and its value: the saved one, unguarded."""
        log, members = self.engine.logger.log, self.learned
        if not self.rules:
            members = [x.unguarded() if isinstance(x, RowPolicy) else x for x in members]
        policies = [Evaluated.of(member, log) for member in members]
        if not self.is_copy and all(a is b for a, b in zip(members, self.learned, strict=True)):
            return policies, self.valuation
        return policies, value_of(self.engine, policies, 1.0 * self.valuation.counted, discount)


def settled(experiment: LogExperiment, log: Log, folds: int | None = None) -> LogExperiment:
    """With the number of folds that the log allows, in `seeds`."""
    if folds is None:
        folds = FEATURE_FOLDS if log.is_one_step or not Counts.of(Logger(log)).recur else FOLDS
    folds = min(max(folds, MIN_FOLDS), int(log.groups.max()) + 1)
    if (settings := experiment.log).rules:
        # One list of rules is saved. It is learned on one half and valued on the other.
        folds = MIN_FOLDS
        if settings.budget and not log.is_one_step:
            raise UserError("--rules and --budget go together only for episodes of one step.")
    limits_of(settings.budget, log)
    return experiment.model_copy(update={"seeds": folds})


def engine_for(
    log: Log,
    experiment: LogExperiment,
    users: UsersModels | None = None,
    policies: Sequence[Evaluated] = (),
) -> Engine:
    """Counts where they are sound and plentiful. `policies` are to be valued, if known."""
    table, folds = Counts.of(Logger(log)), draw_folds(log, experiment.seeds, experiment.seed)
    counted = table if table.are_plentiful else None
    if not table.recur and not log.is_one_step:
        counted = segmented(table.logger, experiment.discount)
    if (
        counted
        and not users
        and (log.is_one_step or _needs_no_memory(counted, experiment, policies))
    ):
        return CountingEngine(counted, folds, experiment)
    if log.is_one_step:
        from dyna_cpm.ope.row_engine import RowEngine

        return RowEngine.fitted(table.logger, folds, experiment, users or UsersModels())
    if len(log) > MAX_HISTORY_ROWS:
        raise UserError(
            f"This log needs the history model, whose limit is {MAX_HISTORY_ROWS:,} rows, and "
            f"it has {len(log):,}. Use some of its episodes."
        )
    from dyna_cpm.ope.history_engine import HistoryEngine

    return HistoryEngine.fitted(table, folds, experiment)


def improve_on(log: Log, experiment: LogExperiment, users: UsersModels | None = None) -> Improved:
    engine = teacher = engine_for(log, experiment, users)
    if experiment.backdoor != "intended-action" or experiment.preset == "one-step":
        teacher = _baseline(log, experiment)
    settings, discount = experiment.log, experiment.discount
    folds, limits = (
        range(1 if settings.rules else experiment.seeds),
        limits_of(settings.budget, log),
    )
    held_out = np.array([engine.folds == fold for fold in folds], float)

    def valued(members: list[Any]) -> Valuation:
        return value_of(engine, [Evaluated.of(x, log) for x in members], held_out, discount)

    members, behavior = side_by_side(teacher.learn, folds), logger_value(engine, discount)
    rules = None
    if settings.rules:
        members[0], rules = distil(
            members[0], log, engine.folds != 0, settings.rules, limits, discount
        )
    learned, valuation = members, valued(members)
    is_copy = all(isinstance(x, RowPolicy) and x.is_copy for x in members)
    # Unless it beats the logger outright, the policy must at least beat a copy of the logger.
    if engine.method in MARGINS and not rules and valuation.gain_over(behavior).estimate.low <= 0:
        copies = side_by_side(engine.copy_logger, folds)
        copied = valued(copies)
        margin = MARGINS[engine.method]
        if (
            not engine.is_sound
            or _merit(valuation, behavior, margin) <= (copied.headline - behavior).mean
        ):
            members, valuation, is_copy = copies, copied, True

    description = Description(
        terms=log.schema,
        value=valuation.headline.estimate,
        one_step=log.is_one_step,
        columns=log.columns,
        is_budgeted=limits is not None,
    )
    usual = np.bincount(log.action, log.row_weights, log.num_actions) / log.row_weights.sum()
    usual = usual if limits is None else cut_to(usual, limits)
    fingerprints = Fingerprints.of(log, engine.folds, description.logged_features)
    ensemble = Ensemble(description, members, usual, fingerprints)
    return Improved(engine, ensemble, valuation, behavior, is_copy, learned, rules)


def _baseline(log: Log, experiment: LogExperiment) -> Engine:
    """A weaker model to learn the policy in. The value still comes from the best one."""
    if experiment.backdoor != "intended-action":
        log = (
            log.without_backdoor() if experiment.backdoor == "none" else replace(log, intended=None)
        )
    if experiment.preset != "one-step" or log.is_one_step:
        return engine_for(log, experiment)
    if not (table := Counts.of(Logger(log))).recur:
        raise UserError(
            "--preset one-step counts, and needs observations that recur. Leave it out."
        )
    return CountingEngine(table, draw_folds(log, experiment.seeds, experiment.seed), experiment)


def _merit(valuation: Valuation, behavior: Scores, margin: float) -> float:
    """The gain, less all that rare losses might take from it and `margin` standard errors."""
    gain = valuation.headline - behavior
    return gain.estimate.low + (NORMAL_QUANTILE - margin) * gain.standard_error


def _needs_no_memory(
    table: Counts, experiment: LogExperiment, policies: Sequence[Evaluated]
) -> bool:
    log = table.log
    for policy in policies:
        chances = policy.decide(np.ones(len(log.starts), bool))[0]
        situation = distinct_rows(np.column_stack([table.state, log.available]))[1]
        sketch = chances @ np.random.default_rng(0).normal(size=log.num_actions)
        if np.mean(log.valid * np.abs(sketch - group_means(sketch, situation, log.valid))) > 0.005:
            return False
    return not past_matters(table.logger, table.certain_state, experiment.discount)
