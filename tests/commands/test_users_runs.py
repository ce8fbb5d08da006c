"""Every command on environments of the user's own."""

import json
import sys

import dm_env
import jax.numpy as jnp
import numpy as np
import polars as pl
import pytest
from PIL import Image
from support import SMALL
from users_envs import Doors, Treadmill

import dyna_cpm
from dyna_cpm.app.cli import main

DOORS = "users_envs:Doors"
QUICK = SMALL | {"steps": 16_000, "acting": {"environments": 16}}


@pytest.fixture(scope="module")
def doors(tmp_path_factory):
    """A run that its environment broke, and then its resumed summary."""
    out = tmp_path_factory.mktemp("doors")
    with pytest.MonkeyPatch.context() as patch, pytest.raises(dyna_cpm.EnvError) as failure:
        patch.setattr(Doors, "fails_after", Doors.steps + 1000)
        dyna_cpm.train(DOORS, discount=1.0, config=QUICK, out=out, tensorboard=True)
    return str(failure.value), dyna_cpm.train(DOORS, resume=True, out=out)


def test_an_environment_that_raises_is_named_with_the_step_and_the_run_resumes(doors):
    message, run = doors
    assert f"{DOORS} raised RuntimeError: the hinge broke (users_envs.py" in message
    assert "at step 1,001 " in message
    assert message.endswith(f"dyna-cpm train {DOORS} --resume --out {run.folder}")
    assert run.env_steps == 16_000


def test_a_mask_that_reveals_luck_does_not_confound_the_value(doors):
    run = doors[1]
    assert run.real_value.mean == pytest.approx(0.6, abs=0.01)
    assert run.predicted_value.mean == pytest.approx(0.6, abs=0.03)


def test_a_saved_policy_takes_the_users_observation_and_respects_its_mask(doors):
    policy, env = dyna_cpm.load_policy(doors[1].folder, seed=0), Doors(0)
    assert policy.actions == [1, 2, 3] and policy.act(env.reset()) == 1
    outside = env.seen() | {"place": 1, "action_mask": [0, 1, 0]}
    assert policy.step(None, dm_env.restart(outside))[0].probabilities.tolist() == [0, 1, 0]
    for change, message in [({"place": 2}, "'place'"), ({"action_mask": [0] * 3}, "no action")]:
        with pytest.raises(dyna_cpm.UserError, match=message):
            policy.act(dm_env.restart(outside | change))


def test_opening_a_run_imports_nothing_that_it_names(doors, capsys, monkeypatch):
    monkeypatch.delitem(sys.modules, "users_envs")
    folder = str(doors[1].folder)
    for command in (["evaluate", folder], ["train", "--resume", "--out", folder]):
        assert main(command) == 2
        assert "Name it again" in capsys.readouterr().err
    assert "users_envs" not in sys.modules


def test_tensorboard_holds_each_record_once(doors):
    (events,) = (doors[1].folder / "tensorboard" / "seed-0").iterdir()
    records = (doors[1].folder / "metrics.jsonl").read_text().splitlines()
    assert events.read_bytes().count(b"loss/reward") == len(records)
    assert np.float32(json.loads(records[-1])["loss/reward"][0]).tobytes() in events.read_bytes()


def test_a_run_is_valued_on_a_log_of_its_own_environment(doors):
    log = dyna_cpm.collect(Doors, episodes=1500, out="doors.parquet").log
    table = pl.read_parquet(log)
    assert (table["prob_3"] > 0).equals(table["available_3"] > 0, check_names=False)
    value = dyna_cpm.evaluate(doors[1].folder, log=log).predicted_value
    assert value.mean == pytest.approx(0.6, abs=0.02)


def test_a_cut_that_the_environment_makes_is_no_ending():
    run = dyna_cpm.train(Treadmill(), discount=0.9, config=QUICK)
    assert run.predicted_value.mean == pytest.approx(10, abs=0.1)
    assert (run.score.mean, run.cut_share, run.verdict) == (5, 1, "undecided")
    assert run.real_value.mean == pytest.approx(4.0951)


def test_a_compiled_environment_that_breaks_its_spec_is_named_with_the_steps():
    class Stuck(Treadmill):
        def seen(self, time):
            return {"state": 0, "action_mask": jnp.array([time != 3, 0, 0])}

    with pytest.raises(dyna_cpm.EnvError, match=r"allows no action, at update 2, steps 33 to 64"):
        dyna_cpm.train(Stuck, config=QUICK, preset="no-simulation")


def test_evaluate_saves_an_episode(doors):
    folder = dyna_cpm.evaluate(doors[1].folder, env=DOORS, episodes=2, gif=True).folder
    with Image.open(folder / "episode.gif") as film:
        assert film.size == (320, 240)
