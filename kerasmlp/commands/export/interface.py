"""What an export takes in and gives out, whatever its format."""

from collections.abc import Callable
from dataclasses import replace

import keras
import numpy as np
import tensorflow as tf

from kerasmlp.network.keras_file import SymbolicOps, input_dtypes, outputs_from
from kerasmlp.predictor.encoders import CategoryEncoder, NumberEncoder
from kerasmlp.predictor.encoders.base import map_fields
from kerasmlp.predictor.keras_part import KerasPart
from kerasmlp.predictor.predictor import Predictor
from kerasmlp.predictor.schema import Schema

# A loaded export: from one array for each input of `model.keras`, in order, to its output.
Runtime = Callable[[list[np.ndarray]], np.ndarray]
OUTPUTS = ("prediction", "probabilities")


class ConstantOps(SymbolicOps):
    """The forward pass with constants in place of layers, for a converter to trace."""

    def take_columns(self, values: tf.Tensor, columns: np.ndarray) -> tf.Tensor:
        return tf.gather(values, columns, axis=1)

    def lookup(self, table: np.ndarray, codes: tf.Tensor) -> tf.Tensor:
        return tf.gather(table, codes)

    def dense(self, name: str, inputs: tf.Tensor, kernel: np.ndarray, bias: np.ndarray | None) -> tf.Tensor:
        return tf.matmul(inputs, kernel) if bias is None else tf.matmul(inputs, kernel) + bias

    def call_keras(self, part: KerasPart, inputs: tf.Tensor) -> tf.Tensor:
        # Keras's augmentation layers take a call for training unless they are told otherwise.
        return part.model(inputs, training=False)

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


def input_specs(predictor: Predictor, names: list[str]) -> list[tf.TensorSpec]:
    """The inputs of `model.keras`, under `names`."""
    shape = (None, 1) if predictor.schema.columns else (None, *predictor.schema.input_shape)
    return [tf.TensorSpec(shape, dtype, name) for dtype, name in zip(input_dtypes(predictor), names, strict=True)]


def origins(predictor: Predictor) -> dict[int, np.ndarray]:
    """By position among the inputs: what is subtracted from a float64 one, so that float32 holds the rest."""
    for encoder in predictor.encoders:
        if isinstance(encoder, NumberEncoder) and encoder.origin.any() and not predictor.backbone:
            if not predictor.schema.columns:
                return {0: encoder.origin.reshape(predictor.schema.input_shape)}
            return {int(encoder.positions[index]): encoder.origin[index] for index in np.flatnonzero(encoder.origin)}
    return {}


def output_name(schema: Schema) -> str:
    return "probabilities" if schema.classes else "prediction"


def answer(outputs: tf.Tensor, schema: Schema) -> tf.Tensor:
    """Turn logits into a probability for each class. A prediction stays as it is."""
    if not schema.classes:
        return outputs
    return tf.sigmoid(tf.concat([-outputs, outputs], axis=1)) if outputs.shape[1] == 1 else tf.nn.softmax(outputs)


def float32_answer(predictor: Predictor, values: tf.Tensor) -> tf.Tensor:
    """The model without strings or float64: levels come as codes, and the origins are left to the caller."""
    if predictor.backbone:
        values = predictor.backbone.model(values, training=False)
    flat = tf.reshape(values, (-1, int(np.prod(predictor.encoded_schema.input_shape))))

    def raw(positions: np.ndarray) -> tf.Tensor:
        return flat if len(positions) == flat.shape[1] else tf.gather(flat, positions.astype(np.int32), axis=1)

    prepared = {}
    for encoder in predictor.encoders:
        if isinstance(encoder, NumberEncoder):
            # A backbone's features are out of the caller's reach, so their origins are subtracted here.
            prepared["numbers"] = (
                raw(encoder.positions) - encoder.origin if predictor.backbone else raw(encoder.positions)
            )
        elif isinstance(encoder, CategoryEncoder):
            prepared["codes"] = tf.cast(raw(encoder.positions), tf.int32)
        else:
            prepared |= encoder.prepare_in_keras(keras, raw, predictor.schema)
    predictor = replace(predictor, members=map_fields(_never_all_zeros, predictor.members))
    return answer(outputs_from(predictor, prepared, ConstantOps), predictor.schema)


def _never_all_zeros(array: np.ndarray) -> np.ndarray:
    """LiteRT's converter folds a product with zeros into a constant of no rows."""
    return array if array.dtype.kind == "i" or array.any() else array + np.finfo(np.float32).tiny
