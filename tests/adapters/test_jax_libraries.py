"""Against the real gymnax, Craftax and Jumanji, which `make test-adapters` installs."""

import jax
import numpy as np
import pytest
from support import uniform_scores

import dyna_cpm
from dyna_cpm.envs.catalog import find_env
from dyna_cpm.rollout.episodes import rollout
from dyna_cpm.rollout.policies import FixedIntent

gymnax, jumanji, craftax = map(pytest.importorskip, ["gymnax", "jumanji", "craftax.craftax_env"])
TINY = {"network": {"width": 8, "model_width": 8, "channels": 2}, "simulation": {"depth": 0}}


def uniform_steps(source, steps):
    env = find_env(source).build()
    policy = FixedIntent(np.full(env.spec.num_actions, 1 / env.spec.num_actions, np.float32))
    return rollout(env, policy, steps, jax.random.key(0)).steps


def test_gymnaxs_log_wrapper_changes_nothing():
    from gymnax.wrappers import LogWrapper

    env, params = gymnax.make("CartPole-v1")
    params = params.replace(max_steps_in_episode=15)
    plain, logged = (uniform_steps((x, params), 200) for x in (env, LogWrapper(env)))
    assert plain.terminated.any() and not plain.valid.all()
    jax.tree.map(np.testing.assert_array_equal, plain, logged)


def test_craftaxs_time_limit_is_no_ending():
    assert find_env("craftax:Craftax-Classic-Symbolic-v1").spec.observation_shape == (1345,)
    env = craftax.make_craftax_env_from_name("Craftax-Classic-Symbolic-v1", auto_reset=True)
    steps = uniform_steps((env, env.default_params.replace(max_timesteps=3)), 8)
    assert steps.valid.tolist() == [True, True, True, False] * 2 and not steps.terminated.any()


def test_an_agent_trained_on_snake_takes_jumanjis_own_timestep():
    run = dyna_cpm.train("jumanji:Snake-v1", config=TINY, steps=200)
    _, timestep = jumanji.make("Snake-v1").reset(jax.random.PRNGKey(0))
    policy = dyna_cpm.load_policy(run.folder)
    assert timestep.observation.action_mask[policy.act(timestep)]
    assert policy.act(timestep.observation._replace(action_mask=np.zeros(4, bool))) in range(4)


def test_a_mask_may_have_an_axis_for_each_entry_of_an_action():
    steps = uniform_steps("jumanji:Minesweeper-v0", 100)
    assert steps.decision.allowed[np.arange(100), steps.decision.action].all()
    assert steps.decision.allowed.sum(1).min() < 100


def test_a_position_outside_its_spec_is_only_a_number():
    assert (uniform_scores(jumanji.make("TSP-v1"), 8) < -5).all()
