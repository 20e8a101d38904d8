"""Starting TensorFlow quickly and quietly. A program that has imported it already keeps its own settings."""

import ctypes
import gc
import importlib.util
import os
import re
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from kerasmlp.console import held_back

# TensorFlow and Keras import these wherever they are installed, for features that are not used here.
UNUSED_MODULES = ("jax", "matplotlib", "pandas", "scipy", "sklearn", "torch", "IPython")
# The parts of Keras that are of no use without them, and so are imported again if the program asks for them.
DEFERRED_PARTS = ("visualization", "wrappers")
# Information lines, and the complaint of a machine that has no NVIDIA driver or device at all.
KNOWN_NOISE = re.compile(
    r"^((I\d{4}|[-\d]+ [:.\d]+ I) .*|To enable the following instructions.*|.*before absl::InitializeLog.*"
    r"|.*failed call to cuInit: .*(UNKNOWN ERROR \(303\)|CUDA_ERROR_NO_DEVICE).*"
    r"(\n=== Source Location.*(\n\S+:\d+)*\n)?)\n",
    re.MULTILINE,
)


def start_tensorflow() -> None:
    if "tensorflow" in sys.modules:
        return
    os.environ["KERAS_BACKEND"] = "tensorflow"
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "1")
    # C++ logs these lines before any log level applies.
    with held_back(lambda text: KNOWN_NOISE.sub("", text)), _hidden(), ExitStack() as stack:
        # The import makes a million objects that live to the end; looking for garbage among them is wasted time.
        stack.callback(gc.enable if gc.isenabled() else gc.disable)
        gc.disable()
        _load_libraries()
        import keras
        import tensorflow as tf

        for gpu in tf.config.list_physical_devices("GPU"):
            tf.config.experimental.set_memory_growth(gpu, True)
        gc.freeze()
    _defer_parts(keras)


@contextmanager
def starting_tensorflow() -> Iterator[None]:
    """Start TensorFlow in another thread while the block reads its data."""
    with ExitStack() as stack, threadpool_limits(max(1, (os.cpu_count() or 1) - 1)), ThreadPoolExecutor(1) as pool:
        # Each NumPy call lets go of the interpreter, and would wait 5 ms to have it back.
        stack.callback(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(2e-4)
        started = pool.submit(start_tensorflow)
        yield
        started.result()


def _load_libraries() -> None:
    """A third of the import is the system's loader. Called directly, it lets other threads run meanwhile."""
    spec = importlib.util.find_spec("tensorflow")
    if sys.platform == "linux" and spec and spec.origin:
        # The first module that the import would load, with the same flags, so that symbols bind as usual.
        first = Path(spec.origin).parent / "python" / "platform" / "_pywrap_cpu_feature_guard.so"
        ctypes.CDLL(None).dlopen(os.fsencode(first), sys.getdlopenflags())


@contextmanager
def _hidden() -> Iterator[None]:
    """Make this thread's imports of unused modules fail, as if they were not installed."""
    thread = threading.get_ident()

    class Finder:
        def find_spec(self, name: str, *_: Any) -> None:
            if name in UNUSED_MODULES and threading.get_ident() == thread:
                raise ModuleNotFoundError(f"No module named {name!r}", name=name)

    sys.meta_path.insert(0, finder := Finder())
    try:
        yield
    finally:
        sys.meta_path.remove(finder)


def _defer_parts(keras: Any) -> None:
    def on_use(name: str) -> Any:
        if name not in DEFERRED_PARTS:
            raise AttributeError(f"module 'keras' has no attribute {name!r}")
        return importlib.import_module(f"keras.{name}")

    for name in list(sys.modules):
        if re.match(rf"keras\.(src\.)?({'|'.join(DEFERRED_PARTS)})\b", name):
            del sys.modules[name]
    for part in DEFERRED_PARTS:
        delattr(keras, part)
    keras.__getattr__ = on_use
