import json
import shutil
from pathlib import Path

import dm_env
import numpy as np
import polars as pl
import pytest
from log_support import DEFAULTS, holds, improved
from support import CASES

import dyna_cpm
from dyna_cpm import UserError
from dyna_cpm.app.studies.log_trials import attempt
from dyna_cpm.app.studies.simulated_logs import KINDS, as_log, partly_right
from dyna_cpm.app.studies.worlds import World
from dyna_cpm.data.reader import read_log
from dyna_cpm.envs.builtin.layered import layered_mdp
from dyna_cpm.ope.logger import Logger

UNSEEN = CASES / "unseen-bear.csv"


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
    assert Logger(log).backdoor == backdoor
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
    result = attempt(World(mdp, 1.0).problem(behavior, 5000, kind, seed=0), DEFAULTS, seed=0)
    assert result.gap_closed > 0.9
    assert abs(result.learned.error) < 0.05


def test_pure_noise_is_not_mistaken_for_a_better_action():
    estimates = []
    for rng in map(np.random.default_rng, range(12)):
        log = as_log({"action": np.arange(200) % 20, "reward": rng.normal(size=200)})
        estimates.append(improved(log).valuation.headline.estimate)
    assert sum(e.low < 0 < e.high for e in estimates) >= 11
    # The best-looking of 20 actions averages 0.59.
    assert np.mean([e.mean for e in estimates]) < 0.25


def test_no_member_is_shown_its_own_fold():
    rng = np.random.default_rng(0)
    columns = {"obs_x": rng.normal(size=400), "action": np.arange(400) % 2}
    reward = columns["obs_x"] * columns["action"] + rng.normal(size=400)
    before = improved(as_log(columns | {"reward": reward}))
    changed = np.where(before.engine.folds == 0, rng.normal(size=400), reward)
    after = improved(as_log(columns | {"reward": changed}))
    encoded = before.engine.logger.log.encoded
    q = [[member.q(encoded) for member in x.ensemble.members] for x in (before, after)]
    assert [np.array_equal(*pair) for pair in zip(*q, strict=True)] == [True] + [False] * 4


def test_a_policy_that_assists_keeps_what_only_the_logger_could_see(unseen_bear):
    assert "--assist" in " ".join(unseen_bear.notes)
    # Home pays 0.4. In the forest the proposal shows the bear, and following it is worth 0.5.
    Path("log.csv").write_text(UNSEEN.read_text().replace(",0.6,", ",0.4,"))
    result = dyna_cpm.improve("log.csv", assist=True, discount=1)
    assert holds(result.predicted_value, 0.5)
    assert dyna_cpm.evaluate(result.folder, log="log.csv").improvement == result.improvement
    policy = dyna_cpm.load_policy(result.folder)
    for proposal in (0, 1):
        assert policy.act(dm_env.restart({"obs_state": "s0", "intended_action": proposal})) == 0
    with pytest.raises(UserError, match="lacks 'intended_action'"):
        policy.act(dm_env.restart({"obs_state": "s0"}))
    with pytest.raises(UserError, match="needs an incumbent"):
        dyna_cpm.evaluate(result.folder, env="avoid-fuzzy-bear")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"preset": "h1"}, "--preset can only be default or one-step"),
        ({"assist": True, "backdoor": "none"}, "--backdoor can only be intended-action"),
        ({"config": {"loss": {"value": 2.0}}}, "loss has no meaning for a log"),
        ({"reward_model": "sklearn.linear_model:Ridge"}, "for episodes of one step"),
        ({"reward_model": object()}, "needs the methods fit and predict"),
    ],
)
def test_what_would_have_no_effect_is_refused(flags, message):
    with pytest.raises(UserError, match=message):
        dyna_cpm.improve(UNSEEN, **flags)
    assert not Path("runs").exists()


def test_a_proposal_that_the_log_never_showed_there_is_kept():
    rng, segment = np.random.default_rng(0), np.arange(3000) % 2
    action = np.where(rng.random(3000) < 0.5, rng.integers(3, size=3000), segment)
    columns = {"obs_segment": segment, "intended_action": segment, "action": action}
    pl.DataFrame(columns | {"reward": 1 * (action == 1)}).write_csv("log.csv")
    policy = dyna_cpm.load_policy(dyna_cpm.improve("log.csv", assist=True).folder)
    shown = [{"obs_segment": 0, "intended_action": proposal} for proposal in (0, 2)]
    assert [policy.act(dm_env.restart(x)) for x in shown] == [1, 2]


def test_a_non_causal_learner_is_lured_and_valued_truly():
    result = dyna_cpm.improve(UNSEEN, backdoor="none", discount=1)
    assert result.backdoor == "none"
    assert result.verdict != "improved"
    assert result.predicted_value.high < 0.6


def test_a_damaged_policy_is_named(unseen_bear):
    shutil.copytree(unseen_bear.folder, "run")
    Path("run/policy.safetensors").write_bytes(b"half")
    with pytest.raises(UserError, match=r"policy\.safetensors is damaged"):
        dyna_cpm.load_policy("run")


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
