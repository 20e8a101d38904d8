"""The process in which a sweep's trials train.

TensorFlow never frees what XLA has compiled, tens of megabytes a trial. So the sweep's own process holds the data and
stays clear of TensorFlow, and trains in a child that it replaces whenever that has grown.
"""

import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, wait
from contextlib import suppress
from typing import Any

import psutil

from kerasmlp import process
from kerasmlp.commands import preparation, train
from kerasmlp.console import quiet
from kerasmlp.data.dataset import Dataset
from kerasmlp.errors import Diverged, RunError, UserError
from kerasmlp.settings.config import Config
from kerasmlp.signals import stop_signals

MAX_GROWTH = 1.25
# Set in the child alone.
_dataset: Dataset


class TrialProcess:
    """Runs jobs one at a time. Once `signals` holds anything, a job stops with a checkpoint."""

    def __init__(self, dataset: Dataset, signals: list[int]) -> None:
        self.dataset, self.signals = dataset, signals
        self.pool: ProcessPoolExecutor | None = None
        # Shared with the child, since on Windows any signal sent to it would kill it.
        self.stopping = multiprocessing.RawValue("i", 0)

    def run(self, job: Callable[..., Any], *arguments: Any) -> Any:
        """Return the job's result, or raise KeyboardInterrupt if it was stopped."""
        try:
            future = (self.pool or self._start()).submit(_run_job, job, *arguments)
            while not wait([future], timeout=0.1).done:
                self.stopping.value = len(self.signals)
            result = future.result()
        except BrokenExecutor:
            raise RunError("The process that trains was killed, perhaps for lack of memory.") from None
        used = self.child.memory_info().rss
        self.first_used: int = self.first_used or used
        if used > MAX_GROWTH * self.first_used:
            self.close()
        return result

    def close(self) -> None:
        if self.pool:
            with suppress(psutil.NoSuchProcess):
                self.child.kill()
            self.pool.shutdown()
            self.pool = None

    def _start(self) -> ProcessPoolExecutor:
        # A fork shares the data with no copy, but TensorFlow's threads and macOS's libraries do not survive one.
        can_fork = sys.platform == "linux" and "tensorflow" not in sys.modules
        context = multiprocessing.get_context("fork" if can_fork else "spawn")
        pool = ProcessPoolExecutor(1, context, _prepare_child, (self.dataset, self.stopping))
        self.child, self.first_used = psutil.Process(pool.submit(os.getpid).result()), 0
        self.pool = pool
        return pool


def _prepare_child(dataset: Dataset, stopping: Any) -> None:
    global _dataset
    _dataset = dataset
    # Training has handlers of its own. At other times, the parent decides when to stop.
    for number in stop_signals():
        signal.signal(number, lambda *_: None)
    process.import_tensorflow_in_background()
    threading.Thread(target=_follow_parent, args=[stopping], daemon=True).start()


def _follow_parent(stopping: Any) -> None:
    while (parent := multiprocessing.parent_process()) and parent.is_alive():
        parent.join(timeout=0.1)
        if stopping.value:
            signal.raise_signal(signal.SIGTERM)
    os._exit(1)


def _run_job(job: Callable[..., Any], *arguments: Any) -> Any:
    try:
        with quiet():
            return job(*arguments)
    except KeyboardInterrupt:
        # The parent words the message, and `Interrupted` cannot be unpickled.
        raise KeyboardInterrupt from None
    finally:
        gc.collect()


def train_trial(config: Config, has_won: bool) -> str:
    """Return why the trial failed, or nothing. Only a winner sees the test rows and gets the checks for shift."""
    try:
        train.train_in_folder(preparation.prepare(config, _dataset), is_trial=not has_won)
    except (Diverged, UserError) as error:
        return str(error).partition(". ")[0]
    return ""
