"""The parts that the commands are made of, for programs of your own. Nothing here writes a file."""

from typing import Any, NamedTuple

import jax

from dyna_cpm.agent.learning.batch import batch_mean
from dyna_cpm.agent.learning.learner import DynaLearner
from dyna_cpm.agent.networks.agent import Agent
from dyna_cpm.agent.networks.encoders import Encoder
from dyna_cpm.agent.policy import AgentPolicy
from dyna_cpm.app.config import Config, Request
from dyna_cpm.app.runs.building import build_architecture, build_source
from dyna_cpm.app.runs.plan import plan_training
from dyna_cpm.app.runs.session import Progress
from dyna_cpm.backdoors import Backdoor
from dyna_cpm.core.importing import make_known, name_of
from dyna_cpm.core.protocols import Environment, Learner, Model, Policy, Source
from dyna_cpm.core.types import Outcome, Percept, PolicyOutput, Trajectory
from dyna_cpm.data.log import Log
from dyna_cpm.envs import catalog
from dyna_cpm.envs.pools import HostEnv
from dyna_cpm.ope.engine import Nuisances
from dyna_cpm.ope.estimators import Estimator
from dyna_cpm.rollout.episodes import rollout
from dyna_cpm.rollout.fit import fit
from dyna_cpm.rollout.host_source import HostSource
from dyna_cpm.rollout.policies import EpsilonGreedy, Greedy
from dyna_cpm.rollout.sources import DeviceSource
from dyna_cpm.search.simulate import simulate

__all__ = [
    "Agent",
    "AgentPolicy",
    "Backdoor",
    "DynaLearner",
    "Encoder",
    "Environment",
    "EpsilonGreedy",
    "Estimator",
    "Greedy",
    "Learner",
    "Log",
    "Model",
    "Nuisances",
    "Outcome",
    "Parts",
    "Percept",
    "Policy",
    "PolicyOutput",
    "Progress",
    "Source",
    "Trajectory",
    "batch_mean",
    "build",
    "fit",
    "rollout",
    "simulate",
]


class Parts(NamedTuple):
    env: Environment | HostEnv
    learner: DynaLearner
    source: DeviceSource | HostSource
    updates: int
    """As many as make the setting `steps`."""


def build(
    env: Any,
    config: Config = None,
    *,
    backdoor: str | type | None = None,
    encoder: str | type | None = None,
    **settings: Any,
) -> Parts:
    """What `train` would use, for one agent. `settings` are the top-level keys of a config file."""
    request = Request.read(config, backdoor=name_of(backdoor), encoder=name_of(encoder), **settings)
    request.refuse(
        ["seed", "seeds", "sweep", "init", "evaluate_every"],
        "is for train; fit takes a seed and a state",
    )
    make_known(request.changes.get("encoder"), "encoder")
    with jax.enable_x64(False):
        plan = plan_training(request, catalog.find_env(env), None, resume=False)
        built, experiment = plan.build_env(), plan.experiment
        learner = DynaLearner.of(build_architecture(built.spec, experiment), experiment)
        return Parts(
            built, learner, build_source(built, plan.behavior, experiment), experiment.updates
        )
