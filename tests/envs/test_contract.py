import gymnasium
import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dyna_cpm.envs.catalog import BUILT_IN, MINATAR, find_env
from dyna_cpm.sampling import choose


@pytest.mark.parametrize(
    "name", [*BUILT_IN, "gymnasium:Taxi-v4", *(f"minatar:{g}" for g in MINATAR)]
)
def test_an_environment_keeps_to_its_spec(name):
    entry, key = find_env(name), jax.random.key(0)
    env = entry.build()
    state, observation = jax.eval_shape(env.reset, key)
    later, outcome = jax.eval_shape(env.step, state, np.int32(0), key)
    assert jax.tree.map(lambda x: x.shape, later) == jax.tree.map(lambda x: x.shape, state)
    assert observation.shape == outcome.observation.shape == entry.spec.observation_shape
    assert (outcome.reward.dtype, outcome.ended.dtype) == (np.float32, bool)
    if entry.mdp is None:
        assert later.legal_action_mask.shape == (entry.spec.num_actions,)


def test_a_compiled_table_steps_as_gymnasium_does():
    env = find_env("gymnasium:CliffWalkingSlippery-v1").build()
    keys = jax.random.split(jax.random.key(0), 6000)
    _, ours = jax.jit(jax.vmap(lambda key: env.step(35, 2, key)))(keys)
    outcomes = gymnasium.make("CliffWalkingSlippery-v1").unwrapped.P[35][2]
    for chance, state, reward, ended in outcomes:
        same = (ours.observation == state) & (ours.reward == reward) & (ours.ended == ended)
        assert same.mean() == pytest.approx(chance, abs=0.025)


@given(st.lists(st.integers(0, 5), min_size=4, max_size=4).filter(any))
def test_choose_follows_the_weights_and_never_takes_a_zero(weights):
    draws = np.append(np.arange(999) / 999, 1 - 2**-24).astype(np.float32)
    chosen = choose(np.tile(np.float32(weights), (1000, 1)), draws)
    shares = np.bincount(chosen, minlength=4) / 1000
    assert shares == pytest.approx(np.divide(weights, sum(weights)), abs=0.003)
    assert not shares[np.equal(weights, 0)].any()
