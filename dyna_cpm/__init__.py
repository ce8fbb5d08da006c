"""A Dyna agent with a causal partial model. Each command is a function of the same name."""

from dyna_cpm.app.commands.analyze import analyze
from dyna_cpm.app.commands.baselines import baselines
from dyna_cpm.app.commands.calibrate import calibrate
from dyna_cpm.app.commands.collect import collect
from dyna_cpm.app.commands.compare import compare
from dyna_cpm.app.commands.decide import decide
from dyna_cpm.app.commands.evaluate import evaluate
from dyna_cpm.app.commands.export import export
from dyna_cpm.app.commands.improve import improve
from dyna_cpm.app.commands.load_policy import load_policy
from dyna_cpm.app.commands.make_env import make_env
from dyna_cpm.app.commands.psr import psr
from dyna_cpm.app.commands.rollouts import rollouts
from dyna_cpm.app.commands.study import study
from dyna_cpm.app.commands.train import train
from dyna_cpm.core.errors import EnvError, NonFiniteError, UserError
from dyna_cpm.reporting.estimates import Estimate

__all__ = [
    "EnvError",
    "Estimate",
    "NonFiniteError",
    "UserError",
    "analyze",
    "baselines",
    "calibrate",
    "collect",
    "compare",
    "decide",
    "evaluate",
    "export",
    "improve",
    "load_policy",
    "make_env",
    "psr",
    "rollouts",
    "study",
    "train",
]
