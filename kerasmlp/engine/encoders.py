"""The one encoder from raw values to a network's inputs, made of stock Keras layers and operations."""

import re

import keras
import numpy as np
from keras import ops

from kerasmlp.data.encoding import Encoding, PixelEncoding, TableEncoding
from kerasmlp.ground.schema import Schema

BIN_SCALE = 0.3
SQUASH_LIMIT = 3.0
# Keeps squares and products finite in float32, whatever a file holds.
FARTHEST = 1e9
# No level can equal this, since readers trim the space around a level.
UNSEEN_LEVEL = " unseen "


def build_encoder(encoding: Encoding, inputs: int) -> keras.Layer:
    """A layer from `inputs` flat values, with categories as codes, to `encoding.width` values."""
    if isinstance(encoding, PixelEncoding):
        return keras.layers.Rescaling(encoding.scale, encoding.offset, name="encoder")
    codes = keras.Input((inputs,), name="codes")
    parts = _encode_numbers(codes, encoding) if len(encoding.number_columns) else []
    if len(encoding.level_columns):
        matches = ops.equal(_take(codes, encoding.level_columns), _floats(encoding.level_codes))
        parts.append(ops.cast(matches, "float32"))
    return keras.Model(codes, ops.concatenate(parts, axis=1), name="encoder")


def _encode_numbers(codes: keras.KerasTensor, encoding: TableEncoding) -> list[keras.KerasTensor]:
    numbers = _take(codes, encoding.number_columns)
    # Only NaN differs from itself. Every export format can say this, while some lack an "is NaN".
    missing = ops.not_equal(numbers, numbers)
    numbers = ops.where(missing, _floats(encoding.fill), numbers)
    scaled = ops.clip((numbers - _floats(encoding.centre)) * _floats(1 / encoding.spread), -FARTHEST, FARTHEST)
    parts = [scaled * ops.rsqrt(ops.square(scaled / SQUASH_LIMIT) + 1.0) if encoding.squash else scaled]
    if len(encoding.flagged):
        parts.append(_take(ops.cast(missing, "float32"), encoding.flagged))
    if len(encoding.bin_numbers):
        slope = BIN_SCALE / (encoding.bin_high - encoding.bin_low)
        ramps = (_take(scaled, encoding.bin_numbers) - _floats(encoding.bin_low)) * _floats(slope)
        parts.append(ops.clip(ramps, 0.0, BIN_SCALE) - _floats(BIN_SCALE * encoding.bin_mean))
    return parts


def _take(values: keras.KerasTensor, columns: np.ndarray) -> keras.KerasTensor:
    if np.array_equal(columns, np.arange(values.shape[1])):
        return values
    return ops.take(values, columns.astype(np.int32), axis=1)


def _floats(values: np.ndarray) -> np.ndarray:
    return values.astype(np.float32)


def with_raw_input(network: keras.Sequential, schema: Schema) -> keras.Model:
    """The model to save. A table's takes a dict of its own columns, as numbers and strings."""
    if schema.source != "table":
        return network
    inputs, codes = {}, []
    for index, (column, name) in enumerate(zip(schema.columns, input_names(schema), strict=True)):
        if column.kind == "category":
            inputs[column.name] = keras.Input((1,), dtype="string", name=name)
            lookup = keras.layers.StringLookup(vocabulary=column.levels, oov_token=UNSEEN_LEVEL, name=f"lookup.{index}")
            codes.append(ops.cast(lookup(inputs[column.name]), "float32"))
        else:
            inputs[column.name] = keras.Input((1,), name=name)
            codes.append(inputs[column.name])
    return keras.Model(inputs, network(ops.concatenate(codes, axis=1)), name="table_model")


def input_names(schema: Schema) -> list[str]:
    """A name for each column that Keras and TensorFlow accept, whatever the user called it."""
    return [
        f"column_{index}_{re.sub(r'[^A-Za-z0-9]', '_', column.name)}" for index, column in enumerate(schema.columns)
    ]


def network_of(model: keras.Model) -> keras.Sequential:
    """Invert `with_raw_input`."""
    return model if isinstance(model, keras.Sequential) else model.get_layer("network")
