"""The library's own loop, and the parts that a user can replace."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from users_envs import Counter

from dyna_cpm import library

TINY = {
    "network": {"width": 8, "model_width": 8},
    "simulation": {"depth": 1},
    "replay": {"capacity": 500, "windows": 4, "window_length": 4},
}


def flat(state):
    return np.concatenate([x.ravel() for x in jax.tree.leaves(state.learner.weights)])


@pytest.fixture(scope="module")
def bear():
    return library.build("avoid-fuzzy-bear", TINY)


def test_chunks_change_nothing_and_each_state_can_be_kept_and_taken_up(bear):
    states = [state for state, _ in library.fit(bear.learner, bear.source, 6, seed=3, chunk=2)]
    ((whole, metrics),) = library.fit(bear.learner, bear.source, 6, seed=3, chunk=6)
    ((again, _),) = library.fit(bear.learner, bear.source, 6, seed=3, state=states[0], chunk=6)
    assert (metrics["updates"], metrics["env_steps"]) == (6, 600)
    assert (flat(whole) == flat(states[-1])).all() and (flat(again) == flat(whole)).all()
    assert (flat(states[0]) != flat(whole)).any()


def test_an_extra_loss_is_minimised(bear):
    def prefer_zero(agent, window, logits, along, key):
        return {"zero": library.batch_mean(-100 * jax.nn.log_softmax(logits)[:, 0], window.valid)}

    learner = replace(bear.learner, extra_losses=(prefer_zero,))
    first, *_, last = library.fit(learner, bear.source, 200, chunk=10)
    assert last[1]["loss/zero"] < first[1]["loss/zero"] / 5


def test_an_environment_in_python_is_fitted_and_rolled_out_alike():
    env, learner, source, _ = library.build(Counter, TINY)
    (early, _), (state, metrics) = library.fit(learner, source, 8, chunk=4)
    assert metrics["episodes"] > 0 and (flat(early) != flat(state)).any()
    both = zip(*(library.fit(learner, source, 8, seed, chunk=4) for seed in (0, 1)), strict=True)
    assert (flat([*both][-1][0][0]) == flat(state)).all()
    played = library.rollout(env, learner.policy(state.learner), 30, jax.random.key(0))
    assert played.last.shape == (30,) and set(played.score[played.last]) <= {1, 3, 6, 10}


def test_a_policy_of_ones_own_is_wrapped_and_played_under_vmap(bear):
    class Leans:
        def init(self):
            return ()

        def step(self, memory, percept):
            return library.PolicyOutput(jnp.array([0.4, 0.6])), memory

    def share(policy):
        played = jax.vmap(lambda key: library.rollout(bear.env, policy, 50, key))
        return played(jax.random.split(jax.random.key(0), 100)).steps.decision.action.mean()

    assert share(Leans()) == pytest.approx(0.6, abs=0.03)
    assert share(library.Greedy(Leans())) == 1
    assert share(library.EpsilonGreedy(library.Greedy(Leans()), 0.5)) == pytest.approx(
        0.75, abs=0.03
    )


def test_double_precision_is_left_to_the_caller(bear):
    ((single, _),) = library.fit(bear.learner, bear.source, 2, chunk=2)
    with jax.enable_x64(True):
        env, learner, source, _ = library.build("avoid-fuzzy-bear", TINY)
        ((state, _),) = library.fit(learner, source, 2, chunk=2)
        policy = learner.policy(state.learner)
        played = jax.jit(lambda key: library.rollout(env, policy, 5, key))(jax.random.key(0))
    assert (flat(state) == flat(single)).all() and played.value.dtype == np.float32
