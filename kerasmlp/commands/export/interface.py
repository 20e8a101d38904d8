"""What an export takes in and gives out, whatever its format."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from kerasmlp.engine.keras_model import KerasBackend, input_dtypes, outputs_from
from kerasmlp.predictor.encoders import Categories, Numbers
from kerasmlp.predictor.predictor import Predictor
from kerasmlp.predictor.schema import Schema

# A loaded export: from one array for each input of `model.keras`, in order, to its output.
Runtime = Callable[[list[np.ndarray]], np.ndarray]
OUTPUTS = ("prediction", "probabilities")


class Constants(KerasBackend):
    """The forward pass with no layers, for a converter to trace."""

    def __getitem__(self, name: str) -> np.ndarray:
        # LiteRT's converter folds a product with zeros into a constant of no rows.
        values = self.arrays[name]
        return values if values.dtype.kind == "i" or values.any() else values + np.finfo(np.float32).tiny

    def columns(self, name: str, values: tf.Tensor) -> tf.Tensor:
        return tf.gather(values, self[name], axis=1)

    def lookup(self, name: str, rows: tf.Tensor) -> tf.Tensor:
        return tf.gather(self[name], rows)

    def product(self, name: str, inputs: tf.Tensor, kernel: Any, *bias: Any) -> tf.Tensor:
        return sum(bias, tf.matmul(inputs, kernel))

    def activate(self, activation: str, values: tf.Tensor) -> tf.Tensor:
        if activation == "softplus":
            # LiteRT's own log(1 + exp(x)) overflows above 88.
            return tf.nn.relu(values) + tf.math.log(1 + tf.exp(-tf.abs(values)))
        return super().activate(activation, values)


def input_names(schema: Schema) -> list[str]:
    return [column.name for column in schema.columns] or ["inputs"]


def renaming(names: list[str], new_names: list[str], reason: str) -> list[str]:
    """A line that lists the inputs that have new names, if there are any."""
    changes = [f"{old!r} is {new!r}" for old, new in zip(names, new_names, strict=True) if old != new]
    return [f"{reason}: {', '.join(changes)}"] if changes else []


def input_specs(model: Predictor, names: list[str]) -> list[tf.TensorSpec]:
    """The inputs of `model.keras`, under `names`."""
    shape = (None, 1) if model.schema.columns else (None, *model.schema.input_shape)
    return [tf.TensorSpec(shape, dtype, name) for dtype, name in zip(input_dtypes(model), names, strict=True)]


def origins(model: Predictor) -> dict[int, np.ndarray]:
    """By position among the inputs: what is subtracted from a float64 one, so that float32 holds the rest."""
    for kind in model.kinds:
        if isinstance(kind, Numbers) and kind.origin.any():
            if not model.schema.columns:
                return {0: kind.origin.reshape(model.schema.input_shape)}
            return {int(kind.positions[index]): kind.origin[index] for index in np.flatnonzero(kind.origin)}
    return {}


def output_name(schema: Schema) -> str:
    return OUTPUTS[bool(schema.classes)]


def answer(outputs: tf.Tensor, schema: Schema) -> tf.Tensor:
    """Turn logits into a probability for each class. A prediction stays as it is."""
    if not schema.classes:
        return outputs
    return tf.sigmoid(tf.concat([-outputs, outputs], axis=1)) if outputs.shape[1] == 1 else tf.nn.softmax(outputs)


def float32_answer(model: Predictor, values: tf.Tensor) -> tf.Tensor:
    """The model without strings or float64: levels come as codes, and the origins are left to the caller."""
    flat = tf.reshape(values, (-1, int(np.prod(model.schema.input_shape))))

    def raw(positions: np.ndarray) -> tf.Tensor:
        return flat if len(positions) == flat.shape[1] else tf.gather(flat, positions.astype(np.int32), axis=1)

    prepared = {}
    for kind in model.kinds:
        if isinstance(kind, Numbers):
            prepared["numbers"] = raw(kind.positions)
        elif isinstance(kind, Categories):
            prepared["codes"] = tf.cast(raw(kind.positions), tf.int32)
        else:
            prepared |= kind.prepare_in_keras(keras, raw, model.schema)
    return answer(outputs_from(model, prepared, Constants), model.schema)
