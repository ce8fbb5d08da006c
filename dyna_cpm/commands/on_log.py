"""A policy put to the test on a log: the step that `evaluate` and `calibrate` share."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from dyna_cpm.envs.entry import DEFAULT_DISCOUNT
from dyna_cpm.errors import UserError, check, origin
from dyna_cpm.importing import NAME_IN_MODULE, import_named
from dyna_cpm.logs.layout import Layout
from dyna_cpm.settings import Fraction, LogExperiment, Seeds
from dyna_cpm.storage import PathLike
from dyna_cpm.training.experiment import Request
from dyna_cpm.training.run_folder import RunFolder

if TYPE_CHECKING:
    from dyna_cpm.logs.log import Log
    from dyna_cpm.ope.candidates import Candidate
    from dyna_cpm.ope.engine import Engine
    from dyna_cpm.ope.estimators import Valuation
    from dyna_cpm.ope.scores import Scores
    from dyna_cpm.ope.users_models import UsersModels


def read_for_values(path: PathLike, layout: Layout, discount: float) -> "Log":
    """A log from which a value at this discount can be estimated."""
    from dyna_cpm.logs.reader import read_log

    log = read_log(path, layout)
    if not (decided := log.acted[log.starts]).all():
        note = f"{(~decided).sum():,} episodes were cut before any outcome, and are left out."
        log = replace(log.select(decided), notes=[*log.notes, note])
    if log.groups.max() < 1:
        raise UserError(f"{path}: an interval needs two episodes or more. Split this one.")
    if discount == 1 and not log.ended.any():
        raise UserError(
            f"{path}: no episode ends, so at discount 1 values have no bound. "
            "Mark endings in 'terminated', or give a --discount below 1."
        )
    return log


@dataclass(frozen=True)
class LogTrial:
    policy: Any
    """A RunFolder, or the user's own policy."""
    name: str
    log: "Log"
    discount: float
    seeds: int | None

    @classmethod
    def check(
        cls, policy: Any, log: PathLike, layout: Layout, discount: float | None, seeds: int | None
    ) -> "LogTrial":
        check(Fraction, discount, "--discount")
        check(Seeds, seeds, "--seeds")
        is_named = isinstance(policy, str | os.PathLike)
        name = os.fspath(policy) if is_named else getattr(policy, "__name__", type(policy).__name__)
        own_discount = DEFAULT_DISCOUNT
        if is_named and re.fullmatch(NAME_IN_MODULE, name) and not Path(name).exists():
            policy = _import(name, "policy")
        elif is_named:
            policy = RunFolder.open(name)
            own_discount = policy.read_experiment().discount
            if policy.read_experiment().options:
                raise UserError(f"{name} chooses options, which a log does not show. Use --env.")
        discount = float(own_discount if discount is None else discount)
        return cls(policy, name, read_for_values(log, layout, discount), discount, seeds)

    def candidate(self) -> "Candidate":
        from dyna_cpm.ope import candidates
        from dyna_cpm.ope.playing import EnsemblePolicy
        from dyna_cpm.ope.policy_file import load_ensemble
        from dyna_cpm.runtime import prepare_jax
        from dyna_cpm.training.checkpoint import load_agents

        prepare_jax()
        if isinstance(self.policy, EnsemblePolicy) and not self.policy.has_fallback:
            return candidates.from_ensemble(self.policy.ensemble, self.log)
        if not isinstance(self.policy, RunFolder):
            return candidates.from_users_policy(self.policy, self.name, self.log)
        if self.policy.from_log:
            return candidates.from_ensemble(load_ensemble(self.policy), self.log)
        agents = load_agents(self.policy.checkpoint).select(slice(self.seeds))
        return candidates.from_agents(agents.architecture, agents.weights, self.log)

    def assess(self, seed: int, users: "UsersModels") -> "Assessed":
        from dyna_cpm.ope.estimators import logger_value, value_of
        from dyna_cpm.ope.improvement import engine_for, resolve

        users.check(self.log)
        request = Request.read(None, LogExperiment, seed=seed)
        candidate = self.candidate()
        experiment = resolve(request, candidate.log, {"env": "", "discount": self.discount})
        engine = engine_for(candidate.log, experiment, users, candidate.policies[0])
        valuation = value_of(engine, candidate.policies, candidate.shares, self.discount)
        return Assessed(candidate, engine, valuation, logger_value(engine, self.discount))


class Assessed(NamedTuple):
    candidate: "Candidate"
    engine: "Engine"
    valuation: "Valuation"
    behavior: "Scores"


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
