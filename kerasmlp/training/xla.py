"""Which steps are better compiled with XLA, and which are better left to TensorFlow's own kernels."""

import platform
from collections.abc import Iterator
from contextlib import contextmanager
from types import MethodType

import keras
import tensorflow as tf

from kerasmlp.layers.noise import HashDropout

# On a CPU, XLA's versions of the operations whose names hold these take several times as long as TensorFlow's.
SLOW_ON_A_CPU = ("Conv", "Pool", "Resize", "While", "Random")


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


def dropout_layers(model: keras.Model) -> list[keras.layers.Dropout]:
    """The model's layers that are Keras's own Dropout, and no subclass of it."""
    return list({id(layer): layer for layer in _layers_in(model) if type(layer) is keras.layers.Dropout}.values())


@contextmanager
def drawing_by_hash(layers: list[keras.layers.Dropout]) -> Iterator[None]:
    """In a step that is traced within the block, these layers draw their masks as `HashDropout` does.

    They drop the same share of their inputs. With TensorFlow's generator, XLA's epoch on a CPU takes three times as
    long. The layers are as they were afterwards, so the model is still saved and loaded as plain Keras.
    """
    for layer in layers:
        layer.call = MethodType(HashDropout.call, layer)
    try:
        yield
    finally:
        for layer in layers:
            vars(layer).pop("call")


def _layers_in(layer: keras.Layer) -> Iterator[keras.Layer]:
    yield layer
    for inner in getattr(layer, "layers", ()):
        yield from _layers_in(inner)
