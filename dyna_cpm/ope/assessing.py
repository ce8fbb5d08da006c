"""The values of given policies on a log."""

from typing import NamedTuple

from dyna_cpm.core.presets import LOG
from dyna_cpm.core.settings import LogExperiment
from dyna_cpm.ope.candidates import Candidate
from dyna_cpm.ope.engine import Engine
from dyna_cpm.ope.estimators import Valuation, logger_value, value_of
from dyna_cpm.ope.improvement import engine_for, settled
from dyna_cpm.ope.scores import Scores
from dyna_cpm.ope.users_models import UsersModels


class Assessed(NamedTuple):
    candidate: Candidate
    engine: Engine
    valuation: Valuation
    behavior: Scores


def assess(
    candidates: list[Candidate], discount: float, seed: int, users: UsersModels
) -> list[Assessed]:
    """Candidates that see the log alike share its models."""
    defaults = {**LOG, "env": "", "discount": discount, "seed": seed}
    experiment, assessed = LogExperiment.model_validate(defaults), {}
    for candidate in candidates:
        if id(candidate) in assessed:
            continue
        log = candidate.log
        users.check(log)
        alike = [other for other in candidates if other.log.schema == log.schema]
        engine = engine_for(
            log, settled(experiment, log), users, [other.policies[0] for other in alike]
        )
        behavior = logger_value(engine, discount)
        for other in alike:
            valuation = value_of(engine, other.policies, other.shares, discount)
            assessed[id(other)] = Assessed(other, engine, valuation, behavior)
    return [assessed[id(candidate)] for candidate in candidates]
