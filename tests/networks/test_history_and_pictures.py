import jax
import jax.numpy as jnp
import numpy as np
import pytest
from dm_env import specs
from hypothesis import given
from hypothesis import strategies as st
from support import random_weights

from dyna_cpm.agent.learning.novelty import Novelty
from dyna_cpm.agent.networks.agent import Agent, Architecture
from dyna_cpm.agent.networks.inputs import Inputs
from dyna_cpm.agent.networks.pictures import shrink
from dyna_cpm.app.config import Request
from dyna_cpm.backdoors import make_backdoor
from dyna_cpm.core.presets import REPLAY_BYTES
from dyna_cpm.core.settings import NetworkSettings
from dyna_cpm.core.sizes import shrunk
from dyna_cpm.core.types import Percept, Step
from dyna_cpm.envs.adapters.spaces import spec_of
from dyna_cpm.envs.entry import EnvEntry

NETWORK = NetworkSettings(
    width=8, model_width=4, channels=2, history=3, large_pictures=True, codes=True
)


def spec_for(shape, dtype):
    return spec_of(specs.Array(shape, dtype), specs.DiscreteArray(3), None)


def agent_and_percepts(shape, dtype):
    spec, rng = spec_for(shape, dtype), np.random.default_rng(0)
    architecture = Architecture(spec, NETWORK, make_backdoor("none", spec, NETWORK))
    seen = (rng.integers(20, size=(8, *shape)).astype(dtype),)
    first = np.isin(np.arange(8), [0, 5])
    percepts = Percept(seen, first, rng.integers(3, size=8), np.float32(rng.normal(size=8)))
    return Agent(architecture, random_weights(architecture)), percepts


def rows(percepts, index):
    return jax.tree.map(lambda x: x[index], percepts)


@pytest.mark.parametrize(
    ("shape", "dtype"), [((4,), np.float32), ((5, 5, 3), np.uint8), ((90, 50, 3), np.uint8)]
)
def test_a_window_gives_the_states_of_acting_and_recalls_no_other_episode(shape, dtype):
    agent, percepts = agent_and_percepts(shape, dtype)
    blank, unroll = agent.architecture.blank_memory(), jax.jit(agent.unroll)
    memory, states, perceive = blank, [], jax.jit(agent.perceive)
    for time in range(8):
        s, memory = perceive(memory, rows(percepts, time))
        states.append(s)
    stored = agent.architecture.shrink(percepts)
    np.testing.assert_allclose(unroll(blank, stored)[0], states, atol=1e-3)
    np.testing.assert_allclose(unroll(blank, rows(stored, slice(5, 8)))[0], states[5:], atol=1e-3)


def test_an_untold_reward_hides_the_earlier_ones_in_the_history():
    agent, percepts = agent_and_percepts((4,), np.float32)
    blank = agent.architecture.blank_memory()
    early, now = rows(percepts, slice(3)), rows(percepts, 3)
    told = agent.unroll(blank, early)[1]
    untold = agent.unroll(blank, early._replace(previous_reward=None))[1]
    mixed = untold._replace(history=told.history)
    blind = now._replace(previous_reward=None)
    np.testing.assert_allclose(agent.perceive(mixed, blind)[0], agent.perceive(untold, blind)[0])
    assert not np.allclose(agent.perceive(mixed, now)[0], agent.perceive(untold, now)[0])


def test_a_grid_of_codes_has_a_channel_for_each():
    agent, _ = agent_and_percepts((5, 5, 3), np.uint8)
    kernel = agent.weights.params["actor_critic/~unroll/encoder/convolution"]["w"]
    assert len(kernel) == 3 * 3 * 3 * (16 + 1)


@given(st.integers(48, 400), st.integers(48, 400))
def test_a_picture_is_shrunk_to_at_most_84_and_no_less_than_half_of_that(rows, columns):
    for side, now in zip((rows, columns), shrunk((rows, columns, 3)), strict=False):
        assert now == side if side <= 84 else 42 < now <= 84


def test_an_atari_screen_turns_grey_and_keeps_its_ball():
    screen = np.zeros((210, 160, 3), np.uint8)
    screen[99:102, 50:52] = 200, 100, 0
    small = np.asarray(shrink(jnp.asarray(screen), screen.shape, "uint8"))
    assert small.shape == (70, 80, 1) and small.dtype == np.uint8
    assert small[33, 25] == small.sum() == int(0.299 * 200 + 0.587 * 100)


def test_the_replay_is_sized_in_bytes():
    def capacity(shape, dtype, **flags):
        entry = EnvEntry("pictures", spec_for(shape, dtype), None)
        return Request.read(None, **flags).resolve(entry).replay.capacity

    assert 75_000 < capacity((210, 160, 3), np.uint8) < REPLAY_BYTES / (2 * 70 * 80)
    assert 9_000 < capacity((210, 160, 3), np.uint8, encoder="my:Net") < REPLAY_BYTES / 100_800
    assert capacity((64, 64, 3), np.uint8) > 3 * capacity((64, 64, 3), np.float32)


def test_the_bonus_is_for_rare_observations_and_fades_only_as_rewards_change():
    spec, valid = spec_for((4, 4, 2), bool), jnp.ones((1, 6), bool)
    grids = jnp.zeros((1, 6, 4, 4, 2), bool).at[0, 4, 3, 3, 1].set(True)

    def after(reward, terminated=False):
        ends = ~valid | (jnp.arange(6) == 3) & terminated
        windows = Step(None, (), None, jnp.array([reward], float), ends, valid)
        return Novelty.start().after(spec, windows, Inputs([grids], None))

    novelty, bonus = after([-1] * 6)
    assert novelty.need == 1 and bonus.argmax() == 3 and bonus.sum() == pytest.approx(0, abs=1e-5)
    assert after([0] * 6, terminated=True)[0].need == 1
    assert after([-1] * 6, terminated=True)[0].signals == 1
    assert after([0, 0, 1, 0, 0, 0])[0].signals == 2
