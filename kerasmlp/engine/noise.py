"""Random numbers as a hash of (seed, step, purpose, row of the global batch, unit).

A row gets the same numbers whichever replica holds it, and resuming needs no generator state. XLA fuses the hash
into the operation that uses it, while TensorFlow's own generators would cost more than the matrix products on a CPU.
"""

import math
from dataclasses import dataclass

import tensorflow as tf

GOLDEN_RATIO = 0x9E3779B1


@dataclass
class Noise:
    """A source of random matrices, one row for each row of a replica's batch. Each draw is independent."""

    key: tf.Tensor
    first_row: tf.Tensor
    rows: int
    draws: int = 0

    @classmethod
    def for_step(cls, seed: tf.Tensor, step: tf.Tensor, first_row: tf.Tensor, rows: int) -> "Noise":
        key = _mix(_mix(tf.cast(seed, tf.uint32)) + tf.cast(step, tf.uint32))
        return cls(key, tf.cast(first_row, tf.uint32), rows)

    def uniform(self, width: int) -> tf.Tensor:
        """Values from 0 up to 1."""
        return _to_float(tf.bitwise.right_shift(self._bits(width), 8)) * 2.0**-24

    def normal(self, width: int) -> tf.Tensor:
        """Bell-shaped values of mean 0 and variance 1: the sum of four random bytes, standardised."""
        bits = self._bits(width)
        total = sum(tf.bitwise.bitwise_and(tf.bitwise.right_shift(bits, shift), 255) for shift in (0, 8, 16, 24))
        return (_to_float(total) - 4 * 127.5) * (1 / math.sqrt(4 * (256**2 - 1) / 12))

    def _bits(self, width: int) -> tf.Tensor:
        self.draws += 1
        start = _mix(self.key + self.draws * GOLDEN_RATIO % 2**32) + self.first_row * width
        counters = tf.cast(tf.range(self.rows)[:, None] * width + tf.range(width), tf.uint32)
        return _mix((start + counters) * GOLDEN_RATIO)


def _mix(bits: tf.Tensor) -> tf.Tensor:
    """The finaliser of MurmurHash3, by Austin Appleby: each input bit flips about half of the output bits."""
    for shift, multiplier in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        bits = tf.bitwise.bitwise_xor(bits, tf.bitwise.right_shift(bits, shift)) * multiplier
    return bits


def _to_float(bits: tf.Tensor) -> tf.Tensor:
    # Processors convert signed integers faster than unsigned ones.
    return tf.cast(tf.bitcast(bits, tf.int32), tf.float32)
