import json
from pathlib import Path

import dm_env
import jax
import numpy as np
import polars as pl
import pytest
from support import CASES

import dyna_cpm
from dyna_cpm import UserError
from dyna_cpm.envs.layered import layered_mdp
from dyna_cpm.logs.reader import read_log
from dyna_cpm.ope.evidence import Evidence
from dyna_cpm.ope.improvement import improve_on, resolve
from dyna_cpm.ope.learning import draw_folds, logged_source
from dyna_cpm.settings import LogExperiment
from dyna_cpm.studies.log_trials import Problem, attempt
from dyna_cpm.studies.simulated_logs import KINDS, as_log, partly_right, simulated_columns
from dyna_cpm.training.experiment import Request

UNSEEN = CASES / "unseen-bear.csv"
DEFAULTS = Request.read(None, LogExperiment)


def improved(log, **settings):
    evidence, request = Evidence.of(log), Request.read({"log": settings}, LogExperiment)
    return improve_on(evidence, resolve(request, evidence, {"env": "", "discount": 1.0}))


@pytest.fixture(scope="module")
def unseen_bear(tmp_path_factory):
    return dyna_cpm.improve(UNSEEN, env="avoid-fuzzy-bear", out=tmp_path_factory.mktemp("unseen"))


def test_the_unseen_bear(unseen_bear):
    stored = json.loads((unseen_bear.folder / "summary.json").read_text())
    assert (stored["verdict"], stored["backdoor"]) == ("improved", "intended-action")
    assert stored["predicted_value"]["low"] < 0.6 < stored["predicted_value"]["high"] < 0.61
    assert stored["real_value"]["mean"] == pytest.approx(0.6)
    assert stored["behavior_value"]["mean"] == pytest.approx(0.5125, abs=0.02)
    assert stored["estimates"]["model"]["mean"] == pytest.approx(0.6, abs=0.02)
    assert stored["estimates"]["non_causal_model"]["mean"] > 0.75
    assert all(sentence.endswith(".") for sentence in stored["assumptions"])


def test_the_saved_policy_speaks_the_logs_terms(unseen_bear):
    policy = dyna_cpm.load_policy(unseen_bear.folder)
    assert policy.act(dm_env.restart({"obs_state": "s0"})) == 1
    assert policy.act(dm_env.restart({"obs_state": "s0", "available_1": False})) == 0
    with pytest.raises(UserError, match="'s9' in obs_state"):
        policy.act(dm_env.restart({"obs_state": "s9"}))
    lenient = dyna_cpm.load_policy(unseen_bear.folder, fallback=0)
    assert lenient.act(dm_env.restart({"obs_state": "s9"})) == 0


def test_the_next_log_can_come_from_the_improved_policy(unseen_bear):
    dyna_cpm.collect("avoid-fuzzy-bear", episodes=50, behavior=unseen_bear.folder, out="next.csv")
    assert set(pl.read_csv("next.csv").filter(step=0)["intended_action"]) == {1}


def test_the_runs_own_log_is_recognised(unseen_bear):
    again = dyna_cpm.evaluate(unseen_bear.folder, log=UNSEEN)
    assert again.predicted_value == unseen_bear.predicted_value
    assert "held out" in " ".join(again.notes)
    other = dyna_cpm.calibrate(unseen_bear.folder, log=CASES / "avoid-fuzzy-bear.csv")
    assert other.verdict == "calibrated"
    assert "held out" not in " ".join(other.notes)
    assert dyna_cpm.calibrate(unseen_bear.folder, env="fuzzy-bear").verdict == "too high"


@pytest.mark.parametrize(
    ("dropped", "backdoor"),
    [("none", "intended-action"), ("int.*", "probabilities"), ("(int|prob).*", "fitted-behavior")],
)
def test_the_bear_log_says_stay_home_whatever_it_records(dropped, backdoor):
    pl.read_csv(CASES / "avoid-fuzzy-bear.csv").select(pl.exclude(f"^{dropped}$")).write_csv(
        "log.csv"
    )
    log = read_log("log.csv")
    assert Evidence.of(log).backdoor == backdoor
    assert improved(log).valuation.headline.estimate.mean == pytest.approx(0.6, abs=1e-3)


def test_a_hidden_cause_does_not_lure_the_policy_with_what_only_the_logger_could_get():
    # Home now pays 0.4: less than the forest gives one who sees the bear, more than 0.25.
    Path("log.csv").write_text(UNSEEN.read_text().replace(",0.6,", ",0.4,"))
    estimate = improved(read_log("log.csv")).valuation.headline.estimate
    assert estimate.mean == pytest.approx(0.4, abs=1e-3)


@pytest.mark.parametrize("kind", KINDS)
def test_a_layered_log(kind):
    mdp = layered_mdp(KINDS.index(kind))
    behavior = partly_right(mdp, 1.0, 0.5, 0.2, seed=0)
    log = as_log(simulated_columns(mdp, behavior, 5000, kind, seed=0))
    result = attempt(Problem.tabular(log, mdp, behavior, 1.0), DEFAULTS, seed=0)
    assert result.gap_closed > 0.9
    assert abs(result.error) < 0.05


def test_pure_noise_is_not_mistaken_for_a_better_action():
    estimates = []
    for rng in map(np.random.default_rng, range(12)):
        log = as_log({"action": np.arange(200) % 20, "reward": rng.normal(size=200)})
        estimates.append(improved(log, updates=150).valuation.headline.estimate)
    assert sum(e.low < 0 < e.high for e in estimates) >= 11
    # The best-looking of 20 actions averages 0.59.
    assert np.mean([e.mean for e in estimates]) < 0.25


def test_no_agent_is_shown_its_own_fold():
    log = as_log({"action": np.arange(30) % 2, "reward": np.arange(30.0)})
    evidence, folds = Evidence.of(log), draw_folds(30, 3, seed=0)
    source = logged_source(evidence, folds, resolve(DEFAULTS, evidence, {"env": ""}))
    for index in range(3):
        windows = source.draw(index, None, 0, 0.0, jax.random.key(0))[1]
        assert set(np.ravel(windows.reward).tolist()) == set(np.flatnonzero(folds != index))


def test_features_masks_and_text_from_the_file():
    rng, rows = np.random.default_rng(0), 3000
    size, stocked = rng.normal(size=rows), rng.random(rows) < 0.7
    sell = stocked & (rng.random(rows) < 0.5)
    columns = {
        "Size": 1e6 + 1e3 * size,
        "shop": rng.choice(["<script>x</script>", "$b"], rows),
        "action": np.where(sell, "<b>sell</b>", "wait"),
        "available_<b>sell</b>": stocked,
        "reward": 1e-3 * sell * size,
    }
    pl.DataFrame(columns).write_csv("log.csv")
    result = dyna_cpm.improve("log.csv", observations="size,shop")
    assert result.predicted_value.mean == pytest.approx(0.7e-3 / np.sqrt(2 * np.pi), rel=0.15)
    policy = dyna_cpm.load_policy(result.folder)
    situations = [(1, True), (-1, True), (1, False)]
    seen = [
        {"Size": 1e6 + 1e3 * x, "shop": "$b", "available_<b>sell</b>": s} for x, s in situations
    ]
    assert [policy.act(dm_env.restart(x)) for x in seen] == ["<b>sell</b>", "wait", "wait"]
    page = (result.folder / "report.html").read_text()
    assert "&lt;b&gt;sell" in page
    assert not any(markup in page for markup in ("<script>", "<b>"))
