import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import random_weights

from dyna_cpm.agent.learning.batch import WINDOWS, standardise
from dyna_cpm.agent.learning.dyna import simulated_returns
from dyna_cpm.agent.learning.learner import DynaLearner
from dyna_cpm.agent.learning.real import real_losses
from dyna_cpm.agent.networks.agent import Agent, Architecture, Weights
from dyna_cpm.agent.networks.popart import PopArt
from dyna_cpm.backdoors import make_backdoor
from dyna_cpm.core.settings import Experiment, FrameSettings, NetworkSettings
from dyna_cpm.core.spec import EnvSpec
from dyna_cpm.core.types import Decision, Percept, Prediction, Step

SPEC = EnvSpec(2, 10, (3, 3, 1))
NETWORK = NetworkSettings(width=8, model_width=8, channels=2, predicts_state=True, components=2)
BACKDOOR = make_backdoor("bottleneck", SPEC, NETWORK)
ARCHITECTURE = Architecture(SPEC, NETWORK, BACKDOOR, FrameSettings(steps=1, channels=2))
LEARNER = DynaLearner.of(ARCHITECTURE, Experiment(env="", discount=0.9))
KEY = jax.random.key(0)


@pytest.fixture(scope="module")
def weights():
    return random_weights(ARCHITECTURE)


def window(reward, terminated=(), truncated=()):
    """A batch of one window."""
    rows = np.arange(len(reward))
    terminated, valid = np.isin(rows, terminated), ~np.isin(rows, truncated)
    observation = np.random.default_rng(1).normal(size=(len(rows), 3, 3, 1))
    percept = Percept(observation, np.roll(terminated | ~valid, 1), rows % 2)
    decision = Decision(rows % 2, np.full((len(rows), 2), 0.5), np.full(len(rows), 0.2))
    step = Step(
        percept, ARCHITECTURE.blank_memory(), decision, np.float32(reward), terminated, valid
    )
    return jax.tree.map(lambda x: jnp.asarray(x)[None], step)


def vtrace_targets(batch, values):
    def targets(one):
        agent = Agent(ARCHITECTURE, Weights({}, PopArt(*jnp.ones(5)), None, False))
        return real_losses(agent, one, jnp.zeros((len(values), 2)), jnp.array(values), 0.9, 1.0)[1]

    return jax.vmap(targets, axis_name=WINDOWS)(batch)[0]


def test_a_cut_bootstraps_from_the_last_observation_and_not_from_the_next_start():
    targets = vtrace_targets(window([1, 0, 100, 0], truncated=[1]), [0.0, 10.0, 0.0, 0.0])
    assert targets[:2].tolist() == pytest.approx([1 + 0.9 * 10, 10])


def test_no_target_crosses_an_ending():
    targets = vtrace_targets(window([1, 2, 100, 0], terminated=[1]), [0.0, 0.0, 50.0, 50.0])
    assert targets[:2].tolist() == pytest.approx([1 + 0.9 * 2, 2])


def test_the_model_is_never_asked_for_the_next_episodes_reward(weights):
    def reward_loss(reward):
        batch = window([0, 0, 0, 0], terminated=[1])
        batch = batch._replace(reward=batch.reward.at[0, 2].set(reward))
        return LEARNER.losses(weights, batch, KEY)[0]["reward"]

    # The loss is a mean of squared errors, so its curvature counts who predicts that reward:
    # only row 2 itself, among the 2 + 1 + 1 predictions that stay inside an episode.
    assert jax.jit(jax.grad(jax.grad(reward_loss)))(0.0) == pytest.approx(1 / 4)


def test_a_state_that_varies_less_is_no_easier_a_target():
    s = np.random.default_rng(0).normal(size=(4, 50, 3)) * [1, 1, 1e-3]
    valid = np.arange(200).reshape(4, 50) % 10 > 0
    targets = jax.vmap(standardise, axis_name=WINDOWS)
    whole = targets(s, valid)[valid]
    shrunk = targets(np.where(valid[..., None], 3 + s / 10, 1e3), valid)[valid]
    np.testing.assert_allclose(shrunk, whole, atol=1e-3)
    assert whole.mean(0).tolist() == pytest.approx([0, 0, 0], abs=1e-5)
    assert whole.std(0).tolist() == pytest.approx([1, 1, 0], abs=0.05)


def test_each_loss_reaches_only_its_own_modules(weights):
    batch = window([1, 0, -1, 2, 0, 0], terminated=[3])
    terms = jax.jit(jax.jacrev(lambda p: LEARNER.losses(weights._replace(params=p), batch, KEY)[0]))
    reached = {
        term: {
            module.split("/")[0] for module, g in gradient.items() if any(map(np.any, g.values()))
        }
        for term, gradient in jax.device_get(terms(weights.params)).items()
    }
    for term in ("reward", "end", "backdoor", "bootstrap", "state", "layer"):
        assert reached.pop(term) == {"actor_critic", "model"}, term
    for term in ("frame_error", "frame_kl"):
        assert reached.pop(term) == {"actor_critic", "model", "frames"}, term
    for term in ("inner_value", "inner_policy", "inner_entropy"):
        assert reached.pop(term) == {"simulation"}, term
    for term in ("root_value", "root_policy", "real_value", "real_policy", "entropy", "drift"):
        assert reached.pop(term) == {"actor_critic"}, term
    assert not reached


@pytest.mark.parametrize(("go_on", "expected"), [(False, 1 + 0.5 * 15), (True, 1 + 0.5 * (10 + 2))])
def test_a_simulation_goes_on_or_hands_back(go_on, expected):
    prediction = Prediction(jnp.array([1.0, 2.0]), jnp.full(2, -50.0), None, None)
    bootstrap, chances = jnp.array([[10.0, 20.0], [4.0, 4.0]]), jnp.full((2, 2), 0.5)
    going = jnp.array([[go_on, False], [False, False]])
    over_z = [
        simulated_returns(prediction, jnp.array([z, 0]), bootstrap, going, chances, 0.5)[0]
        for z in range(2)
    ]
    assert np.mean(over_z) == pytest.approx(expected)


@pytest.mark.parametrize("relative", [False, True])
def test_changing_units_changes_no_prediction(relative):
    network = NETWORK.model_copy(update={"relative_values": relative})
    architecture = Architecture(SPEC, network, BACKDOOR)
    weights = random_weights(architecture)

    @jax.jit
    def predictions(weights):
        agent, s = Agent(architecture, weights), jnp.linspace(0, 1, 8)
        h = agent.start(s, jnp.int32(1))
        return agent.value(s), agent.predict(h), agent.simulation_value(h)

    converted = weights.in_units(
        PopArt(*jnp.array([30.0, -7.0, 900.0, -9.0, 9.0])), architecture.roles
    )
    pairs = zip(*(jax.tree.leaves(predictions(w)) for w in (weights, converted)), strict=True)
    for before, after in pairs:
        np.testing.assert_allclose(before, after, atol=1e-5)
