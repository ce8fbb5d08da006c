"""Budgets, rules and what would settle a verdict, on logs whose truth is exact."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dyna_cpm
from dyna_cpm import UserError
from dyna_cpm.core.arrays import softmax
from dyna_cpm.data.reader import read_log
from dyna_cpm.ope.budgets import prices_for
from dyna_cpm.ope.predictors import Forest
from dyna_cpm.ope.rules import fit_rules


def segments(rows=6000, effects=(2.0, 1.0, -1.0), seed=0):
    rng = np.random.default_rng(seed)
    segment, action = rng.integers(3, size=rows), rng.integers(2, size=rows)
    reward = np.array(effects)[segment] * action + rng.normal(size=rows)
    names = np.array(["a", "b", "c"])[segment]
    return pl.DataFrame(
        {"obs_segment": names, "action": action, "reward": reward, "propensity": 0.5}
    )


def test_a_budget_splits_a_segment():
    result = dyna_cpm.improve(segments(), budget={1: 0.5})
    decided = dyna_cpm.load_policy(result.folder).decide({"obs_segment": ["a", "b", "c"]})
    assert decided["prob_1"].to_list() == pytest.approx([1, 0.5, 0], abs=0.04)
    assert result.predicted_value.low < 2.5 / 3 < result.predicted_value.high


def test_rules_keep_to_a_budget():
    result = dyna_cpm.improve(segments(), budget="1=50%", rules=3)
    assert result.rules == ["If obs_segment is 'a': 1", "Otherwise: 0"]


@pytest.mark.parametrize("has_past", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_budget_over_steps_goes_where_it_pays_later(has_past):
    """Paying at first earns 2 at the second step, and paying at the second earns 0.5."""
    rng, episodes = np.random.default_rng(0), 2000
    action = rng.integers(2, size=(episodes, 2))
    second = np.full(episodes, "later") if has_past else np.array(["unpaid", "paid"])[action[:, 0]]
    reward = 2 * action[:, 0] + 0.5 * action[:, 1] + 0.3 * rng.normal(size=episodes)
    log = {
        "episode": np.arange(2 * episodes) // 2,
        "obs_state": np.column_stack([["start"] * episodes, second]).ravel(),
        "action": action.ravel(),
        "reward": np.column_stack([0 * reward, reward]).ravel(),
        "propensity": np.full(2 * episodes, 0.5),
    }
    result = dyna_cpm.improve(log, budget="1=0.2", discount=1.0, last_row_ends=True, seeds=2)
    assert result.method == ("history model" if has_past else "counts")
    policy, taken = dyna_cpm.load_policy(result.folder, seed=0), []
    for _ in range(1500):
        policy.reset()
        first = policy.act("start")
        taken.append([first, policy.act("later" if has_past else ["unpaid", "paid"][first])])
    assert np.mean(taken) == pytest.approx(0.2, abs=0.025)
    assert np.mean(taken, axis=0) @ [2, 0.5] > 0.68


@pytest.mark.parametrize(
    ("budget", "message"),
    [
        ("2=0.1", "no action '2'"),
        ("1=20", "its share"),
        ("0.2", "its share"),
        ("0=0.3,1=0.3", "no action to take"),
    ],
)
def test_a_budget_that_cannot_be_kept(budget, message):
    with pytest.raises(UserError, match=message):
        dyna_cpm.improve(segments(100), budget=budget)


def test_assisting_rules_keep_the_proposal():
    rng = np.random.default_rng(0)
    intended, segment = rng.integers(3, size=9000), rng.choice(["a", "b"], 9000)
    action = np.where(rng.random(9000) < 0.5, rng.integers(3, size=9000), intended)
    reward = np.where(segment == "a", action == 2, action == intended) * 1.0
    log = {"obs_segment": segment, "intended_action": intended, "action": action, "reward": reward}
    result = dyna_cpm.improve(log, assist=True, rules=2)
    assert any(rule.endswith("keep the proposal") for rule in result.rules)
    decided = dyna_cpm.load_policy(result.folder).decide(log)
    assert (decided["action"].to_numpy() == np.where(segment == "a", 2, intended)).all()
    novel = {"obs_segment": ["new", "b"], "intended_action": [1, None]}
    chances = dyna_cpm.load_policy(result.folder).decide(novel)["prob_1"].to_list()
    assert chances == pytest.approx([1, 1 / 3], abs=0.02)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.integers(1, 8))
def test_the_stored_tree_follows_the_rules(seed, most):
    rng = np.random.default_rng(seed)
    x, y, kind = rng.normal(size=2500), rng.integers(4, size=2500), rng.choice(list("abcdef"), 2500)
    x[rng.random(2500) < 0.2] = np.nan
    log = read_log({"obs_x": x, "obs_y": y, "obs_kind": kind, "action": y % 3, "reward": y})
    scores = np.sin(log.encoded @ rng.normal(size=(4, 3)))
    rules = fit_rules(log.schema, log.encoded, scores, log.row_weights, most, 8)
    expected = np.array([rule.choice for rule in rules.rules])[rules.which(log.encoded)]
    assert len(rules.rules) <= most
    for rows in (slice(None), slice(100)):
        assert (rules.predictor()(log.encoded[rows]).argmax(1) == expected[rows]).all()


def test_rules_find_what_no_single_condition_shows():
    x = np.random.default_rng(0).normal(size=(4, 3000))
    log = read_log(
        {**{f"obs_{i}": c for i, c in enumerate(x)}, "action": (x[0] > 0) * 1, "reward": x[0]}
    )
    best = (x[1] > 0) ^ (x[2] > 0.5)
    rules = fit_rules(log.schema, log.encoded, np.eye(2)[best * 1], log.row_weights, 3, 32)
    assert np.mean(rules.predictor()(log.encoded).argmax(1) == best) > 0.96


def test_a_damaged_tree_does_not_loop():
    tree = Forest(
        np.zeros(1, int), np.zeros(2, int), np.zeros(2), np.array([[1, 1], [0, 0]]), np.eye(2)
    )
    assert tree(np.ones((3, 1))).tolist() == [[0, 1]] * 3


def test_the_episodes_that_would_settle_it():
    """Always 1 gains half of its effect, with a variance of 1 an episode at even odds."""
    result = dyna_cpm.evaluate("always=1", log=segments(400, (0.1, 0.1, 0.1), seed=3))
    assert result.verdict == "not shown"
    (plan,) = result.outlook.plans
    assert plan.more_episodes == pytest.approx((2.8 / result.outlook.gain) ** 2 - 400, rel=0.25)
    assert f"{plan.more_episodes:,} more episodes" in result.notes[1]


def two_good_actions(rows=6000):
    rng = np.random.default_rng(0)
    action = rng.integers(3, size=rows)
    reward = np.array([1.0, 0.8, 0.0])[action] + 0.3 * rng.normal(size=rows)
    names = np.array(["call", "visit", "wait"])[action]
    columns = {"obs_segment": rng.choice(["a", "b"], rows), "action": names, "reward": reward}
    return pl.DataFrame(columns | {"propensity": 1 / 3})


@pytest.mark.parametrize("rules", [None, 4])
def test_budgets_on_two_good_actions_are_both_kept(rules):
    result = dyna_cpm.improve(two_good_actions(), budget="call=0.2,visit=5%", rules=rules)
    decided = dyna_cpm.load_policy(result.folder).decide({"obs_segment": ["a", "b"]})
    shares = [decided[f"prob_{action}"].mean() for action in ("call", "visit")]
    assert shares == pytest.approx([0, 0] if rules else [0.2, 0.05], abs=0.02)
    assert result.verdict == "worse"


def test_a_budget_that_the_available_actions_rule_out_is_refused():
    log = two_good_actions().with_columns(available_wait=pl.col("obs_segment") == "a")
    log = log.filter(pl.col("available_wait") | (pl.col("action") != "wait")).drop("propensity")
    with pytest.raises(UserError, match="cannot be kept"):
        dyna_cpm.improve(log, budget="call=0.1,visit=0.1")


@given(st.integers(0, 10_000))
def test_prices_keep_any_limits_that_can_be_kept(seed):
    rng = np.random.default_rng(seed)
    scores = rng.normal(size=5) + rng.choice([0.0, 0.05, 1.0]) * rng.normal(size=(200, 5))
    limits = np.append(rng.choice([0, 0.05, 0.2, 1], 4), 1)

    def usage(prices):
        return softmax((scores - prices) / 0.01).mean(0)

    assert (usage(prices_for(usage, limits, np.ptp(scores) + 0.6)) <= limits + 0.003).all()
