"""Short ways to learn from a log, or to value a policy on it, without a folder."""

import numpy as np

from dyna_cpm.app.config import Request
from dyna_cpm.core.settings import LogExperiment
from dyna_cpm.ope.engine import Evaluated
from dyna_cpm.ope.estimators import value_of
from dyna_cpm.ope.improvement import engine_for, improve_on

DEFAULTS = Request.read(None, LogExperiment)


def settings_for(log, discount=1.0):
    return DEFAULTS.resolve_for(log, {"env": "", "discount": discount})


def improved(log):
    return improve_on(log, settings_for(log))


def value(log, policy, discount=1.0, copies=1):
    """`policy` holds the probabilities on every row."""
    rows = Evaluated(lambda episodes: (policy[episodes[log.episode]], None))
    engine = engine_for(log, settings_for(log, discount), policies=[rows])
    return value_of(engine, [rows] * copies, np.ones((copies, len(log.starts))), discount)


def holds(estimate, truth):
    return estimate.low <= truth <= estimate.high
