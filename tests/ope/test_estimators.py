"""Estimates of given policies against exact values. No policy is learned here."""

import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from log_support import holds, settings_for, value
from support import CASES, random_mdp

import dyna_cpm
from dyna_cpm.app.studies.simulated_logs import KINDS, as_log, partly_right, simulated_columns
from dyna_cpm.data.env_terms import to_env
from dyna_cpm.envs.builtin.layered import layered_mdp
from dyna_cpm.ope.arrays import backward_sum, running_product
from dyna_cpm.ope.candidates import from_users_policy
from dyna_cpm.ope.counting.counts import Counts
from dyna_cpm.ope.counting.guard import guarded, on_rows, supported_actions
from dyna_cpm.ope.estimators import logger_value, value_of
from dyna_cpm.ope.improvement import engine_for
from dyna_cpm.ope.logger import Logger
from dyna_cpm.ope.scores import Scores
from dyna_cpm.tabular.solvers import optimal_policy, policy_values, start_value


def test_a_policy_of_the_users_own_by_name(monkeypatch):
    Path("log.csv").write_text("action,reward,propensity\n" + "0,0,0.5\n1,1,0.5\n" * 200)
    Path("mine.py").write_text("def policy(observation):\n    return [0.9, 0.1]\n")
    monkeypatch.delitem(sys.modules, "mine", raising=False)
    result = dyna_cpm.evaluate("mine:policy", log="log.csv")
    for estimate in (
        result.predicted_value,
        result.estimates.weighted,
        result.estimates.doubly_robust,
    ):
        assert estimate.mean == pytest.approx(0.1)
    assert result.verdict == "worse"
    with pytest.raises(dyna_cpm.UserError, match="sum to 1"):
        dyna_cpm.evaluate(lambda _: [0.9, 0.9], log="log.csv")


def test_the_intended_action_undoes_what_the_logger_saw():
    hug = dyna_cpm.evaluate(lambda _: 0, log=CASES / "unseen-bear.csv", discount=1)
    assert holds(hug.predicted_value, 0.25)
    assert holds(hug.estimates.backdoor_weighted, 0.25)
    assert hug.estimates.weighted.mean == pytest.approx(0.85, abs=0.03)
    assert "saw something" in " ".join(hug.notes)


def test_intervals_hold_the_exact_value_in_every_kind_of_log():
    held, errors = [], []
    for seed in range(30):
        mdp = layered_mdp(seed, steps=4)
        behavior, policy = partly_right(mdp, 1.0, 0.5, 0.3, seed), optimal_policy(mdp, 1.0)
        log = as_log(simulated_columns(mdp, behavior, 1000, KINDS[seed % 3], seed))
        estimate = value(
            log, policy[to_env(log.schema, mdp.spec, log.observations, log.available)]
        ).headline.estimate
        truth = start_value(mdp, policy_values(mdp, policy, 1.0))
        held.append(holds(estimate, truth))
        errors.append(estimate.mean - truth)
    assert np.mean(held) >= 0.9
    assert np.mean(np.abs(errors)) < 0.03


def test_a_cut_is_not_an_ending():
    mdp = random_mdp(3, states=8)
    log = as_log(simulated_columns(mdp, mdp.behavior, 4000, "intended", 0))
    assert (~log.valid).sum() > 1000
    policy = optimal_policy(mdp, 0.9)
    for found, table in [
        (
            value(
                log, policy[to_env(log.schema, mdp.spec, log.observations, log.available)], 0.9
            ).headline,
            policy,
        ),
        (logger_value(engine_for(log, settings_for(log, 0.9)), 0.9), mdp.behavior.probabilities),
    ]:
        truth = start_value(mdp, policy_values(mdp, table, 0.9))
        assert abs(found.estimate.mean - truth) < 3 * found.standard_error < 0.5


def test_features_that_never_repeat_and_a_logger_that_looks_at_them():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(6000, 4))
    action = (rng.random(6000) < 1 / (1 + np.exp(-x[:, 0]))).astype(int)
    log = as_log({"obs_x": x * 1e4, "action": action, "reward": x[:, 0] + 0.3 * action})
    estimate = value(log, np.eye(2)[np.ones(6000, int)]).headline.estimate
    assert holds(estimate, 0.3)
    assert estimate.high - estimate.low < 0.15


def test_an_action_that_the_log_never_took_gets_no_confident_value():
    rng = np.random.default_rng(0)
    log = as_log({"action": np.arange(2000) % 2, "reward": rng.normal(size=2000)})
    candidate = from_users_policy(lambda _: {0: 0.1, 7: 0.9}, "mine", log)
    engine = engine_for(candidate.log, settings_for(log))
    valuation = value_of(engine, candidate.policies, candidate.shares, 1.0)
    assert valuation.headline.standard_error > 0.8


def test_the_guard_follows_the_logger_where_the_log_cannot_tell():
    # By state: action 1 is clearly better; it is no better; it was tried once; it is masked.
    state, action = np.repeat(np.arange(4), 100), np.arange(400) % 2
    action[202:] = 0
    noise = np.tile([1.0, 1.0, -1.0, -1.0], 100)
    columns = {"obs_state": state, "action": action, "reward": noise + 5 * action * (state != 1)}
    table = Counts.of(Logger(as_log(columns | {"available_1": state != 3})))
    preference = np.where(supported_actions(table, 3), [0.0, 1.0], -np.inf)
    chance = on_rows(table, guarded(table, preference, table.log.valid, 1.0, 0.5))[::100, 1]
    assert chance == pytest.approx([1, 0.5, 0, 0], abs=0.011)


def test_a_cause_that_could_erase_a_gain_is_sized():
    # Half of the rows took action 1, whose rewards are 0 or 1 alike. At odds ratio G the unseen
    # half may have a mean as low as 1 / 2G, so the bias is (1 - 1 / G) / 4.
    rows = np.arange(40_000)
    reward = np.where(rows % 2, rows // 2 % 2, 0.25)
    pl.DataFrame({"action": rows % 2, "reward": reward}).write_csv("log.csv")
    result = dyna_cpm.evaluate(lambda _: 1, log="log.csv")
    assert result.verdict == "conditional"
    assert result.robustness == pytest.approx(1 / (1 - 4 * result.improvement.low), rel=1e-3)
    assert f"a factor of {result.robustness:.3g}" in result.notes[0]


def test_the_interval_of_a_proportion_is_near_the_exact_one():
    log = as_log({"action": np.zeros(1000, int), "reward": np.zeros(1000)})
    for events, exact_high in [(1, 0.00556), (5, 0.01163), (50, 0.06539)]:
        estimate = Scores(log, 1.0 * (np.arange(1000) < events)).estimate
        assert estimate.high == pytest.approx(exact_high, rel=0.03)


def test_copies_of_a_group_add_no_certainty():
    reward = np.random.default_rng(0).normal(size=200)
    once = as_log({"action": np.zeros(200, int), "reward": reward})
    columns = {"action": np.zeros(2000, int), "group": np.arange(2000) // 10}
    often = as_log(columns | {"reward": reward.repeat(10)})
    found, expected = (Scores(log, log.reward).estimate for log in (often, once))
    assert vars(found) == pytest.approx(vars(expected))


def test_policies_that_share_episodes_do_not_add_up_to_enough_of_them():
    log = as_log(
        {"action": np.arange(40) % 2, "reward": np.arange(40.0), "propensity": np.full(40, 0.5)}
    )
    assert "weighted" not in value(log, np.eye(2)[np.ones(40, int)], copies=3).scores


@given(st.integers(0, 1000))
def test_the_recurrences_match_plain_loops(seed):
    rng = np.random.default_rng(seed)
    terms, carry, first = rng.normal(size=9), rng.uniform(0, 30, 9), rng.random(9) < 0.3
    first[0], sums, products = True, np.zeros(10), np.ones(10)
    for i in range(9):
        sums[8 - i] = terms[8 - i] + carry[8 - i] * sums[9 - i]
        products[i + 1] = carry[i] * (1 if first[i] else products[i])
    np.testing.assert_allclose(backward_sum(terms, carry), sums[:9])
    np.testing.assert_allclose(running_product(carry, first), products[1:])
