"""Several devices, several processes, sweeps and the memory limit."""

import socket
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import pytest
import safetensors.numpy
from support import Cue, online_loop

import dyna_cpm
from dyna_cpm.app.config import read_sweep
from dyna_cpm.app.runs.run_folder import Header, RunFolder

TINY = {"network": {"width": 8, "model_width": 8}, "simulation": {"depth": 1}}


def weights_after(updates, devices, *changes):
    loop = online_loop(Cue(), TINY, *changes, devices=devices)
    state, _ = loop.run(loop.init(), 0, updates)
    assert len(state.learner.weights.units.value_mean.devices()) == devices
    leaves = jax.tree.leaves(jax.device_get(state.learner.weights.params))
    return np.concatenate([x.reshape(len(x), -1) for x in leaves], axis=1)


def test_two_devices_that_share_a_batch_give_the_update_of_one():
    alone = weights_after(5, 1)
    assert np.abs(alone - weights_after(0, 1)).max() > 1e-3
    np.testing.assert_allclose(weights_after(5, 2), alone, atol=1e-5)


def test_each_agent_of_a_sweep_on_two_devices_learns_as_it_would_alone():
    swept = weights_after(5, 2, {"seeds": 2, "sweep": {"loss": {"policy": [0.2, 2]}}})
    alone = [
        weights_after(5, 1, {"seed": seed, "loss": {"policy": weight}})[0]
        for weight in (0.2, 2)
        for seed in (0, 1)
    ]
    np.testing.assert_allclose(swept, alone, atol=1e-5)
    assert np.abs(swept[0] - swept[2]).max() > 1e-4


def test_a_sweep_reads_as_typed():
    expected = {"loss": {"policy": [0.5, 1]}, "optimizer": {"warmup": [20]}}
    assert read_sweep(" loss.policy = .5, 1; optimizer.warmup=2e1") == expected
    assert read_sweep({"loss.policy": np.array([0.5, 1]), "optimizer": {"warmup": 20}}) == expected


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"sweep": "loss.policy=high"}, "Write it as in"),
        ({"sweep": "loss.policy=-1"}, "policy=-1"),
        ({"sweep": "network.width=8,16"}, "under loss and optimizer"),
        ({"devices": 999}, "--devices is 999"),
        ({"processes": 2}, "needs a --coordinator"),
        ({"coordinator": "127.0.0.1:1", "processes": 2, "process_id": 2}, "from 0 to N - 1"),
        ({"seeds": 4096, "config": {"replay": {"capacity": 10**9}}}, "GB.*replay.capacity"),
        ({"config": TINY | {"replay": {"windows": 10**8, "window_length": 4}}}, "replay.windows"),
    ],
)
def test_what_cannot_run_is_refused_before_anything_is_written(flags, message):
    with pytest.raises(dyna_cpm.UserError, match=message):
        dyna_cpm.train("fuzzy-bear", out="run", **flags)
    assert not Path("run").exists()


def start_two():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"
    command = [sys.executable, "-m", "dyna_cpm", "train", "--config", "run.toml", "--resume"]
    command += ["--out", "run", "--coordinator", address, "--processes", "2", "--process-id"]
    return [subprocess.Popen([*command, number]) for number in "01"]


def test_two_processes_train_together_and_resume_after_one_is_killed():
    Path("run.toml").write_text(
        'env = "avoid-fuzzy-bear"\nsteps = 200000\nseeds = 2\ndiscount = 1.0\n'
        "network = {width = 8, model_width = 8}\nsimulation = {depth = 1}\n"
        "replay = {capacity = 500}"
    )
    run, processes = RunFolder(Path("run")), start_two()
    try:
        while len(run.read_metrics()) < 10:
            assert all(process.poll() is None for process in processes)
            time.sleep(0.005)
        processes[1].kill()
        processes[1].wait()
        saved = Header.read(run.checkpoint).updates
        processes[0].kill()
        processes[0].wait()
        assert saved <= Header.read(run.checkpoint).updates < 2000
        processes = start_two()
        assert [process.wait(200) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    assert [record["updates"] for record in run.read_metrics()] == list(range(40, 2001, 40))
    assert dyna_cpm.evaluate("run").per_seed["real_value"] == pytest.approx([0.6, 0.6], abs=0.01)
    seen = safetensors.numpy.load_file(run.checkpoint)["experience/replay/decision/action"]
    assert (seen[0] != seen[1]).any()
