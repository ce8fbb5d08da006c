"""Independent jobs side by side: one job's small operations keep only one core busy."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import TypeVar

import joblib

from dyna_cpm.app.runs.session import progress_bars

Job = TypeVar("Job")
Output = TypeVar("Output")
MAX_WORKERS = 8

_worker = threading.local()


def run_all(function: Callable[[Job], Output], jobs: Sequence[Job], label: str) -> list[Output]:
    stopped, workers = threading.Event(), min(joblib.cpu_count(), MAX_WORKERS)
    pool = ThreadPoolExecutor(workers, initializer=setattr, initargs=(_worker, "stopped", stopped))
    try:
        with progress_bars() as bars:
            return list(bars.track(pool.map(function, jobs), len(jobs), description=label))
    finally:
        stopped.set()
        pool.shutdown(cancel_futures=True)


def check_not_stopped() -> None:
    """For a long job to call now and then, so that Ctrl-C or another job's failure ends it."""
    if _worker.stopped.is_set():
        raise CancelledError
