"""Starting TensorFlow quickly and quietly, in a process that the command line owns."""

import gc
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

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
    with held_back(lambda text: KNOWN_NOISE.sub("", text)), _hidden(UNUSED_MODULES):
        import keras  # noqa: F401
        import tensorflow as tf

        tf.config.list_physical_devices()
    gc.freeze()
    gc.enable()


@contextmanager
def _hidden(modules: tuple[str, ...]) -> Iterator[None]:
    """Make importing `modules` fail inside the block, as if they were not installed."""
    absent = [name for name in modules if name not in sys.modules]
    sys.modules.update(dict.fromkeys(absent))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in absent:
            del sys.modules[name]
