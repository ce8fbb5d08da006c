"""Independent jobs side by side: one job's small operations keep only one core busy."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from dyna_cpm.training.session import progress_bars

Job = TypeVar("Job")
Output = TypeVar("Output")
MAX_WORKERS = 8


def run_all(function: Callable[[Job], Output], jobs: Sequence[Job], label: str) -> list[Output]:
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, MAX_WORKERS))
    try:
        with progress_bars() as bars:
            return list(bars.track(pool.map(function, jobs), len(jobs), description=label))
    finally:
        pool.shutdown(cancel_futures=True)
