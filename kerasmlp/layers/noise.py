"""Dropout and input noise whose random numbers are a hash of the seed, the step and each value's place in the batch.

Keras's own layers would do the same job, but for two things. Under XLA on a CPU, TensorFlow's generator takes longer
than the matrix products, whereas a hash is fused into the operation that uses it. And with a hash, a row gets the same
noise whichever replica holds it, so a run does not depend on the number of devices.
"""

import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf

# Odd constants whose multiples spread evenly over 32 bits.
GOLDEN_RATIO = 0x9E3779B1
DRAW_SPACING = 0x7F4A7C15


class Noise:
    """One step's random numbers. Each draw is independent of the others.

    A shape is (batch, width) or (members, batch, width), where `batch` is this replica's share of the rows.
    """

    def __init__(self, seed_generator: keras.random.SeedGenerator) -> None:
        seed, step = tf.unstack(tf.cast(seed_generator.next(), tf.uint32))
        # Multiplying first keeps one seed's steps from running into the next seed's.
        self.key = seed * GOLDEN_RATIO + step
        self.draws = 0
        context = tf.distribute.get_replica_context()
        is_shared = context and context.num_replicas_in_sync > 1
        self.replica = tf.cast(context.replica_id_in_sync_group, tf.uint32) if is_shared else None

    def uniform(self, shape: tuple[int, ...]) -> tf.Tensor:
        """Values from 0 up to 1."""
        return _to_float(tf.bitwise.right_shift(self._bits(shape), 8)) * 2.0**-24

    def normal(self, shape: tuple[int, ...]) -> tf.Tensor:
        """Bell-shaped values of mean 0 and variance 1: the sum of four random bytes, standardised."""
        bits = self._bits(shape)
        total = sum(tf.bitwise.bitwise_and(tf.bitwise.right_shift(bits, shift), 255) for shift in (0, 8, 16, 24))
        return (_to_float(total) - 4 * 127.5) * (1 / math.sqrt(4 * (256**2 - 1) / 12))

    def dropout_mask(self, shape: tuple[int, ...], rate: float) -> tf.Tensor:
        """0 for a share `rate` of the values, and for the rest what keeps the mean at 1."""
        return tf.where(self.uniform(shape) < rate, 0.0, 1 / (1 - rate))

    def _bits(self, shape: tuple[int, ...]) -> tf.Tensor:
        *members, rows, width = shape
        row_size = math.prod(members) * width
        # Rows vary slowest, so a value's place does not depend on how many rows follow it.
        row_starts = np.arange(rows, dtype=np.uint32)[:, None] * row_size
        places_in_row = np.arange(row_size, dtype=np.uint32).reshape(*members, 1, width)
        self.draws += 1
        start = _mix(self.key + self.draws * DRAW_SPACING % 2**32)
        if self.replica is not None:
            start += self.replica * (rows * row_size)
        return _mix((start + row_starts + places_in_row) * GOLDEN_RATIO)


@keras.saving.register_keras_serializable("kerasmlp")
class HashDropout(keras.layers.Dropout):
    """`keras.layers.Dropout` with numbers from `Noise`."""

    def call(self, inputs: tf.Tensor, training: bool = False) -> tf.Tensor:
        can_hash = self.noise_shape is None and len(inputs.shape) > 1 and None not in inputs.shape
        if not (training and self.rate and can_hash):
            return keras.layers.Dropout.call(self, inputs, training)
        return inputs * tf.cast(Noise(self.seed_generator).dropout_mask(inputs.shape, self.rate), inputs.dtype)


@keras.saving.register_keras_serializable("kerasmlp")
class HashGaussianNoise(keras.Layer):
    """`keras.layers.GaussianNoise` with numbers from `Noise`, and with no upper limit on `stddev`."""

    def __init__(self, stddev: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.stddev = stddev
        self.seed_generator = keras.random.SeedGenerator(0)

    def call(self, inputs: tf.Tensor, training: bool = False) -> tf.Tensor:
        return inputs + self.stddev * Noise(self.seed_generator).normal(inputs.shape) if training else inputs

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return input_shape


def _mix(bits: tf.Tensor) -> tf.Tensor:
    """The finaliser of MurmurHash3, by Austin Appleby: each input bit flips about half of the output bits."""
    for shift, multiplier in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        bits = tf.bitwise.bitwise_xor(bits, tf.bitwise.right_shift(bits, shift)) * multiplier
    return tf.bitwise.bitwise_xor(bits, tf.bitwise.right_shift(bits, 16))


def _to_float(bits: tf.Tensor) -> tf.Tensor:
    # Processors convert signed integers faster than unsigned ones.
    return tf.cast(tf.bitcast(bits, tf.int32), tf.float32)
