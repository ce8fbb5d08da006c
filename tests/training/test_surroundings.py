"""What a run assumes of JAX, the file system, the machine and a cluster."""

import json
import os
import signal
import subprocess
import sys
import time
import zlib
from pathlib import Path

import jax
import pytest
from support import SMALL
from users_envs import Treadmill

import dyna_cpm
from dyna_cpm import UserError
from dyna_cpm.app import jax_setup
from dyna_cpm.app.runs.cluster import slurm_place
from dyna_cpm.app.runs.run_folder import RunFolder
from dyna_cpm.core import runtime
from dyna_cpm.core.spec import EnvSpec, Part

BEAR = {"env": "avoid-fuzzy-bear", "behavior": "default", "config": SMALL}


def test_a_program_in_double_precision_trains_alike_and_keeps_its_settings(bear_run):
    jax.config.update("jax_enable_x64", True)
    try:
        run = dyna_cpm.train(**BEAR)
        grid = dyna_cpm.load_policy(Path(__file__).parents[1] / "stored/v2/grid")
        assert grid.act(dyna_cpm.make_env("minatar:breakout").reset()) in range(3)
        assert dyna_cpm.load_policy(run.folder, planner="mcts").act(0) == 1
        assert jax.config.jax_enable_x64
    finally:
        jax.config.update("jax_enable_x64", False)
    assert run == bear_run
    with jax.enable_x64(True):
        assert dyna_cpm.evaluate(run.folder).score == run.score
    assert not jax.config.jax_enable_x64


def test_the_cache_is_used_and_then_left_as_it_was():
    program = """
import jax, dyna_cpm, pathlib
before = dict(jax.config.values)
dyna_cpm.collect("fuzzy-bear", episodes=5, out="log.csv")
entries = sorted(pathlib.Path("cache").rglob("*-cache"))
jax.jit(lambda x: x + 1)(1)
assert entries and entries == sorted(pathlib.Path("cache").rglob("*-cache"))
assert {k for k, x in jax.config.values.items() if x != before.get(k, x)} <= {"jax_num_cpu_devices"}
"""
    env = {k: x for k, x in os.environ.items() if "CACHE" not in k}
    env["XDG_CACHE_HOME"] = str(Path("cache").resolve())
    assert subprocess.run([sys.executable, "-c", program], env=env).returncode == 0


def test_the_cache_loses_truncated_entries_and_its_oldest(monkeypatch):
    from jax._src.compilation_cache import compress_executable

    entry = compress_executable(zlib.compress(bytes(range(256))))
    monkeypatch.setattr(jax_setup, "MAX_CACHE_BYTES", 3 * len(entry))
    for age, name in enumerate(["truncated", "new", "older", "oldest"]):
        Path(f"{name}-cache").write_bytes(entry[:-9] if name == "truncated" else entry)
        os.utime(f"{name}-cache", (0, 1000 - age))
    jax_setup.tidy_cache(Path())
    assert {path.name for path in Path().glob("*-cache")} == {"new-cache", "older-cache"}


def test_a_checkpoint_has_the_usual_mode_and_a_killed_write_leaves_nothing():
    run = RunFolder(dyna_cpm.train(**BEAR, steps=200).folder)
    (scratch := run.checkpoint.with_name("writing.partial")).mkdir()
    (scratch / ".tmpAbC123").write_text("half of a checkpoint")
    dyna_cpm.train(resume=True, steps=400, out=run.path)
    assert list(run.checkpoint.parent.iterdir()) == [run.checkpoint]
    assert run.checkpoint.stat().st_mode == run.config.stat().st_mode
    (versions,) = json.loads((run.path / "versions.json").read_text())["versions"]
    assert versions["jax"] == jax.__version__ and "dyna-cpm" in versions


@pytest.mark.parametrize("controller", ["", "memory"])
def test_the_memory_check_sees_a_limit_on_any_group_above(monkeypatch, controller):
    monkeypatch.setattr(runtime, "CGROUPS", Path("groups"))
    limit, used, cached = runtime.CGROUP_FILES[controller]
    for group, most in [("job", "1000"), ("job/task", "max")]:
        (folder := Path("groups", controller, group)).mkdir(parents=True)
        for name, text in [(limit, most), (used, "300"), ("memory.stat", f"{cached} 100")]:
            (folder / name).write_text(f"{text}\n")
    Path("membership").write_text(f"3:cpu:/\n0:{controller}:/job/task\n")
    assert list(runtime._room_in_cgroups(Path("membership"))) == [800]


def test_the_memory_check_leaves_out_what_a_gpu_holds(monkeypatch):
    class Gpu:
        def memory_stats(self):
            return {"bytes_limit": 80, "bytes_in_use": 30}

    monkeypatch.setattr(jax, "local_devices", lambda: [Gpu()])
    assert runtime.free_memory() == 50


def test_slurms_tasks_share_their_nodes_gpus_and_meet_at_the_first_node():
    job = {"JOB_ID": "4097", "STEP_NODELIST": "gpu[07-08,11],big", "NTASKS": "7", "PROCID": "1"}
    job |= {"STEP_TASKS_PER_NODE": "2(x3),1", "NODEID": "0", "LOCALID": "1"}

    def place(gpus, **changes):
        variables = {f"SLURM_{name}": x for name, x in (job | changes).items()}
        return slurm_place(variables | {"CUDA_VISIBLE_DEVICES": gpus})

    assert place("0,1,2,3") == ("gpu07:61441", 7, 1, [1, 3])
    assert place("0,1,2,3", NODEID="3", LOCALID="0").gpus == [0, 1, 2, 3]
    assert place("2").gpus is place("2,3", GPUS_PER_TASK="2").gpus is None
    with pytest.raises(UserError, match="one for each GPU"):
        place("0,1,2")


def test_a_search_is_told_the_epsilon_that_the_behavior_had():
    run = dyna_cpm.train(**BEAR | {"behavior": "uniform"}, epsilon=0, steps=200)
    with pytest.raises(UserError, match="at epsilon 0"):
        dyna_cpm.evaluate(run.folder, planner="mcts")
    dyna_cpm.collect("tiger", behavior="uniform", epsilon=0, episodes=9, out="log.csv")
    log = dyna_cpm.data.reader.read_log("log.csv")
    assert (log.intended == log.action)[log.valid].all()


def test_specs_that_read_alike_need_not_fit():
    def spec(*counts):
        return EnvSpec(2, 9, parts=(Part((), (3,), "int64", tuple((0, n) for n in counts)),))

    assert spec(2, 3, 3).describe() == spec(2, 2, 3).describe()
    assert spec(2, 3, 3).fits(spec(2, 3, 3)) and not spec(2, 3, 3).fits(spec(2, 2, 3))


def test_python_resumes_what_the_command_line_began_beside_another_tools_folder():
    config = SMALL | {"simulation": {"depth": 0}}
    first = dyna_cpm.train("users_envs:Treadmill", config=config, steps=64)
    Path("runs/other").mkdir()
    for name in ("config.json", "metrics.jsonl"):
        Path("runs/other", name).write_text('{"lr": 0.1}\n')
    second = dyna_cpm.train(Treadmill, steps=128, resume=True)
    assert second.folder == first.folder and second.env_steps > first.env_steps
    assert "not shown to beat random play" in second.notes[0]


def test_a_summary_claims_no_more_than_was_measured(bear_run):
    predicted, real = bear_run.predicted_value, bear_run.real_value
    assert predicted.low <= real.low and real.high <= predicted.high + 1e-6
    assert predicted.low < predicted.high
    assert bear_run.notes == [note for note in bear_run.notes if "within 5%" in note]
    assert bear_run.random_score.mean == pytest.approx(0.3625, abs=0.04)


def test_ctrl_c_ends_a_study_without_waiting_for_its_jobs():
    program = """
import pathlib, time
from dyna_cpm.app import cli
from dyna_cpm.app.studies import logs
logs.attempt = lambda *_: (pathlib.Path("begun").touch(), time.sleep(600))
cli.run()
"""
    process = subprocess.Popen([sys.executable, "-c", program, "study", "logs"])
    try:
        while not Path("begun").exists():
            assert process.poll() is None
            time.sleep(0.1)
        process.send_signal(signal.SIGINT)
        assert process.wait(20) == 130
    finally:
        process.kill()
