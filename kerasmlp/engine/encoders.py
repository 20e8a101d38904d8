"""The one encoder from raw values to a network's inputs, made of stock Keras layers and operations."""

import keras
import numpy as np
from keras import ops

from kerasmlp.data.encoding import Encoding, PixelEncoding, TableEncoding

BIN_SCALE = 0.5
SQUASH_LIMIT = 3.0
# Keeps squares and products finite in float32, whatever a file holds.
FARTHEST = 1e9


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
    numbers = ops.where(missing, _floats(encoding.fill), numbers) - _floats(encoding.centre)
    scaled = ops.clip(numbers * _floats(1 / encoding.spread), -FARTHEST, FARTHEST)
    parts = [scaled * ops.rsqrt(ops.square(scaled / SQUASH_LIMIT) + 1.0) if encoding.squash else scaled]
    if len(encoding.flagged):
        parts.append(_take(ops.cast(missing, "float32"), encoding.flagged))
    if len(encoding.bin_numbers):
        slope = BIN_SCALE / (encoding.bin_high - encoding.bin_low)
        ramps = (_take(scaled, encoding.bin_numbers) - _floats(encoding.bin_low)) * _floats(slope)
        parts.append(ops.clip(ramps, 0.0, BIN_SCALE) - _floats(BIN_SCALE * encoding.bin_mean))
    if len(encoding.cycle_numbers):
        turns = _take(numbers, encoding.cycle_numbers) * _floats(1 / encoding.cycle_days)
        angles = (turns - ops.floor(turns)) * (2 * np.pi)
        parts += [ops.sin(angles), ops.cos(angles)]
    return parts


def _take(values: keras.KerasTensor, columns: np.ndarray) -> keras.KerasTensor:
    if np.array_equal(columns, np.arange(values.shape[1])):
        return values
    return ops.take(values, columns.astype(np.int32), axis=1)


def _floats(values: np.ndarray) -> np.ndarray:
    return values.astype(np.float32)
