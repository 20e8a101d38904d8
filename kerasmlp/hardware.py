"""The cores and the memory that this process may use, which in a container are fewer than the machine has."""

import math
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any

# Where Linux states a container's limits. Version 2 of its control groups comes first, then version 1.
CGROUP = Path("/sys/fs/cgroup")
MEMORY_LIMITS = ("memory.max", "memory/memory.limit_in_bytes")
CPU_QUOTAS = (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"))


def available_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for names in CPU_QUOTAS:
        # A quota is so many microseconds in each period. With no limit it reads "max" or -1.
        words = [word for name in names for word in _cgroup_words(name)]
        if len(words) == 2 and all(word.isdecimal() for word in words):
            cores = min(cores, math.ceil(int(words[0]) / int(words[1])))
    return cores


def free_bytes() -> int:
    import psutil  # Only training needs it, and prediction should start at once.

    free = psutil.virtual_memory().available
    for name in MEMORY_LIMITS:
        for word in filter(str.isdecimal, _cgroup_words(name)):
            free = min(free, int(word) - psutil.Process().memory_info().rss)
    return free


def _cgroup_words(name: str) -> list[str]:
    path = CGROUP / name
    return path.read_text().split() if path.is_file() else []


class SharedSetting:
    """A setting of the whole process that holds for as long as any thread is inside one of its blocks.

    If each thread saved and restored such a setting by itself, the last to leave could restore another thread's value.

    Args:
        change: Returns a context manager that changes the setting, and restores it on exit.
    """

    def __init__(self, change: Callable[[], AbstractContextManager[Any]]) -> None:
        self.change = change
        self.lock = threading.Lock()
        self.users = 0
        self.undo = ExitStack()

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self.lock:
            if not self.users:
                # threadpoolctl lets only the thread that has set a limit lift it, so one helper thread does both.
                self.helper = ThreadPoolExecutor(1)
                self.helper.submit(lambda: self.undo.enter_context(self.change())).result()
            self.users += 1
        try:
            yield
        finally:
            with self.lock:
                self.users -= 1
                if not self.users:
                    with self.helper:
                        self.helper.submit(self.undo.close).result()


def _limit_blas() -> AbstractContextManager[Any]:
    from threadpoolctl import threadpool_limits

    return threadpool_limits(1, "blas")


# NumPy's idle BLAS threads spin while they wait for work, on the cores that other threads need.
single_threaded_blas = SharedSetting(_limit_blas)
