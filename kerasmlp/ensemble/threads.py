"""Running a run's networks side by side, since one small network cannot keep several cores busy."""

import contextvars
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import TypeVar

from kerasmlp.network.context import Cancelled

Result = TypeVar("Result")


def side_by_side(tasks: Sequence[Callable[[], Result]], cancelled: threading.Event) -> list[Result]:
    """Run each task in a thread. If one fails, or Ctrl-C comes, set `cancelled` and wait for the others to heed it."""
    if len(tasks) == 1:
        return [tasks[0]()]
    with ThreadPoolExecutor(len(tasks)) as pool:
        futures = [pool.submit(contextvars.copy_context().run, task) for task in tasks]
        try:
            if wait(futures, return_when=FIRST_EXCEPTION).not_done:
                cancelled.set()
        except BaseException:
            cancelled.set()
            raise
    for future in futures:
        if (error := future.exception()) and not isinstance(error, Cancelled):
            raise error
    return [future.result() for future in futures]
