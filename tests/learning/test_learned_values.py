"""Learned policies and predictions against exact values."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from support import CASES, SMALL, Cue, online_loop, trained

import dyna_cpm
from dyna_cpm.app.config import Request
from dyna_cpm.app.studies.learners import LEARNERS, compare
from dyna_cpm.core.presets import FULL_STATE, merge
from dyna_cpm.envs.builtin.bears import START, bear_mdp
from dyna_cpm.envs.builtin.layered import layered_mdp
from dyna_cpm.envs.mdp import Mdp, TableBehavior
from dyna_cpm.envs.mdp_file import read_mdp
from dyna_cpm.envs.tabular import TabularEnv
from dyna_cpm.rollout.evaluation import play
from dyna_cpm.rollout.exact import exact_values
from dyna_cpm.tabular.solvers import optimal_values, policy_values, start_value


def off_policy(name, mdps, **changes):
    curve = compare(
        {name: LEARNERS[name]}, mdps, Request.read(merge(SMALL, changes)), {}, points=1
    )[name]
    return curve.real[-1], curve.predicted[-1]


def test_figure_7():
    study = dyna_cpm.study("off-policy", seeds=4)
    exact = dyna_cpm.analyze("avoid-fuzzy-bear")
    for learner in (study.causal, study.one_step):
        assert learner.real_value.mean == pytest.approx(exact.optimal_value, abs=0.01)
        assert learner.predicted_value.mean == pytest.approx(exact.causal_value, abs=0.02)
    assert study.one_step != study.causal
    assert study.non_causal.real_value.mean == pytest.approx(0.5, abs=0.02)
    assert study.non_causal.predicted_value.mean == pytest.approx(exact.non_causal_value, abs=0.05)
    assert (study.folder / "off-policy.png").is_file()


def test_appendix_h1_predicts_only_what_a_blind_simulation_gets():
    mdp = replace(bear_mdp(False), behavior=TableBehavior(np.full((5, 2), 0.5), 1.0))
    real, predicted = off_policy("h1", [mdp])
    assert real == pytest.approx(0.5, abs=0.02)
    assert predicted == pytest.approx(0.25, abs=0.06)


def test_off_policy_learning_closes_the_gap_and_keeps_to_what_was_tried():
    a, b = (read_mdp(CASES / f"layered-{name}.json") for name in "ab")
    never_explores = replace(b, behavior=b.behavior._replace(epsilon=0.0))
    real, predicted = off_policy("causal", [a, b, never_explores], steps=300_000)
    assert predicted == pytest.approx(real, abs=0.05)
    for value, behavior, optimal in zip(
        real, [0.573221, 0.84196], [0.867599, 1.646074], strict=False
    ):
        assert value >= behavior + 0.9 * (optimal - behavior)
    assert real[2] == pytest.approx(
        start_value(b, policy_values(b, b.behavior.intent, 1)), abs=0.02
    )


def learn_online(mdp, *changes):
    loop = online_loop(TabularEnv.from_mdp(mdp), FULL_STATE, {"discount": mdp.discount}, *changes)
    return exact_values(loop.policy(trained(loop)), [mdp], mdp.discount)


@pytest.mark.parametrize(
    ("actions", "depth"), [(12, 2), (3, 0)], ids=["sampled root actions", "no simulation"]
)
def test_online_learning_reaches_the_optimum(actions, depth):
    mdp = layered_mdp(0, steps=3, width=3, actions=actions)
    real, predicted = learn_online(mdp, {"simulation": {"depth": depth}})
    assert real >= 0.95 * start_value(mdp, optimal_values(mdp, 1.0))
    assert predicted == pytest.approx(real, abs=0.05)


def test_a_time_limit_is_not_an_ending():
    mdp = Mdp.from_dense(np.ones((1, 1, 1)), np.ones((1, 1)), np.ones(1), [], 0.9, 5)
    assert learn_online(mdp)[1] == pytest.approx(10, abs=0.1)


@pytest.mark.parametrize("prize", [1.0, 1e6, 1e-3])
def test_the_lstm_recalls_a_cue_at_any_scale_of_reward(prize):
    env = Cue(np.float32(prize))
    loop = online_loop(env, {"discount": 1.0, "replay": {"window_length": 6}})
    played = play(env, loop.policy(trained(loop)), 1.0, 0, episodes=500)
    assert played.score.mean() / prize > 0.97
    assert played.predicted.mean() / prize == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_the_loop_lowers_for_accelerators(platform):
    loop = online_loop(Cue())
    text = loop.trace().lower(lowering_platforms=(platform,)).as_text()
    assert "stablehlo.while" in text
    assert "callback" not in text


def test_a_nan_reward_stops_the_run_and_names_the_step():
    loop = online_loop(Cue(np.float32("nan")), {"discount": 1.0, "replay": {"window_length": 6}})
    with pytest.raises(dyna_cpm.NonFiniteError, match="reward at update 2, steps 101 to 200"):
        jax.block_until_ready(trained(loop))


def test_imitation_learns_what_the_behavior_intended():
    loss = {"real": 1.0, "simulated": 0.0, "policy": 0.0, "imitation": 1.0}
    config = SMALL | {"steps": 20_000, "loss": loss}
    run = dyna_cpm.train("avoid-fuzzy-bear", behavior="default", config=config)
    policy, mdp = dyna_cpm.load_policy(run.folder), bear_mdp(can_stay_home=True)
    for state in (START, *np.flatnonzero(mdp.dense_moves[START].any(0))):
        decision, _ = policy.step(None, state)
        assert decision.probabilities == pytest.approx(mdp.behavior.intent[state], abs=0.03)
