"""Turning SIGTERM, SIGHUP and Ctrl-C into a request to stop at the next safe moment."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


def stop_signals() -> list[int]:
    """SIGTERM, and SIGHUP unless the system has none or `nohup` has set it aside."""
    hang_up = getattr(signal, "SIGHUP", None)
    return [signal.SIGTERM, *([hang_up] if hang_up and signal.getsignal(hang_up) != signal.SIG_IGN else [])]


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Yield a list that collects the signals received, and restore the program's own handlers afterwards."""
    received: list[int] = []

    def remember(number: int, _frame: FrameType | None) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    # Python delivers signals to the main thread only.
    numbers = (signal.SIGINT, *stop_signals()) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, remember) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
