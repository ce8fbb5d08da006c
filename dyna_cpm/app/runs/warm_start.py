"""The first state of a run that starts from another's agent."""

from collections import deque
from dataclasses import dataclass

import jax
import numpy as np

from dyna_cpm.agent.networks.agent import Weights
from dyna_cpm.agent.policy import inherit
from dyna_cpm.app.runs.building import build_loop, build_source
from dyna_cpm.app.runs.checkpoint import load_agents
from dyna_cpm.app.runs.plan import FixedBehavior
from dyna_cpm.app.runs.run_folder import Header, RunFolder
from dyna_cpm.core.presets import IMITATION, merge
from dyna_cpm.core.protocols import Environment, Policy
from dyna_cpm.core.settings import Experiment
from dyna_cpm.core.types import Memory, Percept, PolicyOutput
from dyna_cpm.envs.adapters.jax_pool import as_host_env
from dyna_cpm.envs.pools import HostEnv
from dyna_cpm.rollout.fit import Loop
from dyna_cpm.rollout.updates import TrainState

IMITATION_UPDATES = 500
SMOOTHING = 0.02
"""Of the policy that is imitated. A softmax that is certain has no gradient to go on with."""


def starting_from(loop: Loop, earlier: Weights, seeds: int) -> TrainState:
    """The seeds take the earlier agents in turn, alike for each setting of a sweep."""
    state = jax.device_get(loop.init())
    turns = np.arange(len(state.updates)) % seeds % len(earlier.units.value_mean)
    weights = inherit(state.learner.weights, jax.tree.map(lambda x: np.asarray(x)[turns], earlier))
    return loop.sharing.place(state._replace(learner=state.learner._replace(weights=weights)))


def weights_of(run: RunFolder, env: Environment | HostEnv, experiment: Experiment) -> Weights:
    """A policy from a log is no network of this shape, so one is taught to play as it does."""
    if not run.from_log:
        is_alike = Header.read(run.checkpoint).backdoor == experiment.backdoor
        return load_agents(run.checkpoint, experiment.backdoor if is_alike else None).weights
    from dyna_cpm.app.runs.policy_file import load_ensemble
    from dyna_cpm.ope.playing import EnsemblePolicy

    steps = IMITATION_UPDATES * experiment.acting.steps_per_round
    alone = {"steps": steps, "seeds": 1, "init": None, "planner": None, "bonus": None}
    own = experiment.model_dump(exclude={"sweep"})
    experiment = Experiment.model_validate(merge(own, IMITATION, alone))
    teacher = _Smoothed(EnsemblePolicy(load_ensemble(run), env.spec))
    behavior = FixedBehavior(teacher, experiment.acting.epsilon_end)
    loop = build_loop(build_source(as_host_env(env), behavior, experiment), experiment)
    ((state, _),) = deque(loop.fit(), maxlen=1)
    return state.learner.weights


@dataclass(frozen=True)
class _Smoothed:
    policy: Policy

    def init(self) -> Memory:
        return self.policy.init()

    def step(self, memory: Memory, percept: Percept) -> tuple[PolicyOutput, Memory]:
        output, memory = self.policy.step(memory, percept)
        uniform = 1 / output.intent.shape[-1]
        return output._replace(intent=(1 - SMOOTHING) * output.intent + SMOOTHING * uniform), memory
