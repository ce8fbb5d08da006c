import gymnasium
import jax
import numpy as np
import pytest
from absl.testing import absltest
from dm_env import test_utils
from hypothesis import given
from hypothesis import strategies as st

import dyna_cpm
from dyna_cpm.core.sampling import choose
from dyna_cpm.envs.catalog import BUILT_IN, MINATAR, find_env


@pytest.mark.parametrize("game", MINATAR)
def test_a_minatar_game_keeps_to_its_spec(game):
    entry, key = find_env(f"minatar:{game}"), jax.random.key(0)
    env = entry.build()
    state, observation = jax.eval_shape(env.reset, key)
    later, outcome = jax.eval_shape(env.step, state, np.int32(0), key)
    assert observation.shape == outcome.observation.shape == entry.spec.observation_shape
    assert (outcome.reward.dtype, outcome.terminated.dtype) == (np.float32, bool)
    assert later.legal_action_mask.shape == (entry.spec.num_actions,)


class AsDmEnv(test_utils.EnvironmentTestMixin):
    def make_object_under_test(self):
        return dyna_cpm.make_env(self.name)

    def make_action_sequence(self):
        return np.random.default_rng(0).integers(self.environment.action_spec().num_values, size=80)


for name in [
    *BUILT_IN,
    *(f"minatar:{game}" for game in MINATAR),
    "gymnasium:Taxi-v4",
    "mini-pacman:frame_cap=30",
]:
    globals()[f"Test {name}"] = type("Test", (AsDmEnv, absltest.TestCase), {"name": name})


def test_the_time_limit_of_a_built_in_is_no_ending():
    env = dyna_cpm.make_env("mini-pacman:frame_cap=3, ghost_speed_init=0")
    steps = [env.step(0) for _ in range(5)]
    assert [step.step_type for step in steps] == [0, 1, 1, 2, 0]
    assert steps[3].discount == 1


def test_a_compiled_table_steps_as_gymnasium_does():
    env = find_env("gymnasium:CliffWalkingSlippery-v1").build()
    keys = jax.random.split(jax.random.key(0), 6000)
    _, ours = jax.jit(jax.vmap(lambda key: env.step(35, 2, key)))(keys)
    outcomes = gymnasium.make("CliffWalkingSlippery-v1").unwrapped.P[35][2]
    for chance, state, reward, terminated in outcomes:
        same = (
            (ours.observation == state) & (ours.reward == reward) & (ours.terminated == terminated)
        )
        assert same.mean() == pytest.approx(chance, abs=0.025)


@given(st.lists(st.integers(0, 5), min_size=4, max_size=4).filter(any))
def test_choose_follows_the_weights_and_never_takes_a_zero(weights):
    draws = np.append(np.arange(999) / 999, 1 - 2**-24).astype(np.float32)
    chosen = choose(np.tile(np.float32(weights), (1000, 1)), draws)
    shares = np.bincount(chosen, minlength=4) / 1000
    assert shares == pytest.approx(np.divide(weights, sum(weights)), abs=0.003)
    assert not shares[np.equal(weights, 0)].any()
