"""Starting TensorFlow quickly and quietly. A program that has imported it already keeps its own settings."""

import gc
import os
import re
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from kerasmlp.console import held_back

# TensorFlow and Keras import these wherever they are installed, for features that are not used here.
UNUSED_MODULES = ("jax", "matplotlib", "pandas", "scipy", "sklearn", "torch", "IPython")
# Information lines, and the complaint of a machine that has no NVIDIA driver or device at all.
KNOWN_NOISE = re.compile(
    r"^(I\d{4} .*|.*before absl::InitializeLog.*"
    r"|.*failed call to cuInit: .*(UNKNOWN ERROR \(303\)|CUDA_ERROR_NO_DEVICE).*"
    r"(\n=== Source Location.*(\n\S+:\d+)*\n)?)\n",
    re.MULTILINE,
)


def start_tensorflow(bfloat16: bool = False) -> None:
    if "tensorflow" in sys.modules:
        return
    os.environ["KERAS_BACKEND"] = "tensorflow"
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "1")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    xla_flags = ["--xla_cpu_prefer_vector_width=512"]
    if bfloat16:
        # oneDNN's bfloat16 products are faster than XLA's own, and its float32 ones are not.
        xla_flags += ["--xla_cpu_use_onednn=true", "--xla_cpu_experimental_onednn_custom_call=true"]
    os.environ["XLA_FLAGS"] = " ".join([*xla_flags, os.environ.get("XLA_FLAGS", "")])
    # The import makes a million objects that live to the end; looking for garbage among them is wasted time.
    gc.disable()
    # C++ logs these lines before any log level applies.
    with held_back(lambda text: KNOWN_NOISE.sub("", text)), _hidden():
        import keras  # noqa: F401
        import tensorflow as tf

        tf.config.list_physical_devices()
    gc.freeze()
    gc.enable()


@contextmanager
def starting_tensorflow(bfloat16: bool = False) -> Iterator[None]:
    """Start TensorFlow in another thread while the block reads its data."""
    with ThreadPoolExecutor(1) as pool:
        started = pool.submit(start_tensorflow, bfloat16)
        yield
        started.result()


@contextmanager
def _hidden() -> Iterator[None]:
    """Make this thread's imports of unused modules fail, as if they were not installed."""
    thread = threading.get_ident()

    class Finder:
        def find_spec(self, name: str, *_: Any) -> None:
            if name in UNUSED_MODULES and threading.get_ident() == thread:
                raise ModuleNotFoundError(f"No module named {name!r}", name=name)

    sys.meta_path.insert(0, finder := Finder())  # type: ignore[arg-type]
    try:
        yield
    finally:
        sys.meta_path.remove(finder)  # type: ignore[arg-type]
