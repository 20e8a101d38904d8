"""Turning SIGTERM, SIGHUP and Ctrl-C into a request to stop at the next safe moment."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from kerasmlp.errors import Interrupted


def stop_signals() -> list[int]:
    """The signals that ask a program to stop, less any that it ignores, as it does SIGHUP under `nohup`."""
    numbers = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
    return [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Yield a list that collects the stop signals received, for the block to answer by raising `Interrupted`.

    The program's own handlers are restored afterwards, and get any signal that came too late for the block to answer.
    A second Ctrl-C is not deferred.
    """
    received: list[int] = []

    def remember(number: int, _frame: FrameType | None) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    # Python delivers signals to the main thread only.
    numbers = stop_signals() if threading.current_thread() is threading.main_thread() else []
    previous = {number: signal.signal(number, remember) for number in numbers}
    try:
        yield received
    except Interrupted:
        received.clear()
        raise
    finally:
        for number, handler in previous.items():
            # None stands for a handler that was not set from Python, and so cannot be set again.
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        if received:
            signal.raise_signal(received[0])
