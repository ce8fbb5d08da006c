"""From an experiment's settings to the library's parts."""

from dataclasses import replace
from pathlib import Path

import jax
import numpy as np

from dyna_cpm.agent.learning.learner import DynaLearner
from dyna_cpm.agent.networks.actor_critic import blank_memory
from dyna_cpm.agent.networks.agent import Architecture
from dyna_cpm.agent.planner import Search
from dyna_cpm.app.runs.checkpoint import find_encoder, load_agents
from dyna_cpm.app.runs.plan import FixedBehavior
from dyna_cpm.app.runs.run_folder import RunFolder
from dyna_cpm.backdoors import make_backdoor
from dyna_cpm.core import trees
from dyna_cpm.core.errors import UserError, origin
from dyna_cpm.core.protocols import Environment
from dyna_cpm.core.runtime import quick_compiler_options
from dyna_cpm.core.settings import Experiment
from dyna_cpm.core.spec import EnvSpec
from dyna_cpm.envs.mdp import TableBehavior
from dyna_cpm.envs.over_options import OverOptions, WholeOptions
from dyna_cpm.envs.pools import HostEnv
from dyna_cpm.envs.tabular import TabularEnv
from dyna_cpm.rollout.explorer import Explorer
from dyna_cpm.rollout.fit import Loop, Names
from dyna_cpm.rollout.host_source import HostSource
from dyna_cpm.rollout.policies import EpsilonGreedy, FixedIntent
from dyna_cpm.rollout.sharing import Sharing
from dyna_cpm.rollout.sources import Behavior, DeviceSource
from dyna_cpm.tabular.counts import Counts
from dyna_cpm.tabular.optimism import InternalReward, Planning

EXPLORER_SWEEPS = 16


def build_architecture(spec: EnvSpec, experiment: Experiment) -> Architecture:
    backdoor = make_backdoor(experiment.backdoor, spec, experiment.network)
    encoder = find_encoder(experiment.encoder)
    architecture = Architecture(spec, experiment.network, backdoor, experiment.frames, encoder)
    if encoder:
        try:
            _ = architecture.roles
        except Exception as error:
            raise UserError(f"The encoder {experiment.encoder} raised {origin(error)}.") from error
    return architecture


def build_policy(behavior: FixedBehavior | TableBehavior, spec: EnvSpec) -> EpsilonGreedy:
    """A policy from a log becomes a table: in each state the mean of its members, with no past."""
    policy, epsilon = behavior
    if isinstance(policy, RunFolder):
        from dyna_cpm.app.runs.policy_file import load_ensemble
        from dyna_cpm.ope.playing import EnsemblePolicy

        policy = EnsemblePolicy(load_ensemble(policy), spec).table()
    if isinstance(policy, np.ndarray):
        policy = FixedIntent(jax.device_put(policy.astype(np.float32)))
    elif isinstance(policy, Path):
        policy = trees.select(load_agents(policy), 0)
    return EpsilonGreedy(policy, np.float32(epsilon))


def build_source(
    env: Environment | HostEnv, fixed: FixedBehavior | TableBehavior | None, experiment: Experiment
) -> DeviceSource | HostSource:
    acting, other, search = experiment.acting, fixed and build_policy(fixed, env.spec), None
    if experiment.planner is not None:
        architecture = build_architecture(env.spec, experiment)
        at_once = experiment.agents * acting.environments
        search = Search.of(architecture, experiment, acting.epsilon_end, at_once)
    if experiment.bonus is not None:
        assert isinstance(env, TabularEnv)
        outlook = InternalReward(experiment.bonus, acting.bonus_weight)
        planning = Planning.of(outlook, Counts.empty(*env.reward.shape), experiment.discount)
        other = EpsilonGreedy(
            Explorer(planning._replace(sweeps=EXPLORER_SWEEPS)), acting.epsilon_end
        )
    behavior = Behavior(acting, other, search, experiment.hold)
    if isinstance(env, HostEnv):
        memory = blank_memory(env.spec, experiment.network)
        return HostSource(env, behavior, experiment.replay, memory)
    env = WholeOptions(env) if isinstance(env, OverOptions) else env
    return DeviceSource(env, behavior, experiment.replay)


def build_loop(
    source: DeviceSource | HostSource | list, experiment: Experiment, devices: int | None = None
) -> Loop:
    """For every seed of each setting in a sweep. A list holds a source for each agent."""
    source_axis = 0 if isinstance(source, list | HostSource) else None
    if isinstance(source, HostSource):
        if (devices or 1) > 1 or jax.process_count() > 1:
            raise UserError(
                f"{experiment.env} steps in Python and feeds one device. Leave --devices and "
                "--coordinator out."
            )
        devices = 1
    whole = trees.stack(source) if isinstance(source, list) else source
    options = tuple(quick_compiler_options().items())
    sharing = Sharing.plan(experiment.agents, experiment.replay.windows, devices)
    sharing = replace(sharing, source_axis=source_axis, compiler_options=options)

    architecture = build_architecture(whole.env.spec, experiment)
    learners = [DynaLearner.of(architecture, variant) for _, variant in experiment.variants]
    learner = jax.tree.map(lambda *x: np.array(x, np.float32).repeat(experiment.seeds), *learners)
    seeds = experiment.seed + np.arange(experiment.agents, dtype=np.int32) % experiment.seeds
    names = Names(experiment.env, tuple(experiment.agent_names))
    return Loop(learner, whole, experiment.updates, seeds, sharing, names)
