import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import map_coordinates

from kerasmlp.layers.noise import HashDropout, HashGaussianNoise, Noise
from kerasmlp.layers.warp import RandomWarp, displacement_fields


def noise(seed=0, step=0):
    generator = keras.random.SeedGenerator(seed)
    generator.state.assign([seed, step])
    return Noise(generator)


@given(st.integers(0, 2**31 - 1), st.integers(0, 10**6), st.sampled_from([(), (3,)]), st.integers(1, 9))
def test_a_row_gets_the_same_noise_on_any_replica(seed, step, members, width):
    whole = noise(seed, step).uniform((*members, 8, width))
    with tf.distribute.ReplicaContext(TwoReplicas(), replica_id_in_sync_group=1):
        second_half = noise(seed, step).uniform((*members, 4, width))
    np.testing.assert_array_equal(second_half, whole[..., 4:, :])


class TwoReplicas(tf.distribute.OneDeviceStrategy):
    num_replicas_in_sync = 2

    def __init__(self):
        super().__init__("CPU:0")


def test_dropout_and_input_noise_act_only_in_training_and_keep_the_mean():
    ones = tf.ones((3, 200, 100))
    dropout, gaussian = HashDropout(0.25), HashGaussianNoise(2.0)
    assert (dropout(ones) == ones).numpy().all() and (gaussian(ones) == ones).numpy().all()
    dropped, noisy = dropout(ones, training=True).numpy(), gaussian(ones, training=True).numpy()
    assert (np.mean(dropped == 0), dropped.mean()) == pytest.approx((0.25, 1), abs=0.01)
    assert (noisy.mean(), noisy.std()) == pytest.approx((1, 2), abs=0.03)
    assert (dropped[0] != dropped[1]).any() and (dropped != dropout(ones, training=True)).numpy().any()


def test_draws_have_the_right_distribution_and_are_unrelated():
    source = noise()
    first, second = source.uniform((500, 200)).numpy(), source.uniform((500, 200)).numpy()
    np.testing.assert_allclose(np.histogram(first, 10, (0, 1))[0], 10_000, rtol=0.04)
    others = [
        second,
        noise(step=1).uniform((500, 200)),
        noise(seed=1).uniform((500, 200)),
        np.roll(first, 1),
        np.roll(first, 1, 0),
    ]
    for other in others:
        assert abs(np.corrcoef(first.ravel(), np.ravel(other))[0, 1]) < 0.015
    normal = source.normal((500, 200)).numpy()
    assert (normal.mean(), normal.std()) == pytest.approx((0, 1), abs=0.01)


@pytest.mark.parametrize("shape", [(9, 9), (7, 12, 3)])
def test_a_warp_equals_scipys_bilinear_sampling(shape):
    pictures = np.random.default_rng(0).integers(0, 256, (4, *shape), np.uint8)
    warped = RandomWarp(shape, 3.0)(pictures.reshape(4, -1), training=True).numpy().reshape(4, shape[0] * shape[1], -1)
    fields = 3.0 * displacement_fields(*shape[:2])
    mixture = noise().normal((4, fields.shape[1])).numpy()
    for picture, weights, result in zip(pictures.reshape(4, *shape[:2], -1), mixture, warped, strict=True):
        points = np.indices(shape[:2]).reshape(2, -1) + weights @ fields
        for channel in range(picture.shape[2]):
            expected = map_coordinates(picture[..., channel].astype(float), points, order=1, mode="nearest")
            np.testing.assert_allclose(result[:, channel], expected, atol=0.01)
