"""Running a run's networks side by side, since one small network cannot keep several cores busy."""

import contextvars
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import TypeVar

from kerasmlp.network.context import Cancelled

Result = TypeVar("Result")
WAKE_SECONDS = 0.05


def side_by_side(tasks: Sequence[Callable[[], Result]], cancelled: threading.Event) -> list[Result]:
    """Run each task in a thread. If one fails, or Ctrl-C comes, set `cancelled` and wait for the others to heed it."""
    if len(tasks) == 1:
        return [tasks[0]()]
    with ThreadPoolExecutor(len(tasks)) as pool:
        futures = [pool.submit(contextvars.copy_context().run, task) for task in tasks]
        try:
            # Python handles a signal only in the main thread, which an endless wait might never let it do.
            while (state := wait(futures, WAKE_SECONDS, FIRST_EXCEPTION)).not_done:
                if any(future.exception() for future in state.done):
                    cancelled.set()
                    break
        except BaseException:
            cancelled.set()
            raise
    for future in futures:
        if (error := future.exception()) and not isinstance(error, Cancelled):
            raise error
    return [future.result() for future in futures]
