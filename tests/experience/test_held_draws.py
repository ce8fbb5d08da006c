"""Actors that keep a draw for several steps, on the device and on the host."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from users_envs import Delay

from dyna_cpm import library
from dyna_cpm.core.spec import EnvSpec
from dyna_cpm.core.types import Decision, Percept, PolicyOutput
from dyna_cpm.rollout.deciding import HeldDraw, decide

ACTORS, ROWS = 4, 400
STILL = {
    "network": {"width": 4, "model_width": 4, "history": 0, "novelty": False},
    "simulation": {"depth": 0},
    "optimizer": {"agent_speed": 0.0},
    "acting": {"environments": ACTORS, "hold": 16, "epsilon_start": 0.0, "epsilon_end": 0.0},
    "replay": {"capacity": ACTORS * ROWS, "windows": 2, "window_length": 2},
}


@pytest.mark.parametrize("env", [Delay(1), "gymnasium:MountainCar-v0"])
def test_actors_keep_an_intent_for_as_long_as_stated_and_then_stop(env):
    _, learner, source, updates = library.build(env, STILL, steps=ACTORS * ROWS)
    *_, (state, _) = library.fit(learner, source, updates, chunk=updates)
    rows = jax.device_get(state.experience.replay)
    action, intended = rows.decision.action, rows.decision.intended
    goes_on = rows.valid[1:] & ~rows.percept.first[1:]
    repeats = np.ma.array(action[1:] == action[:-1], mask=~goes_on)

    chance = 1 / learner.architecture.spec.num_actions
    fresh = 16 ** -np.array([1 / 8, 3 / 8, 5 / 8, 7 / 8])
    assert repeats[:270].mean(0).data == pytest.approx(1 - fresh * (1 - chance), abs=0.08)
    assert (intended == action)[:270][rows.valid[:270]].all()
    assert repeats[290:].mean() == pytest.approx(chance, abs=0.08)
    assert (intended[290:] == -1).all()


def test_given_the_recorded_intent_an_action_says_nothing_of_the_held_draw():
    draw, held = np.random.default_rng(0).random((2, 200_000), np.float32)
    intent = np.broadcast_to(np.float32([0.2, 0.8]), (len(draw), 2))
    percept = Percept((), draw < 0, np.zeros(len(draw), np.int32))
    output, holding = PolicyOutput(intent, epsilon=0.4), HeldDraw(held, np.full(len(draw), 0.9))
    decision = decide(EnvSpec(2, 1), output, percept, draw, holding)
    assert (decision.as_drawn.intent[:, 1] == (held >= 0.2)).all()
    for tenth in range(10):
        within = (held * 10).astype(int) == tenth
        assert decision.action[within].mean() == pytest.approx(0.2 if tenth < 2 else 0.8, abs=0.02)


def test_the_model_is_told_the_recorded_intent():
    learner = library.build(Delay(1), STILL).learner
    agent, first = learner.policy(learner.init(jax.random.key(0))).agent, jnp.ones(3, bool)
    zeros, intended = jnp.zeros(3, int), jnp.array([0, 1, -1])
    decisions = Decision(zeros, jnp.full((3, 2), 0.5), jnp.full(3, 0.1), intended=intended)
    percepts = Percept([jnp.zeros((3, 1))], first, zeros)
    views = agent.real_views(percepts, decisions, jnp.zeros((3, 4)), jax.random.key(0))
    assert views.prior.tolist() == [[1, 0], [0, 1], [0.5, 0.5]]
    assert views.choice[:2].tolist() == [0, 1]


def test_an_episode_begins_with_a_fresh_draw():
    held = HeldDraw(jnp.zeros(2), jnp.ones(2))
    assert held.renewed(jnp.array([True, False]), jnp.full((2, 2), 0.5)).draw.tolist() == [0.5, 0]


def test_by_default_only_an_agent_on_its_own_among_real_numbers_holds():
    def hold(env, **settings):
        return library.build(env, **settings).source.behavior.hold

    cart_pole = partial(hold, "gymnasium:CartPole-v1")
    assert cart_pole() == cart_pole(backdoor="none") == 32
    assert cart_pole(backdoor="probabilities") == cart_pole(behavior="uniform") == 1
    assert hold(Delay(1)) == hold("mini-pacman") == hold("fuzzy-bear") == 1
