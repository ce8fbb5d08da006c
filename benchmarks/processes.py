"""Runs one side of a comparison in a process of its own, with nothing compiled beforehand."""

import json
import os
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent


def timed(command: list[Any], cache: str | None = None) -> tuple[float, str]:
    """Seconds and standard output. `cache` keeps compiled programs from one call to the next."""
    with tempfile.TemporaryDirectory() as empty:
        environment = os.environ | {
            "JAX_COMPILATION_CACHE_DIR": cache or empty,
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
            "STARTED_AT": str(began := time.time()),
        }
        done = subprocess.run([*map(str, command)], env=environment, capture_output=True, text=True)
        seconds = time.time() - began
    if done.returncode not in (0, 2):
        raise RuntimeError(done.stderr)
    return seconds, done.stdout


def answer(python: str, script: str, *arguments: Any) -> dict[str, Any]:
    """What the script prints last, as JSON."""
    return json.loads(timed([python, HERE / script, *arguments])[1].splitlines()[-1])
