"""Independent jobs side by side: one job's small operations keep only one core busy."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait

import joblib

from dyna_cpm.agent.policy import AgentPolicy
from dyna_cpm.app.progress import progress_bars
from dyna_cpm.app.runs.interrupts import deferred_interrupt
from dyna_cpm.core.types import Metrics
from dyna_cpm.rollout.fit import Loop
from dyna_cpm.rollout.updates import TrainState

MAX_WORKERS = 8

_worker = threading.local()


def run_all[Job, Output](
    function: Callable[[Job], Output], jobs: Sequence[Job], label: str
) -> list[Output]:
    stopped, workers = threading.Event(), min(joblib.cpu_count(), MAX_WORKERS)
    pool = ThreadPoolExecutor(workers, initializer=setattr, initargs=(_worker, "stopped", stopped))
    try:
        # A flag, since JAX's garbage-collection hook can swallow a KeyboardInterrupt.
        with deferred_interrupt() as is_interrupted, progress_bars() as bars:
            futures, outputs = [pool.submit(function, job) for job in jobs], []
            for future in bars.track(futures, description=label):
                while not (is_interrupted() or future.done()):
                    wait([future], timeout=0.1)
                if is_interrupted():
                    raise KeyboardInterrupt
                outputs.append(future.result())
            return outputs
    finally:
        stopped.set()
        pool.shutdown(wait=False, cancel_futures=True)


def check_not_stopped() -> None:
    """For a long job to call now and then, so that Ctrl-C or another job's failure ends it."""
    if _worker.stopped.is_set():
        raise CancelledError


def fitted(
    loop: Loop, points: int = 1, state: TrainState | None = None
) -> Iterator[tuple[AgentPolicy, Metrics]]:
    """The agents at so many even points of a run, and the metrics of the chunk before each."""
    passed = 0
    for state, metrics in loop.fit(state):  # noqa: B020
        check_not_stopped()
        if metrics["updates"][0] * points >= (passed + 1) * loop.updates:
            passed += 1
            yield loop.policy(state), metrics
