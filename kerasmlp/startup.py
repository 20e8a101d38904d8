"""Importing TensorFlow and Keras: quietly, once however many threads ask, and with nothing else left changed."""

import os
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from kerasmlp.console import held_back
from kerasmlp.errors import UserError

# Information lines, and the complaint of a machine that has no NVIDIA driver or device at all.
KNOWN_NOISE = re.compile(
    r"^((I\d{4}|[-\d]+ [:.\d]+ I) .*|To enable the following instructions.*|.*before absl::InitializeLog.*"
    r"|.*failed call to cuInit: .*(UNKNOWN ERROR \(303\)|CUDA_ERROR_NO_DEVICE).*"
    r"(\n=== Source Location.*(\n\S+:\d+)*\n)?)\n",
    re.MULTILINE,
)
WRONG_BACKEND = (
    "kerasmlp needs Keras's TensorFlow backend, and this program has chosen {}. Set KERAS_BACKEND=tensorflow before "
    "Keras is imported, or use the kerasmlp command."
)

# Held while TensorFlow is being imported.
import_lock = threading.RLock()
_started_in_process: int | None = None


def start_tensorflow() -> None:
    """Call this before importing any module that imports TensorFlow or Keras."""
    global _started_in_process
    if _started_in_process not in (None, os.getpid()):
        raise UserError(
            "TensorFlow would hang here, since this process was forked from one that had used it. Start workers "
            'with multiprocessing.get_context("spawn"), or with joblib.'
        )
    with import_lock:
        if "keras" not in sys.modules or "tensorflow" not in sys.modules:
            _import_quietly()
        import keras

        if keras.config.backend() != "tensorflow":
            raise UserError(WRONG_BACKEND.format(keras.config.backend()))
        _started_in_process = os.getpid()


def _import_quietly() -> None:
    if (backend := os.environ.get("KERAS_BACKEND") or "tensorflow") != "tensorflow":
        raise UserError(WRONG_BACKEND.format(backend))
    log_level = os.environ.get("TF_CPP_MIN_LOG_LEVEL", "1")
    with environment(KERAS_BACKEND="tensorflow", TF_CPP_MIN_LOG_LEVEL=log_level), filtered_log():
        import keras  # noqa: F401
        import tensorflow as tf

        tf.config.list_physical_devices()


def filtered_log() -> AbstractContextManager[None]:
    """Drop the known noise from what TensorFlow's C++ writes in the block. It comes before any log level applies."""
    return held_back(lambda text: KNOWN_NOISE.sub("", text))


@contextmanager
def environment(**values: str) -> Iterator[None]:
    """Set environment variables for a library that reads them once, and then put back what was there."""
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
