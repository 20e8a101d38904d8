import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import map_coordinates

from kerasmlp.engine.noise import Noise
from kerasmlp.engine.warps import displacement_fields, warp


def noise(seed=0, step=0, first_row=0, rows=500):
    return Noise.for_step(tf.constant(seed), tf.constant(step), tf.constant(first_row), rows)


@given(st.integers(0, 2**31 - 1), st.integers(0, 10**6), st.integers(1, 7), st.integers(1, 9))
def test_a_row_gets_the_same_noise_on_any_replica(seed, step, first_row, width):
    whole = noise(seed, step, 0, 8).uniform(width)
    np.testing.assert_array_equal(noise(seed, step, first_row, 8 - first_row).uniform(width), whole[first_row:])


def test_draws_have_the_right_distribution_and_are_unrelated():
    source = noise()
    first, second = source.uniform(200).numpy(), source.uniform(200).numpy()
    np.testing.assert_allclose(np.histogram(first, 10, (0, 1))[0], 10_000, rtol=0.04)
    others = [second, noise(step=1).uniform(200), noise(seed=1).uniform(200), np.roll(first, 1), np.roll(first, 1, 0)]
    for other in others:
        assert abs(np.corrcoef(first.ravel(), np.ravel(other))[0, 1]) < 0.015
    normal = source.normal(200).numpy()
    assert (normal.mean(), normal.std()) == pytest.approx((0, 1), abs=0.01)


@pytest.mark.parametrize("shape", [(9, 9), (7, 12, 3)])
def test_a_warp_equals_scipys_bilinear_sampling(shape):
    pictures = np.random.default_rng(0).integers(0, 256, (4, *shape), np.uint8)
    warped = warp(tf.constant(pictures), 3.0, noise(rows=4)).numpy().reshape(4, shape[0] * shape[1], -1)
    fields = 3.0 * displacement_fields(*shape[:2])
    mixture = noise(rows=4).normal(fields.shape[1]).numpy()
    for picture, weights, result in zip(pictures.reshape(4, *shape[:2], -1), mixture, warped, strict=True):
        points = np.indices(shape[:2]).reshape(2, -1) + weights @ fields
        for channel in range(picture.shape[2]):
            expected = map_coordinates(picture[..., channel].astype(float), points, order=1, mode="nearest")
            np.testing.assert_allclose(result[:, channel], expected, atol=0.01)
