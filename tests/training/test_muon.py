import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from kerasmlp.training.muon import Muon
from kerasmlp.training.schedules import WarmUpAndDecay


@pytest.mark.parametrize("shape", [(40, 12), (12, 40), (9, 9), (3, 20, 7)])
def test_muon_orthogonalises_each_matrix_as_keras_does(shape):
    update = tf.constant(np.random.default_rng(0).normal(size=shape), tf.float32)
    matrices = tf.reshape(update, (-1, *shape[-2:]))
    expected = [keras.optimizers.Muon().zeropower_via_newtonschulz5(matrix, 3) for matrix in matrices]
    ours = Muon(0.1, []).zeropower_via_newtonschulz5(update, 3)
    np.testing.assert_allclose(ours, np.reshape(expected, shape), atol=1e-4)


def test_muon_survives_saving():
    optimizer = Muon(WarmUpAndDecay(0.1, 50, "cosine"), ["a/kernel"], {"a/bias": 0.5}, {"a/kernel": 0.1})
    assert keras.optimizers.deserialize(keras.optimizers.serialize(optimizer)).get_config() == optimizer.get_config()


@given(st.sampled_from(["linear", "cosine"]), st.integers(1, 5000))
def test_a_schedule_reaches_its_peak_and_wastes_no_step(shape, steps):
    schedule = WarmUpAndDecay(1.0, steps, shape)
    rates = schedule(tf.range(steps)).numpy()
    assert rates.max() == pytest.approx(1)
    assert (np.diff(rates[rates.argmax() :]) <= 1e-7).all()
    assert (rates[: steps - 1 - steps // 1000] > 0).all() and rates[-1] <= 2 / steps
    assert schedule.at(steps // 2) == pytest.approx(rates[steps // 2], abs=1e-6)
