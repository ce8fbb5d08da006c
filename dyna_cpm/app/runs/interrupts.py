"""Turns Ctrl-C into a request to stop at the next safe point."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def deferred_interrupt() -> Iterator[Callable[[], bool]]:
    """Gives a function that says whether to stop, and raises KeyboardInterrupt on leaving if so.

    A second Ctrl-C raises at once, for a slow or stuck environment. SIGTERM, which schedulers send,
    counts as a first. Only the main thread can receive signals.
    """
    received = threading.Event()
    in_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if in_main else ()

    def receive(number: int, _: object) -> None:
        if received.is_set() and number == signal.SIGINT:
            raise KeyboardInterrupt
        received.set()

    previous = {number: signal.signal(number, receive) for number in numbers}
    try:
        yield received.is_set
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    if received.is_set():
        raise KeyboardInterrupt
