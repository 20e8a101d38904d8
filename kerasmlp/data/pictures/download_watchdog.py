"""Giving up on a download that makes no progress.

tensorflow-datasets has no setting for this. It waits for ever on a silent server, and tries an unreachable one ten
times over several minutes. `socket.setdefaulttimeout` does not help, since Requests sets each socket's time-out to
None. So the process watches itself from outside the download.
"""

import logging
import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

CHECK_INTERVAL_SECONDS = 1.0
MAX_IDLE_CHECKS = 20
MAX_FAILED_TRIES = 3
# A process that uses more of a core than this is at work, such as on unpacking or encoding what it has downloaded.
MAX_IDLE_CPU_SHARE = 0.05


class Watchdog(logging.Handler):
    """Tells whether downloads have failed, from the size of their folder and from urllib3's log of its retries."""

    def __init__(self, download_dir: Path) -> None:
        super().__init__(logging.WARNING)
        self.download_dir = download_dir
        self.connection_error: Exception | None = None
        self.idle_checks = 0
        self.downloaded_bytes = 0
        self.cpu_seconds = time.process_time()

    def emit(self, record: logging.LogRecord) -> None:
        """Take note of a connection that keeps failing. urllib3 logs each retry with its `Retry` object."""
        for argument in record.args or ():
            tries = getattr(argument, "history", [])
            if len(tries) >= MAX_FAILED_TRIES:
                self.connection_error = tries[-1].error

    def check(self) -> None:
        """Raise if a server is unreachable, or if the process has long been neither receiving nor computing."""
        if self.connection_error:
            raise ConnectionError(self.connection_error)
        is_computing = time.process_time() - self.cpu_seconds > MAX_IDLE_CPU_SHARE * CHECK_INTERVAL_SECONDS
        downloaded_bytes = _downloaded_bytes(self.download_dir)
        self.idle_checks = 0 if is_computing or downloaded_bytes != self.downloaded_bytes else self.idle_checks + 1
        if self.idle_checks >= MAX_IDLE_CHECKS:
            seconds = MAX_IDLE_CHECKS * CHECK_INTERVAL_SECONDS
            raise TimeoutError(f"the download timed out, with nothing received for {seconds:g} s")
        self.downloaded_bytes = downloaded_bytes
        self.cpu_seconds = time.process_time()


@contextmanager
def watching(download_dir: Path) -> Iterator[None]:
    """Interrupt the block with an `OSError` once the downloads to `download_dir` have failed.

    This takes SIGALRM, so it is for the main thread of a process of our own.
    """
    watchdog = Watchdog(download_dir)

    def on_alarm(*_: object) -> None:
        # The timer is set after the check, so that a slow check is never interrupted by the next.
        try:
            watchdog.check()
        finally:
            signal.setitimer(signal.ITIMER_REAL, CHECK_INTERVAL_SECONDS)

    logger = logging.getLogger("urllib3")
    logger.addHandler(watchdog)
    # Otherwise the process's own log level, which shows only errors, would drop the retries.
    previous_level = logger.level
    logger.setLevel(logging.WARNING)
    previous_handler = signal.signal(signal.SIGALRM, on_alarm)
    signal.setitimer(signal.ITIMER_REAL, CHECK_INTERVAL_SECONDS)
    try:
        yield
    finally:
        # The handler goes first, or a last alarm could set the timer again.
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous_handler)
        logger.setLevel(previous_level)
        logger.removeHandler(watchdog)


def _downloaded_bytes(download_dir: Path) -> int:
    total = 0
    for parent, folders, names in os.walk(download_dir):
        # No download goes to these two, and they may hold millions of files.
        folders[:] = [name for name in folders if name not in ("extracted", "manual")]
        for name in names:
            with suppress(FileNotFoundError):  # A finished download is renamed.
                total += Path(parent, name).stat().st_size
    return total
