"""Cells that change their meaning on the way from one program to another."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dyna_cpm
from dyna_cpm import UserError
from dyna_cpm.data.reader import read_log
from dyna_cpm.data.schema import Feature

ACTIONS = {"action": ["a", "b", "a"]}


def test_a_numpy_integer_does_not_round_what_follows():
    assert read_log(ACTIONS | {"reward": [np.int64(0), 0.9, 2.5]}).reward.tolist() == [0, 0.9, 2.5]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"reward": [1.125, "2,5", 3.0]}, "mixes numbers with text"),
        ({"reward": [1, 2, 3], "obs_wait": ["59:30", "1:00:10", "1:02:00"]}, "hours or minutes"),
    ],
)
def test_two_ways_of_writing_in_one_column_are_refused(columns, message):
    with pytest.raises(UserError, match=message):
        read_log(ACTIONS | columns)


def test_whole_days_are_seconds_in_every_form():
    frame = pd.DataFrame(ACTIONS | {"reward": pd.to_timedelta([2, 1, -3], "D")})
    frame.to_csv("log.csv", index=False)
    for source in (frame, "log.csv", ACTIONS | {"reward": ["P2D", "PT24H", "-P3D"]}):
        assert (read_log(source).reward / 86_400).tolist() == [2, 1, -3]


def test_a_thousand_is_not_the_action_one():
    Path("log.csv").write_text("action;reward\n1;0,5\n10;1,5\n1.000;3\n")
    assert read_log("log.csv").num_actions == 3


def test_a_gap_is_not_the_category_none():
    plan = Feature(name="plan", categories=["none", "basic", "gold"])
    assert [plan.code_of(word) for word in ("", "unknown", "NONE")] == [-1, -1, 0]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"obs_genre": rng.choice(["Action", "Drama"], 600), "propensity": 0.5})
    log = log.assign(obs_x=rng.choice([0.5, 1.125], 600), action=rng.choice(["call", "wait"], 600))
    log = log.assign(reward=(log.action == "call") + rng.normal(0, 0.1, 600))
    return dyna_cpm.improve(log, out=tmp_path_factory.mktemp("run")).folder


def test_decisions_keep_their_tables_decimal_mark(run):
    Path("new.csv").write_text("genre;x;reward\nAction;1,125;1\nDrama;1,125;2\n")
    dyna_cpm.decide(run, "new.csv", out="decided.csv")
    assert Path("decided.csv").read_text().splitlines()[1].startswith("Action;1,125;1;call;1")


def test_every_way_to_forbid_an_action_is_heeded_or_refused(run):
    policy, row = dyna_cpm.load_policy(run), {"obs_genre": ["Drama"], "obs_x": [0.5]}
    assert policy.decide(row | {"ok_call": [0]}, columns="available_=ok_")["action"][0] == "wait"
    for mask in ({"available_call": ["not available"]}, {"available_calls": [0]}):
        with pytest.raises(UserError, match="available_call"):
            policy.decide(row | mask)
