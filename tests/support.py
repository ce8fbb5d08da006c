"""Small environments and settings that several test files use."""

from dataclasses import dataclass, field
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from dyna_cpm.agent.networks.popart import PopArt
from dyna_cpm.app.runs.building import build_loop, build_source
from dyna_cpm.core.presets import merge
from dyna_cpm.core.settings import Experiment
from dyna_cpm.core.spec import EnvSpec
from dyna_cpm.core.types import Outcome
from dyna_cpm.envs.catalog import find_env
from dyna_cpm.envs.mdp import Mdp, TableBehavior
from dyna_cpm.rollout.evaluation import play
from dyna_cpm.rollout.policies import FixedIntent

CASES = Path(__file__).parent / "cases"
SMALL = {
    "steps": 60_000,
    "network": {"width": 32, "model_width": 32},
    "replay": {"capacity": 20_000, "windows": 32, "window_length": 4},
    "optimizer": {"learning_rate": 0.01},
}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Cue:
    """Shows a cue once, and pays `prize` for repeating it three steps later."""

    prize: float = 1.0
    spec: EnvSpec = field(default=EnvSpec(2, 10, (2,)), metadata={"static": True})

    def reset(self, key):
        cue = jax.random.bernoulli(key).astype(jnp.int32)
        return (cue, jnp.int32(0)), jnp.array([2.0 * cue - 1, 0.0])

    def step(self, state, action, key):
        cue, time = state
        reward = jnp.where(time == 3, self.prize * (action == cue), 0.0)
        return (cue, time + 1), Outcome(jnp.array([0.0, (time + 1) / 3]), reward, time == 3)


def online_loop(env, *changes, devices=None):
    experiment = Experiment.model_validate(merge({"env": "test"}, SMALL, *changes))
    return build_loop(build_source(env, None, experiment), experiment, devices)


def trained(loop):
    return loop.run(loop.init(), 0, loop.updates)[0]


def random_mdp(seed, states=4, actions=2):
    """Dense, with cycles, two start states, early endings and a random behavior."""
    rng = np.random.default_rng(seed)
    start = np.zeros(states)
    start[:2] = rng.dirichlet([1, 1])
    behavior = TableBehavior(rng.dirichlet(np.ones(actions), states), rng.uniform(0.05, 1))
    transitions = rng.dirichlet(np.ones(states), (states, actions))
    rewards = rng.normal(size=(states, actions))
    return Mdp.from_dense(transitions, rewards, start, [states - 1], 0.9, 3, behavior)


def random_weights(architecture):
    rng, shapes = np.random.default_rng(0), jax.eval_shape(architecture.init, jax.random.key(0))
    random = jax.tree.map(lambda x: jnp.array(rng.normal(0, 0.5, x.shape)), shapes)
    inputs = jax.tree.map(jnp.abs, random.inputs)
    units = PopArt(*jnp.array([1.0, 0.5, 2.0, -9.0, 9.0]))
    return random._replace(units=units, inputs=inputs, is_greedy=jnp.array(False))


def uniform_scores(source, episodes):
    env = find_env(source).build()
    policy = FixedIntent(np.full((1, env.spec.num_actions), 1 / env.spec.num_actions, np.float32))
    return play(env, policy, 0.0, 0, episodes).score[0]
