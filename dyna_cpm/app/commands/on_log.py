"""Policies put to the test on a log: what `evaluate`, `calibrate` and `compare` share."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dyna_cpm.app.jax_setup import prepare_jax
from dyna_cpm.app.runs.run_folder import RunFolder
from dyna_cpm.core.errors import UserError, check, origin
from dyna_cpm.core.importing import NAME_IN_MODULE, import_named
from dyna_cpm.core.settings import Fraction, Seeds
from dyna_cpm.data.layout import Layout, Source, name_of_source
from dyna_cpm.envs.entry import DEFAULT_DISCOUNT
from dyna_cpm.reporting.summary import Summary

if TYPE_CHECKING:
    from dyna_cpm.data.log import Log
    from dyna_cpm.ope.assessing import Assessed
    from dyna_cpm.ope.candidates import Candidate
    from dyna_cpm.ope.estimators import Estimator, Valuation
    from dyna_cpm.ope.summaries import LogValue
    from dyna_cpm.ope.users_models import UsersModels


ALWAYS = "always="


def read_for_values(source: Source, layout: Layout, discount: float) -> "Log":
    """A log from which a value at this discount can be estimated."""
    from dyna_cpm.data.reader import read_log

    log, path = read_log(source, layout), name_of_source(source)
    if not (decided := log.valid[log.starts]).all():
        note = f"{(~decided).sum():,} episodes were cut before any outcome, and are left out."
        log = replace(log.select(decided), notes=[*log.notes, note])
    if log.groups.max() < 1:
        raise UserError(f"{path}: an interval needs two episodes or more. Split this one.")
    if discount == 1 and not log.terminated.any():
        raise UserError(
            f"{path}: no episode ends, so at discount 1 values have no bound. "
            "Mark endings in 'terminated', or give a --discount below 1."
        )
    return log


@dataclass(frozen=True)
class Contender:
    policy: Any
    """A RunFolder, an ensemble, the name of an action, or the user's own policy."""
    name: str
    discount: float | None = None
    """Its run's."""
    seeds: int | None = None

    @classmethod
    def of(cls, policy: Any, seeds: int | None = None) -> "Contender":
        from dyna_cpm.app.policies.improved import ImprovedPolicy
        from dyna_cpm.app.runs.policy_file import load_ensemble

        check(Seeds, seeds, "--seeds")
        if isinstance(policy, Summary):
            policy = policy.folder
        if not isinstance(policy, str | os.PathLike):
            name = getattr(policy, "__name__", type(policy).__name__)
            is_loaded = isinstance(policy, ImprovedPolicy) and policy.is_as_saved
            return cls(policy.ensemble if is_loaded else policy, name)
        if not Path(name := os.fspath(policy)).exists():
            if name.startswith(ALWAYS):
                return cls(name.removeprefix(ALWAYS), name)
            if re.fullmatch(NAME_IN_MODULE, name):
                return cls(_import(name, "policy"), name)
        experiment = (run := RunFolder.open(name)).read_experiment()
        if experiment.options:
            raise UserError(f"{name} chooses options, which a log does not show. Use --env.")
        return cls(load_ensemble(run) if run.from_log else run, name, experiment.discount, seeds)

    def candidate(self, log: "Log") -> "Candidate":
        from dyna_cpm.app.runs.checkpoint import load_agents
        from dyna_cpm.core import trees
        from dyna_cpm.ope import candidates
        from dyna_cpm.ope.ensemble import Ensemble

        prepare_jax()
        if isinstance(self.policy, Ensemble):
            return candidates.from_ensemble(self.policy, log)
        if isinstance(self.policy, str):
            return candidates.from_constant(self.policy, log)
        if not isinstance(self.policy, RunFolder):
            return candidates.from_users_policy(self.policy, self.name, log)
        agents = trees.select(load_agents(self.policy.checkpoint), slice(self.seeds))
        return candidates.from_agents(agents, log)

    def assess(
        self, source: Source, layout: Layout, discount: float, seed: int, users: "UsersModels"
    ) -> "Assessed":
        log = read_for([self], source, layout, discount)

        from dyna_cpm.ope.assessing import assess

        return assess([self.candidate(log)], discount, seed, users)[0]


def discount_of(contenders: list[Contender], given: float | None) -> float:
    check(Fraction, given, "--discount")
    own = {x.discount for x in contenders if x.discount is not None} or {DEFAULT_DISCOUNT}
    if given is None and len(own) > 1:
        raise UserError(f"The runs have the discounts {sorted(own)}. Choose one with --discount.")
    return float(own.pop() if given is None else given)


def read_for(contenders: list[Contender], source: Source, layout: Layout, discount: float) -> "Log":
    """The columns that a policy from a log reads are observations, without being named again."""
    from dyna_cpm.data.decisions import layout_for
    from dyna_cpm.ope.ensemble import Ensemble

    for contender in contenders:
        if isinstance(contender.policy, Ensemble):
            layout = layout_for(contender.policy.schema, layout)
    return read_for_values(source, layout, discount)


def users_models(reward_model: Any, logger_model: Any) -> "UsersModels":
    """Each is an object, or the name of one as module:name."""
    from dyna_cpm.ope.users_models import UsersModels

    given = reward_model, logger_model
    return UsersModels(*(_import(x, "model") if isinstance(x, str) else x for x in given))


def refuse_flags(reason: str, **flags: object) -> None:
    for name, value in flags.items():
        if value is not None:
            raise UserError(f"--{name.replace('_', '-')} {reason}. Leave it out.")


def _import(name: str, kind: str) -> Any:
    found = import_named(name, kind)
    try:
        return found() if isinstance(found, type) else found
    except Exception as error:
        raise UserError(f"The {kind} {name} raised {origin(error)}.") from error


def users_estimator(estimator: Any) -> Any:
    """An object, a class, or the name of either as module:name."""
    if isinstance(estimator, str):
        estimator = _import(estimator, "estimator")
    estimator = estimator() if isinstance(estimator, type) else estimator
    if not (estimator is None or callable(estimator)):
        raise UserError("An estimator is called with a log, nuisances and the discount.")
    return estimator


def with_own_estimate(
    summary: "LogValue", estimator: "Estimator | None", valuation: "Valuation"
) -> "LogValue":
    if estimator is None:
        return summary
    try:
        own = valuation.by(estimator, summary.discount).estimate
    except Exception as error:
        raise UserError(f"The estimator raised {origin(error)}.") from error
    return replace(summary, estimates=replace(summary.estimates, own=own))
