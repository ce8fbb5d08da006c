import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import pytest
import safetensors.numpy
from support import CASES, SMALL

import dyna_cpm
from dyna_cpm import UserError
from dyna_cpm.app.runs.run_folder import Header, RunFolder
from dyna_cpm.rollout.fit import Loop

SETTINGS = """
steps = 100000
seeds = 2
network = {width = 8, model_width = 8, memory = true}
replay = {capacity = 500, windows = 16}
"""
MDP = str(CASES / "layered-a.json")


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    config = tmp_path_factory.mktemp("config") / "small.toml"
    config.write_text(SETTINGS)
    return config, dyna_cpm.train(MDP, config=config, out=tmp_path_factory.mktemp("whole")).folder


def stop_midway(config, how, lines):
    command = ["train", MDP, "--config", str(config), "--resume", "--out", "my run"]
    process = subprocess.Popen(
        [sys.executable, "-m", "dyna_cpm", *command],
        env=os.environ | {"JAX_NUM_CPU_DEVICES": str(jax.device_count())},
        stderr=subprocess.PIPE,
        text=True,
    )
    run = RunFolder(Path("my run"))
    while len(run.read_metrics()) < lines and process.poll() is None:
        time.sleep(0.005)
    process.send_signal(how)
    return process.communicate()[1], process.returncode


def test_a_run_stopped_killed_and_resumed_ends_as_one_left_alone(undisturbed):
    config, whole = undisturbed
    run = RunFolder(Path("my run"))
    message, status = stop_midway(config, signal.SIGINT, lines=5)
    assert status == 130
    assert "dyna-cpm train --resume --out 'my run'" in message
    assert "Traceback" not in message
    assert 0 < Header.read(run.checkpoint).updates == run.read_metrics()[-1]["updates"] < 1000

    assert stop_midway(config, signal.SIGKILL, lines=25)[1] == -signal.SIGKILL
    with run.metrics.open("a") as file:
        file.write('{"updates": 9')
    dyna_cpm.train(resume=True, out=run.path)

    for name in ("metrics.jsonl", "summary.json", "config.json"):
        assert (run.path / name).read_text() == (whole / name).read_text()
    ours, theirs = (safetensors.numpy.load_file(RunFolder(p).checkpoint) for p in (run.path, whole))
    np.testing.assert_equal(ours, theirs)


def test_seeds_and_parallel_environments_differ(undisturbed):
    seen = safetensors.numpy.load_file(RunFolder(undisturbed[1]).checkpoint)
    observations = seen["experience/replay/percept/observation"]
    assert (observations[0] != observations[1]).any()
    assert (observations[0, :, 0] != observations[0, :, 1]).any()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"seed": 3}, "--seed is 3, but .* was started with 0"),
        ({"steps": 100}, "--steps is 100"),
        ({"config": {"loss": {"reward": 2}}}, "config: loss.reward is 2"),
        ({"env": CASES / "layered-b.json"}, "was trained on .*layered-a"),
        ({"env": MDP, "resume": False}, "never overwritten.*--resume"),
    ],
)
def test_a_run_is_never_changed_under_itself(undisturbed, changes, message):
    with pytest.raises(UserError, match=message):
        dyna_cpm.train(**{"resume": True, "out": undisturbed[1]} | changes)


def test_a_second_writer_is_refused(undisturbed):
    with RunFolder(undisturbed[1]).locked(), pytest.raises(UserError, match="Another process"):
        dyna_cpm.train(resume=True, out=undisturbed[1])


def test_the_newest_run_can_be_extended(undisturbed):
    first = dyna_cpm.train(MDP, config=undisturbed[0], steps=1000, resume=True)
    second = dyna_cpm.train(MDP, steps=3000, resume=True)
    assert (first.env_steps, second.env_steps, second.folder) == (1000, 3000, first.folder)


def test_a_non_finite_loss_names_the_term_and_keeps_the_last_good_checkpoint(monkeypatch):
    run = Loop.run

    def spoil(self, state, start, stop):
        if start >= 48:
            state.learner.weights.params["model/~predict/end"]["b"] *= np.inf
        return run(self, state, start, stop)

    monkeypatch.setattr(Loop, "run", spoil)
    with pytest.raises(dyna_cpm.NonFiniteError, match=r"terms: end.* update 49.*last good"):
        dyna_cpm.train("avoid-fuzzy-bear", behavior="default", config=SMALL, out="run")
    folder = RunFolder.open("run")
    assert all(
        np.isfinite(x).all() for x in safetensors.numpy.load_file(folder.checkpoint).values()
    )
    assert json.loads(folder.metrics.read_text().splitlines()[-1])["updates"] == 48
    assert not (folder.path / "summary.json").exists()
