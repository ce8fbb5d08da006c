"""Runs that the first release stored, with what that release's policies answered."""

import shutil
from pathlib import Path

import dm_env
import numpy as np
import pytest

import dyna_cpm

STORED = Path(__file__).parents[1] / "stored" / "v1"
GRID = np.arange(400).reshape(10, 10, 4) % 7 == 0


@pytest.mark.parametrize(
    ("run", "observation", "probabilities", "value"),
    [
        ("table", 0, [0.033403, 0.966597], 0.548112),
        ("grid", GRID, [0.372134, 0.292677, 0.335189], 0.128546),
        ("log", {"obs_state": "s0"}, [0, 1], 0.5997),
    ],
)
def test_a_stored_policy_decides_as_it_did(run, observation, probabilities, value):
    decision, _ = dyna_cpm.load_policy(STORED / run).step(None, dm_env.restart(observation))
    assert [*decision.probabilities, decision.value] == pytest.approx(
        [*probabilities, value], abs=1e-5
    )


@pytest.mark.parametrize("run", ["table", "grid"])
def test_a_stored_run_resumes(run):
    shutil.copytree(STORED / run, run)
    assert dyna_cpm.train(resume=True, steps=4080, out=run).env_steps == 4080
    stored = (STORED / run / "metrics.jsonl").read_text()
    assert Path(run, "metrics.jsonl").read_text().startswith(stored)
