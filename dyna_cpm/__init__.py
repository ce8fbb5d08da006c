"""A Dyna agent with a causal partial model. Each command is a function of the same name."""

from dyna_cpm.commands.analyze import analyze
from dyna_cpm.commands.baselines import baselines
from dyna_cpm.commands.calibrate import calibrate
from dyna_cpm.commands.collect import collect
from dyna_cpm.commands.compare import compare
from dyna_cpm.commands.decide import decide
from dyna_cpm.commands.evaluate import evaluate
from dyna_cpm.commands.export import export
from dyna_cpm.commands.improve import improve
from dyna_cpm.commands.load_policy import load_policy
from dyna_cpm.commands.make_env import make_env
from dyna_cpm.commands.psr import psr
from dyna_cpm.commands.rollouts import rollouts
from dyna_cpm.commands.study import study
from dyna_cpm.commands.train import train
from dyna_cpm.errors import EnvError, NonFiniteError, UserError
from dyna_cpm.evaluation.estimates import Estimate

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
