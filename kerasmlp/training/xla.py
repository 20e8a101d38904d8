"""Which steps are better compiled with XLA, and which are better left to TensorFlow's own kernels."""

import platform
from collections.abc import Iterator

import keras
import tensorflow as tf

# On a CPU, XLA's versions of the operations whose names hold these take several times as long as TensorFlow's.
SLOW_ON_A_CPU = ("Conv", "Pool", "Resize", "While")


def suits(model: keras.Model, step: tf.Graph, is_on_gpu: bool) -> bool:
    """Whether XLA can compile the traced `step` of `model`, and would make it faster."""
    # XLA has no compiler for Apple's Metal device.
    if is_on_gpu and platform.system() == "Darwin":
        return False
    if not all(layer.supports_jit for layer in _layers_in(model)):
        return False
    if is_on_gpu:
        return True
    return not any(name in operation.type for operation in step.get_operations() for name in SLOW_ON_A_CPU)


def _layers_in(layer: keras.Layer) -> Iterator[keras.Layer]:
    yield layer
    for inner in getattr(layer, "layers", ()):
        yield from _layers_in(inner)
