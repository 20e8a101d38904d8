"""Tuning a process that kerasmlp owns: the command line's, or a sweep's child. The Python API never calls this."""

import ctypes
import gc
import importlib.util
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from kerasmlp import hardware, startup

# TensorFlow and Keras import these wherever they are installed, for features that a run does not use.
UNUSED_MODULES = ("jax", "matplotlib", "pandas", "scipy", "sklearn", "torch", "IPython")


def import_tensorflow_in_background() -> None:
    """Start the import, which takes seconds, so that data can be read meanwhile. `start_tensorflow` waits for it."""
    os.environ["KERAS_BACKEND"] = "tensorflow"
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "1")
    # TensorFlow would start a thread for each core of the machine, whatever a container's quota.
    os.environ.setdefault("TF_NUM_INTRAOP_THREADS", str(hardware.available_cores()))
    has_the_lock = threading.Event()

    def run() -> None:
        # A failure shows when the main thread tries the import again.
        with startup.import_lock, suppress(Exception):
            has_the_lock.set()
            with _sharing_the_process(), _without(UNUSED_MODULES), _without_garbage_collection():
                _load_shared_libraries()
                startup.start_tensorflow()

    threading.Thread(target=run).start()
    has_the_lock.wait()


@contextmanager
def _sharing_the_process() -> Iterator[None]:
    """Let the thread that reads the data, and the one that imports, each have a core."""
    # Each NumPy call lets go of the interpreter, and would otherwise wait 5 ms to have it back from a busy thread.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(2e-4)
    try:
        with hardware.single_threaded_blas():
            yield
    finally:
        sys.setswitchinterval(interval)


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """The import makes a million objects that live to the end. Looking for garbage among them is wasted time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _load_shared_libraries() -> None:
    """A third of the import is the system's loader. Called through ctypes, it lets other threads run meanwhile."""
    spec = importlib.util.find_spec("tensorflow")
    if sys.platform == "linux" and spec and spec.origin:
        # The first module that the import would load, with the same flags, so that symbols bind as usual.
        first = Path(spec.origin).parent / "python" / "platform" / "_pywrap_cpu_feature_guard.so"
        with startup.filtered_log():
            ctypes.CDLL(None).dlopen(os.fsencode(first), sys.getdlopenflags())


@contextmanager
def _without(modules: Sequence[str]) -> Iterator[None]:
    """Make this thread's imports of some modules fail, as if they were not installed."""
    thread = threading.get_ident()

    class Finder:
        def find_spec(self, name: str, *_: Any) -> None:
            if name in modules and threading.get_ident() == thread:
                raise ModuleNotFoundError(f"No module named {name!r}", name=name)

    finder = Finder()
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
