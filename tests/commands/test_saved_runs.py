import json
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import dm_env
import numpy as np
import pytest
from support import CASES, SMALL

import dyna_cpm
from dyna_cpm import UserError
from dyna_cpm.envs.builtin.bears import bear_mdp
from dyna_cpm.tabular.solvers import policy_values, start_value


def test_the_run_folder(bear_run):
    stored = json.loads((bear_run.folder / "summary.json").read_text())
    assert (stored["format_version"], stored["env_steps"]) == (8, SMALL["steps"])
    for key in ("score", "real_value", "predicted_value"):
        assert stored[key]["low"] <= stored[key]["mean"] <= stored[key]["high"]
        assert stored[key]["mean"] == pytest.approx(0.6, abs=0.02)
    assert "data:image/png;base64" in (bear_run.folder / "report.html").read_text()


def test_evaluating_again_gives_the_same_numbers(bear_run):
    assert dyna_cpm.evaluate(bear_run.folder) == replace(bear_run, random_score=None)


def test_the_loaded_policy_is_the_one_that_was_reported(bear_run):
    policy, mdp = dyna_cpm.load_policy(bear_run.folder, seed=0), bear_mdp(False)
    decisions = [policy.step(None, dm_env.restart(state))[0] for state in range(5)]
    exact = start_value(mdp, policy_values(mdp, np.array([d.probabilities for d in decisions]), 1))
    real = dyna_cpm.evaluate(bear_run.folder, env="fuzzy-bear").real_value
    assert real.mean == pytest.approx(exact, abs=real.high - real.low)
    assert decisions[0].value == pytest.approx(bear_run.predicted_value.mean)
    assert [policy.act(dm_env.restart(0)), policy.act(dm_env.transition(0, np.int64(2)))] == [1, 1]


@pytest.mark.parametrize("observation", [5, -1, 0.5, "s0", [0, 1]])
def test_a_policy_refuses_an_impossible_observation(bear_run, observation):
    with pytest.raises(UserError, match="from 0 to 4"):
        dyna_cpm.load_policy(bear_run.folder).act(dm_env.restart(observation))


def test_calibrate_tells_a_true_promise_from_a_false_one(bear_run):
    at_home = dyna_cpm.calibrate(bear_run.folder)
    assert at_home.verdict == "calibrated"
    assert at_home.calibration_error < 0.02
    in_the_forest = dyna_cpm.calibrate(bear_run.folder, env="fuzzy-bear")
    assert in_the_forest.verdict == "too high"
    assert in_the_forest.error.mean == pytest.approx(0.1, abs=0.03)
    assert in_the_forest.deciles[-1].realised.mean == pytest.approx(1, abs=0.02)


def test_a_prediction_is_never_set_beside_a_return_at_another_discount(bear_run):
    result = dyna_cpm.evaluate(bear_run.folder, discount=0.5)
    assert result.predicted_value is None
    assert result.real_value.mean == pytest.approx(0.3, abs=0.01)
    with pytest.raises(UserError, match="--discount"):
        dyna_cpm.calibrate(bear_run.folder, discount=0.5)


def test_the_value_runs_past_the_time_limit_and_the_score_does_not(bear_run):
    endless = {"transitions": [[[1, 0, 0, 0, 0]] * 2] * 5, "rewards": [[1, 1]] * 5, "horizon": 5}
    Path("<b>.json").write_text(json.dumps(endless | {"start": [1, 0, 0, 0, 0]}))
    result = dyna_cpm.evaluate(bear_run.folder, env="<b>.json", discount=0.9, episodes=4)
    assert (result.score.mean, result.cut_share) == (5, 0)
    assert result.real_value.mean == pytest.approx(10, abs=1e-3)
    assert "<b>" not in (result.folder / "report.html").read_text()
    assert dyna_cpm.evaluate(bear_run.folder, env="<b>.json", episodes=4).cut_share == 1


def test_learning_from_another_run_outlives_its_sources(bear_run):
    shutil.copytree(bear_run.folder, "teacher")
    shutil.copy(CASES / "fuzzy-bear.json", "mine.json")
    pupil = dyna_cpm.train("mine.json", behavior="teacher", config=SMALL, out="pupil")
    assert pupil.real_value.mean == pytest.approx(0.5, abs=0.02)
    shutil.rmtree("teacher")
    Path("mine.json").unlink()
    assert dyna_cpm.train(resume=True, out="pupil") == pupil


def test_another_shape_of_environment_is_refused(bear_run):
    with pytest.raises(UserError, match=r"5 states and 2 actions.*14 states"):
        dyna_cpm.evaluate(bear_run.folder, env=CASES / "layered-a.json")


@pytest.mark.parametrize("name", ["payload:make", "gymnasium:payload:Env-v0"])
def test_loading_a_run_imports_nothing_that_it_names(bear_run, name, monkeypatch):
    config = Path(shutil.copytree(bear_run.folder, "run")) / "config.json"
    config.write_text(config.read_text().replace("avoid-fuzzy-bear", name))
    Path("payload.py").write_text("")
    monkeypatch.syspath_prepend(".")
    assert dyna_cpm.load_policy("run").act(dm_env.restart(0)) == 1
    with pytest.raises(UserError):
        dyna_cpm.evaluate("run")
    assert "payload" not in sys.modules


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("checkpoints/latest.safetensors", lambda x: x[:-9], "latest.safetensors is damaged"),
        ("config.json", lambda x: x[:40], "config.json is damaged"),
        ("config.json", lambda x: x.replace(b'version": 8', b'version": 9'), "format version 9"),
    ],
)
def test_a_damaged_or_newer_run_is_named(bear_run, name, spoil, message):
    path = Path(shutil.copytree(bear_run.folder, "run")) / name
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(UserError, match=message):
        dyna_cpm.load_policy("run")


def test_a_trained_agent_is_valued_and_calibrated_on_a_log(bear_run):
    log = CASES / "avoid-fuzzy-bear.csv"
    assert dyna_cpm.evaluate(bear_run.folder, log=log).predicted_value.mean == pytest.approx(
        0.6, abs=0.01
    )
    assert dyna_cpm.calibrate(bear_run.folder, log=log).verdict == "calibrated"
