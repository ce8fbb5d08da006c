from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import Cue, online_loop

from dyna_cpm import library
from dyna_cpm.core.spec import EnvSpec
from dyna_cpm.core.types import Step
from dyna_cpm.envs.catalog import find_env
from dyna_cpm.rollout import device, replay
from dyna_cpm.rollout.policies import FixedIntent


def rollout(env, steps=12):
    loop, key = online_loop(env, {"network": {"clock": True}}), jax.random.key(0)
    weights = jax.jit(loop.learner.architecture.init)(key)
    rng = np.random.default_rng(0)
    params = jax.tree.map(lambda x: rng.normal(0, 0.3, x.shape).astype(x.dtype), weights.params)
    policy = library.AgentPolicy(loop.learner.architecture, weights._replace(params=params))
    return policy.agent, library.rollout(env, library.EpsilonGreedy(policy, 0.5), steps, key).steps


def test_replaying_across_episodes_gives_the_policy_that_acted():
    agent, steps = rollout(Cue())
    assert steps.percept.first.tolist() == [True, False, False, False] * 3
    assert steps.memory.age.tolist() == [0] + [1, 2, 3, 4] * 2 + [1, 2, 3]
    for start in (2, 4):
        memory = jax.tree.map(lambda x, start=start: x[start], steps.memory)
        percepts = jax.tree.map(lambda x, start=start: x[start:], steps.percept)
        policy = jax.nn.softmax(agent.policy(agent.unroll(memory, percepts)[0]))
        np.testing.assert_allclose(policy, steps.decision.intent[start:], atol=1e-5)
    assert np.ptp(steps.decision.intent[:, 0]) > 0.01


def test_a_cut_keeps_the_last_observation_and_is_no_ending():
    _, steps = rollout(Cue(spec=EnvSpec(2, 2, (2,))), steps=6)
    assert steps.valid.tolist() == [True, True, False] * 2
    assert steps.percept.observation[:, 1] == pytest.approx([0, 1 / 3, 2 / 3] * 2)
    assert not steps.terminated.any()


def test_restarting_only_those_that_need_it_changes_no_row(monkeypatch):
    monkeypatch.setattr(device, "LARGE_WORLD", 0)
    env, policy = find_env("minatar:breakout").build(), FixedIntent(jnp.ones(3) / 3)
    keys = jax.random.split(jax.random.key(0), (40, 6))
    actors = jax.vmap(partial(device.Actor.begin, env, policy))(keys[0])
    each = jax.jit(jax.vmap(partial(device.unroll, env, policy), (0, 1), (0, 1)))(actors, keys)[1]
    together = jax.jit(partial(device.unroll_together, env, policy))(actors, keys)[1]
    assert each.last.sum(1).max() > 1
    jax.tree.map(np.testing.assert_array_equal, each, together)


def test_every_window_counts_up_through_several_wraps():
    def rows(time):
        counter = (time + jnp.arange(2))[:, None] + jnp.array([0, 1000])
        return Step((), counter, (), counter, counter < 0, counter >= 0)

    buffer, seen = replay.empty(rows(0), 7), set()
    sample = jax.jit(partial(replay.sample, count=64, length=3))
    for written in range(2, 42, 2):
        buffer = replay.write(buffer, written - 2, rows(written - 2))
        windows = jax.device_get(sample(buffer, written, key=jax.random.key(written)))
        assert (np.diff(windows.reward)[windows.valid[:, :-1]] == 1).all()
        assert windows.valid[:, :-1].all() == (written > 3)
        assert (windows.memory == windows.reward[:, 0]).all()
        seen |= set(windows.reward.ravel().tolist())
    assert seen == {*range(40), *range(1000, 1040)}
