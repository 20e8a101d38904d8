"""Compiled models, kept for the next fit that needs the same one, as each fold of a cross-validation does.

Tracing and compiling take longer than training on a small table, and TensorFlow never frees what XLA has compiled.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import keras
import tensorflow as tf

from kerasmlp.network.data import TrainingData
from kerasmlp.network.initialization import InitialMember
from kerasmlp.predictor.encoders.base import map_fields
from kerasmlp.settings.hyperparameters import Hyperparameters

MAX_MODELS = 16
# A model with its optimizer takes about four times this many floats, for as long as it is kept.
MAX_PARAMETERS = 2_000_000

# The models that no fit is using, with the one that was used last at the end.
_idle: dict[tuple | None, keras.Model] = {}
_lock = threading.Lock()


def key_of(
    hyperparameters: Hyperparameters,
    steps: int,
    strategy: tf.distribute.Strategy,
    initial: Sequence[InitialMember],
    data: TrainingData,
) -> tuple:
    """All that a compiled model depends on. Seeds, weights and a table's statistics are variables, and do not count."""
    first = initial[0]
    shapes = map_fields(lambda array: (array.shape, array.dtype), (first.member.transforms, first.member.network))
    pixel_scaling = (
        None if data.has_member_axis else (float(data.pixel_encoder.scale), float(data.pixel_encoder.offset))
    )
    return (
        replace(hyperparameters, patience=0, l2_penalty=bool(hyperparameters.l2_penalty)),
        steps,
        strategy,
        type(data.predictor.head),
        data.predictor.schema.input_shape,
        len(initial),
        shapes,
        type(first.reparameterization),
        any(each.has_trend for each in initial),
        None if data.is_projected_beforehand else pixel_scaling,
    )


@contextmanager
def borrowed(key: tuple | None, make: Callable[[], keras.Model]) -> Iterator[keras.Model]:
    """Yield the idle model of that `key`, in whatever state it was left, or else a new one. None keeps nothing."""
    with _lock:
        model = _idle.pop(key, None)
    if model is None:
        model = make()
    try:
        yield model
    finally:
        if key is not None and model.built and model.count_params() <= MAX_PARAMETERS:
            _keep(key, model)


def _keep(key: tuple, model: keras.Model) -> None:
    with _lock:
        _idle[key] = model
        if len(_idle) > MAX_MODELS:
            del _idle[next(iter(_idle))]
