"""Runs that earlier releases stored, with what those releases' policies answered."""

import json
import shutil
from pathlib import Path

import dm_env
import numpy as np
import pytest
from support import CASES
from users_envs import Doors, Screen

import dyna_cpm
from dyna_cpm.app.runs.policy_file import load_ensemble
from dyna_cpm.app.runs.run_folder import RunFolder
from dyna_cpm.data.reader import read_log
from dyna_cpm.ope.candidates import from_ensemble

pytestmark = pytest.mark.usefixtures("unoptimised")
STORED = Path(__file__).parents[1] / "stored"
GRID = np.arange(400).reshape(10, 10, 4) % 7 == 0


@pytest.mark.parametrize(
    ("run", "observation", "probabilities", "value"),
    [
        ("v1/table", 0, [0.033403, 0.966597], 0.548112),
        ("v1/grid", GRID, [0.372134, 0.292677, 0.335189], 0.128546),
        ("v1/log", {"obs_state": "s0"}, [0, 1], 0.5997),
        ("v2/grid", GRID, [0.333398, 0.332223, 0.334379], 0.001187),
        ("v2/masked", Doors(0).reset().observation, [0.505847, 0.494153, 0], 0.009533),
        ("v3/table", 0, [0.483689, 0.516311], 0.022637),
        ("v4/table", 0, [0.483689, 0.516311], 0.022637),
    ],
)
def test_a_stored_policy_decides_as_it_did(run, observation, probabilities, value):
    decision, _ = dyna_cpm.load_policy(STORED / run).step(None, dm_env.restart(observation))
    assert [*decision.probabilities, decision.value] == pytest.approx(
        [*probabilities, value], abs=1e-5
    )


@pytest.mark.parametrize(
    ("run", "steps"),
    [
        ("v1/table", 4080),
        ("v1/grid", 4080),
        ("v2/grid", 480),
        ("v3/table", 4000),
        ("v4/table", 4000),
        ("v5/table", 16),
        ("v5/grid", 16),
        ("v6/table", 16),
        ("v6/vector", 16),
        ("v6/grid", 16),
        ("v7/table", 16),
        ("v7/vector", 16),
        ("v7/grid", 16),
    ],
)
def test_a_stored_run_resumes(run, steps):
    shutil.copytree(STORED / run, run)
    assert dyna_cpm.train(resume=True, steps=steps, out=run).env_steps == steps
    stored = (STORED / run / "metrics.jsonl").read_text()
    assert Path(run, "metrics.jsonl").read_text().startswith(stored)


@pytest.mark.parametrize(
    "version", ["v4", *(pytest.param(x, marks=pytest.mark.slow) for x in ("v5", "v6")), "v7"]
)
@pytest.mark.parametrize("run", ["behavior", "host", "bonus", "options"])
def test_each_kind_of_source_resumes(run, version):
    shutil.copytree(STORED / version / run, run)
    before = json.loads(Path(run, "summary.json").read_text())["env_steps"]
    assert dyna_cpm.train(resume=True, steps=16, out=run).env_steps >= before + 8


def test_a_run_on_large_pictures_keeps_them_whole():
    shutil.copytree(STORED / "v5" / "picture", "run")
    assert dyna_cpm.train(Screen, resume=True, steps=16, out="run").env_steps == 16
    assert not RunFolder.open("run").read_experiment().network.large_pictures


@pytest.mark.parametrize("version", ["v6", "v7"])
def test_a_run_on_shrunk_pictures_resumes(version):
    shutil.copytree(STORED / version / "picture", "run")
    assert dyna_cpm.train(Screen, resume=True, steps=16, out="run").env_steps == 16


@pytest.mark.parametrize("run", ["features", "levels"])
def test_a_policy_over_cells_decides_as_it_did(run):
    policy = dyna_cpm.load_policy(STORED / "v3" / run)
    for answer in json.loads((STORED / "v3" / "answers.json").read_text())[run]:
        decision, _ = policy.step(None, dm_env.restart(answer["observation"]))
        assert [*decision.probabilities, decision.value] == pytest.approx(
            [*answer["probabilities"], answer["value"]], abs=1e-5
        )


def test_a_policy_over_cells_is_played_and_knows_its_own_log():
    played = dyna_cpm.evaluate(STORED / "v1" / "log", env="avoid-fuzzy-bear")
    assert played.real_value.mean == pytest.approx(0.6)
    valued = dyna_cpm.evaluate(STORED / "v1" / "log", log=CASES / "unseen-bear.csv")
    assert valued.predicted_value.mean == pytest.approx(0.6, abs=1e-3)
    ensemble = load_ensemble(RunFolder.open(STORED / "v3" / "features"))
    shares = from_ensemble(ensemble, read_log(STORED / "v3" / "features.csv")).shares
    assert shares.argmax(0).tolist() == ensemble.fingerprints.folds.tolist()
    assert set(shares.ravel()) == {0, 1}


@pytest.mark.parametrize(
    "run",
    ["v4/counts", "v4/rows", "v4/history"]
    + [f"v{version}/{kind}" for version in (5, 6, 7) for kind in ("counts", "host")],
)
def test_a_policy_decides_along_an_episode_as_it_did(run):
    folder = STORED / run
    policy, memory = dyna_cpm.load_policy(folder), None
    for answer in json.loads((folder.parent / "answers.json").read_text())[folder.name]:
        memory = None if answer["executed"] is None else memory
        decision, memory = policy.step(memory, answer["observation"], answer["executed"])
        assert [*decision.probabilities, decision.value] == pytest.approx(
            [*answer["probabilities"], answer["value"]], abs=1e-5
        )
