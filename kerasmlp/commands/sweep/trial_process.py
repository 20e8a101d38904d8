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

from kerasmlp.data.dataset import Dataset
from kerasmlp.settings.config import Config
from kerasmlp.console import quiet
from kerasmlp.errors import Diverged, RunError, UserError

MOST_GROWTH = 1.25
# Set in the child alone.
_dataset: Dataset


class TrialProcess:
    """Runs jobs one at a time. Once `signals` holds anything, a job stops at its next checkpoint."""

    def __init__(self, dataset: Dataset, start_tensorflow: Callable[[], None], signals: list[int]) -> None:
        self.dataset, self.start_tensorflow, self.signals = dataset, start_tensorflow, signals
        self.pool: ProcessPoolExecutor | None = None
        self.first_memory = 0

    def run(self, job: Callable[[Config], Any], config: Config) -> Any:
        """Return the job's result, or raise KeyboardInterrupt if it was stopped."""
        try:
            future = (self.pool or self._start()).submit(_run_job, self.start_tensorflow, job, config)
            while not wait([future], timeout=0.1).done:
                if self.signals:
                    self.child.terminate()
            result = future.result()
        except BrokenExecutor:
            raise RunError("The process that trains was killed, perhaps for lack of memory.") from None
        memory = self.child.memory_info().rss
        self.first_memory = self.first_memory or memory
        if memory > MOST_GROWTH * self.first_memory:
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
        pool = ProcessPoolExecutor(1, context, _prepare_child, (self.dataset,))
        self.child, self.first_memory = psutil.Process(pool.submit(os.getpid).result()), 0
        self.pool = pool
        return pool


def _prepare_child(dataset: Dataset) -> None:
    global _dataset
    _dataset = dataset
    # Training has handlers of its own. At other times, the parent decides when to stop.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_die_with_parent, daemon=True).start()


def _die_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _run_job(start_tensorflow: Callable[[], None], job: Callable[[Config], Any], config: Config) -> Any:
    # Here a failure to start reaches the parent. In the pool's initializer it would hang the pool.
    start_tensorflow()
    try:
        with quiet():
            return job(config)
    except KeyboardInterrupt:
        # The parent words the message, and `Interrupted` cannot be unpickled.
        raise KeyboardInterrupt from None
    finally:
        gc.collect()


def train(config: Config) -> str:
    """Train without seeing the test rows. Return why the trial failed, or nothing if it finished."""
    from kerasmlp.engine.cluster import connect
    from kerasmlp.commands.training import train_on

    cluster = connect(config)
    try:
        train_on(_dataset, config, cluster, score_test=False)
    except (Diverged, UserError) as error:
        return str(error).partition(". ")[0]
    return ""


def score_test(config: Config) -> None:
    """Add the test scores to the finished run in `config.model_dir`."""
    from kerasmlp.engine.tensorboard.summaries import write_hparams
    from kerasmlp.commands.prediction import Run
    from kerasmlp.commands.recording import read_held_out, with_scores, write_results

    run, test = Run(str(config.model_dir)), _dataset.test
    held_out = read_held_out(run.folder) | {"test": (run.forward(test.chunks()), test.read_targets())}
    metrics = with_scores(run.metrics, held_out, run.schema)
    write_hparams(run.folder.path, run.config, metrics)
    write_results(run.folder, metrics, held_out)
