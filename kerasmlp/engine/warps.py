"""Random affine and elastic warps of pictures, inside the compiled step."""

import numpy as np
import tensorflow as tf

from kerasmlp.engine.noise import Noise

# Standard deviations at strength 1. Shifts and ripples are shares of the picture's side.
SHIFT, ROTATION, STRETCH, SHEAR, RIPPLE = 0.025, 0.12, 0.07, 0.07, 0.0065
RIPPLE_WAVES = 4


def warp(pictures: tf.Tensor, strength: tf.Tensor, noise: Noise) -> tf.Tensor:
    """Resample uint8 pictures along a random mixture of smooth displacement fields."""
    rows, height, width = pictures.shape[:3]
    down, across = displacement_fields(height, width)
    mixture = strength * noise.normal(len(down))
    y, x = np.indices((height, width), np.float32).reshape(2, -1)
    y = tf.clip_by_value(y + mixture @ down, 0, height - 1)
    x = tf.clip_by_value(x + mixture @ across, 0, width - 1)
    top, left = tf.floor(y), tf.floor(x)
    positions = tf.cast(top * width + left, tf.int32) + tf.range(rows)[:, None] * (height * width)
    corners = tf.gather(_pack_neighbours(tf.reshape(pictures, [rows * height * width, -1]), width), positions)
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
    padded = tf.pad(pixels, [[0, width + 1], [0, 0]])
    offsets = (0, 1, width, width + 1)
    return sum(
        tf.bitwise.left_shift(tf.cast(padded[offset : offset + count], tf.int32), 8 * byte)
        for byte, offset in enumerate(offsets)
    )


def displacement_fields(height: int, width: int) -> np.ndarray:
    """Each field's vertical and horizontal displacement of each pixel, shaped (2, fields, pixels)."""
    y, x = np.indices((height, width)).reshape(2, -1) - np.array([[height - 1], [width - 1]]) / 2
    still = np.zeros_like(x)
    fields = [(ROTATION * x, -ROTATION * y), (STRETCH * y, still), (still, STRETCH * x), (still, SHEAR * y)]
    for waves_down, waves_across in np.ndindex(RIPPLE_WAVES + 1, RIPPLE_WAVES + 1):
        size = RIPPLE if waves_down or waves_across else SHIFT
        wave = size * np.cos(np.pi * waves_down * (y / height + 0.5)) * np.cos(np.pi * waves_across * (x / width + 0.5))
        fields += [(wave * height, still), (still, wave * width)]
    return np.array(fields, np.float32).transpose(1, 0, 2)
