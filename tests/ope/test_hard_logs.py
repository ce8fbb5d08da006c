"""Logs that once got a confident wrong answer. The study `coverage` has many draws of each."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from log_support import DEFAULTS, holds, improved, settings_for
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression

import dyna_cpm
from dyna_cpm import UserError
from dyna_cpm.app.studies import hidden_problems, one_step_problems
from dyna_cpm.app.studies.log_trials import Tally, attempt
from dyna_cpm.app.studies.simulated_logs import as_log
from dyna_cpm.ope.assist import assisting
from dyna_cpm.ope.boosting import forest_of
from dyna_cpm.ope.improvement import engine_for


def tried(draw, seeds=1):
    return [attempt(draw(seed), DEFAULTS, seed) for seed in range(seeds)]


@pytest.mark.parametrize(
    ("draw", "seeds", "truth"),
    [
        (one_step_problems.launched_midway, 5, 0.30),
        (one_step_problems.rare_losses, 20, -0.005),
        (one_step_problems.skewed_costs, 20, -3.093),
        (hidden_problems.mixed_lengths, 20, -4.2),
        (one_step_problems.logged_confounders, 1, 0.647),
        (one_step_problems.returning_users, 1, 0.5),
    ],
)
def test_an_action_that_only_looks_better(draw, seeds, truth):
    results = tried(draw, seeds)
    for result in results:
        assert result.probe.real_value == pytest.approx(truth, rel=0.005)
        assert result.probe.verdict in ("not shown", "worse")
    tally = Tally.of(results)
    assert min(tally.coverage, tally.probe_coverage) >= 0.9
    assert tally.false_improved == 0
    assert tally.harm_rate <= 0.05


@pytest.mark.slow
def test_a_good_logger_is_not_made_worse():
    (result,) = tried(one_step_problems.good_logger)
    assert result.learned.real_value >= result.behavior_value
    assert result.learned.holds


def test_rows_count_by_their_weights():
    for result in tried(one_step_problems.downsampled, 3):
        assert holds(result.probe.predicted_value, 0.03)
        assert abs(result.probe.error) < 0.004
        assert result.learned.real_value == pytest.approx(0.03)


def test_unequal_variances_are_no_hidden_cause():
    logs = (one_step_problems.nothing_hidden(seed).log for seed in range(30))
    assert not any(engine_for(log, settings_for(log)).shows_hidden_cause() for log in logs)


def test_endings_that_were_never_marked_are_asked_for():
    rng = np.random.default_rng(0)
    action, last = rng.integers(2, size=(1500, 4)), np.arange(6000) % 4 == 3
    earlier = (action.cumsum(1) - action).ravel()
    columns = {
        "episode": np.arange(6000) // 4,
        "obs_state": [f"t{row % 4}k{count}" for row, count in enumerate(earlier)],
        "action": action.ravel(),
        "reward": last * (rng.random(6000) < 0.1 + 0.15 * action.sum(1).repeat(4)) * 1,
    }
    pl.DataFrame(columns | {"terminated": 0 * last}).write_csv("log.csv")
    with pytest.raises(UserError, match="Set 'terminated' to true"):
        dyna_cpm.improve("log.csv")
    pl.DataFrame(columns | {"terminated": last}).write_csv("log.csv")
    estimate = dyna_cpm.evaluate(lambda _: 1, log="log.csv").predicted_value
    assert holds(estimate, 0.7 * 0.99**3)
    assert estimate.high - estimate.low < 0.25


def test_an_action_that_a_rule_never_took_there_is_not_extrapolated():
    rng = np.random.default_rng(0)
    x = rng.normal(size=2000)
    # Action 1 pays 1 where the rule takes it, and would cost 3 elsewhere.
    pl.DataFrame(
        {"obs_x": x, "action": 1 * (x > 0), "reward": 1.0 * (x > 0) + rng.normal(size=2000)}
    ).write_csv("log.csv")
    assert dyna_cpm.evaluate(lambda _: 1, log="log.csv").verdict == "not shown"


def test_a_users_own_models_give_the_estimate():
    rng = np.random.default_rng(0)
    x = rng.normal(size=3000)
    action = 1 * (rng.random(3000) < 1 / (1 + np.exp(-x)))
    pl.DataFrame({"obs_x": x, "action": action, "reward": 1 + 0.3 * action}).write_csv("log.csv")
    models = {"reward_model": LinearRegression(), "logger_model": LogisticRegression()}
    result = dyna_cpm.evaluate(lambda _: 1, log="log.csv", **models)
    assert result.predicted_value.mean == pytest.approx(1.3, abs=1e-5)
    assert not hasattr(models["reward_model"], "coef_")
    Path("broken.py").write_text("class Model:\n    fit = predict = lambda *_: 1 / 0\n")
    with pytest.raises(UserError, match="Your model raised ZeroDivisionError"):
        dyna_cpm.improve("log.csv", reward_model="broken:Model")


def test_a_proposal_that_knows_more_than_the_features_is_kept():
    rng = np.random.default_rng(0)
    x, knows = rng.normal(size=4000), rng.integers(2, size=4000)
    action = np.where(rng.random(4000) < 0.4, rng.integers(2, size=4000), knows)
    # The incumbent is right unless x is large, where action 0 is always best.
    reward = np.where(x > 0.5, action == 0, action == knows) + 0.3 * rng.normal(size=4000)
    log = as_log({"obs_x": x, "intended_action": knows, "action": action, "reward": reward})
    alone, assisted = improved(log), improved(assisting(log))
    assert alone.engine.shows_hidden_cause()
    assert alone.valuation.headline.estimate.high < 0.75
    assert assisted.valuation.headline.estimate.low > 0.95


def test_stored_trees_predict_as_scikit_learns_do():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(500, 3)).astype(np.float32)
    model = HistGradientBoostingRegressor(max_iter=20).fit(x, x[:, 0] * x[:, 1])
    np.testing.assert_allclose(forest_of(model, 20)(x)[:, 0], model.predict(x), atol=1e-9)
