"""Random affine and elastic warps of pictures (Simard et al., 2003), in one resampling."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from kerasmlp.layers.noise import Noise

# Standard deviations at strength 1. Shifts and ripples are shares of the picture's side. The rotation is in radians.
SHIFT, RIPPLE, ROTATION, STRETCH, SHEAR = 0.025, 0.0065, 0.12, 0.07, 0.07
# The finest ripple has this many half waves across the picture.
MAX_HALF_WAVES = 4


@keras.saving.register_keras_serializable("kerasmlp")
class RandomWarp(keras.Layer):
    """In training, moves each picture's pixels along a random mixture of smooth displacement fields.

    It takes and gives flattened pictures, (batch, height * width * channels), of whole levels from 0 to 255.

    Args:
        picture_shape: (height, width), or (height, width, channels).
        strength: Scales all displacements. 1 suits handwritten digits.
    """

    def __init__(self, picture_shape: Sequence[int], strength: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.height, self.width = picture_shape[:2]
        self.strength = strength
        self.seed_generator = keras.random.SeedGenerator(0)

    def call(self, inputs: tf.Tensor, training: bool = False) -> tf.Tensor:
        if not training:
            return inputs
        down, across = displacement_fields(self.height, self.width)
        mixture = self.strength * Noise(self.seed_generator).normal((inputs.shape[0], len(down)))
        y, x = np.indices((self.height, self.width), np.float32).reshape(2, -1)
        return self._sample(inputs, y + mixture @ down, x + mixture @ across)

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return input_shape

    def _sample(self, pictures: tf.Tensor, y: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
        """Bilinear interpolation at the points `y` and `x`, both (batch, height * width)."""
        batch, area = y.shape
        y, x = tf.clip_by_value(y, 0, self.height - 1), tf.clip_by_value(x, 0, self.width - 1)
        top, left = tf.floor(y), tf.floor(x)
        positions = tf.cast(top * self.width + left, tf.int32) + tf.range(batch)[:, None] * area
        corners = tf.gather(_pack_neighbours(tf.reshape(pictures, [batch * area, -1]), self.width), positions)
        top_left, top_right, bottom_left, bottom_right = (
            tf.cast(tf.bitwise.bitwise_and(tf.bitwise.right_shift(corners, shift), 255), tf.float32)
            for shift in (0, 8, 16, 24)
        )
        rightward, downward = (x - left)[..., None], (y - top)[..., None]
        upper = top_left + rightward * (top_right - top_left)
        lower = bottom_left + rightward * (bottom_right - bottom_left)
        return tf.reshape(upper + downward * (lower - upper), pictures.shape)


def _pack_neighbours(pixels: tf.Tensor, width: int) -> tf.Tensor:
    """Put each pixel's 2 x 2 block in one int32, so that bilinear sampling needs one gather and not four.

    A neighbour past the picture's edge is some other pixel, but it only ever gets a weight of zero.
    """
    count = pixels.shape[0]
    padded = tf.pad(tf.cast(pixels, tf.uint8), [[0, width + 1], [0, 0]])
    offsets = (0, 1, width, width + 1)
    return sum(
        tf.bitwise.left_shift(tf.cast(padded[offset : offset + count], tf.int32), 8 * byte)
        for byte, offset in enumerate(offsets)
    )


def displacement_fields(height: int, width: int) -> np.ndarray:
    """(2, fields, height * width): how far each field moves each pixel down, and how far across."""
    y, x = np.indices((height, width)).reshape(2, -1) - np.array([[height - 1], [width - 1]]) / 2
    still = np.zeros_like(x)
    fields = [(ROTATION * x, -ROTATION * y), (STRETCH * y, still), (still, STRETCH * x), (still, SHEAR * y)]
    for waves_down, waves_across in np.ndindex(MAX_HALF_WAVES + 1, MAX_HALF_WAVES + 1):
        # The ripple of no waves is a plain shift.
        size = RIPPLE if waves_down or waves_across else SHIFT
        wave = size * np.cos(np.pi * waves_down * (y / height + 0.5)) * np.cos(np.pi * waves_across * (x / width + 0.5))
        fields += [(wave * height, still), (still, wave * width)]
    return np.array(fields, np.float32).transpose(1, 0, 2)
