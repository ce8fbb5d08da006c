"""The whole commands `improve` and `decide`, cold, on tables of two sizes."""

import os
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import polars as pl
import psutil

from dyna_cpm.app.studies.hidden_problems import sepsis
from dyna_cpm.app.studies.one_step_problems import many_features
from dyna_cpm.data.log import Log

LOGS = {"one step": many_features, "sepsis": sepsis}
MILLION = 1_000_000


def frame_of(log: Log) -> pl.DataFrame:
    columns = {name: values.round(3) for name, values in log.observations.items()}
    columns |= {"action": log.action, "reward": log.reward.round(3)}
    if log.is_one_step:
        return pl.DataFrame(columns | {"propensity": log.propensity})
    steps = {"episode": log.episode, "step": log.time, "terminated": log.terminated}
    return pl.DataFrame(columns | steps | {"intended_action": log.intended})


def write_copies(frame: pl.DataFrame, rows: int, path: Path) -> None:
    """The observations again and again, as new episodes."""
    frame = frame.select(pl.selectors.matches("^(obs_.*|episode|step)$"))
    with path.open("wb") as file:
        for start in range(0, rows, len(frame)):
            copy = frame[: rows - start].with_columns(pl.selectors.matches("^episode$") + start)
            copy.write_csv(file, include_header=not start)


def timed(folder: Path, *arguments: object) -> dict:
    command, peak = [sys.executable, "-m", "dyna_cpm", *map(str, arguments)], 0
    empty_cache = os.environ | {"JAX_COMPILATION_CACHE_DIR": tempfile.mkdtemp(dir=folder)}
    began = time.perf_counter()
    with psutil.Popen(command, stdout=subprocess.DEVNULL, env=empty_cache) as process:
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, process.memory_info().rss)
            time.sleep(0.05)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return {"seconds": time.perf_counter() - began, "peak_gb": np.round(peak / 1e9, 2)}


def measure(options: Namespace) -> Iterator[dict]:
    for name in filter(options.wanted, LOGS):
        with tempfile.TemporaryDirectory() as temporary:
            folder, frame = Path(temporary), frame_of(LOGS[name](1000).log)
            log, table, run = folder / "log.csv", folder / "new.csv", folder / "run"
            frame.write_csv(log)
            figures = timed(folder, "improve", log, "--discount", 1, "--out", run)
            yield {"name": f"improve, {name}", "rows": len(frame), **figures}
            for rows in (MILLION, 10 * MILLION):
                write_copies(frame, rows, table)
                figures = timed(folder, "decide", run, table, "--out", folder / f"{rows}.csv")
                yield {"name": f"decide, {name}", "rows": rows, **figures}
