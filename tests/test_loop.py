"""The compiled loop against independent answers: stock Keras `fit`, NumPy and scikit-learn."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LinearRegression, LogisticRegression
from support import blob_pictures, make_trainer, train_to_the_end

import kerasmlp
from kerasmlp.engine.heads import Head
from kerasmlp.engine.loop import epoch_order
from kerasmlp.engine.optimizers import Muon, Schedule
from kerasmlp.engine.step import Batch


@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
def test_weights_equal_stock_fit_on_the_same_batches(optimizer):
    pictures, labels = blob_pictures(150)
    settings = {"hidden": [16, 8], "epochs": 2, "batch_size": 64, "schedule": "constant", "learning_rate": 0.01}
    trainer = make_trainer(pictures, labels, optimizer=optimizer, validation_split=0, **settings)
    stock = keras.models.clone_model(trainer.network)
    stock.set_weights(trainer.step.network_weights())
    stock_optimizer = keras.optimizers.Adam(0.01) if optimizer == "adam" else keras.optimizers.SGD(0.01, momentum=0.9)
    stock.compile(stock_optimizer, keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["accuracy"])
    for epoch in (1, 2):
        row = trainer.run_epoch()
        order = epoch_order(0, epoch, 150)
        fitted = stock.fit(pictures[order].astype("float32"), labels[order], batch_size=64, shuffle=False, verbose=0)
        assert row["loss"] == pytest.approx(fitted.history["loss"][0], rel=1e-5)
    assert row["accuracy"] == pytest.approx(fitted.history["accuracy"][0])
    for ours, theirs in zip(trainer.network.get_weights(), stock.get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-5)


def test_linear_loss_and_gradient_equal_numpy_and_ignore_padding():
    pictures, labels = blob_pictures(30)
    trainer = make_trainer(pictures, labels, model="linear", label_smoothing=0.2, validation_split=0)
    kernel = np.random.default_rng(0).normal(size=(3, 64)).astype("float32")
    trainer.step.weights.variables[0].assign(kernel)
    shares = np.where(np.arange(30) < 20, 1 / 20, 0).astype("float32")
    batch = Batch(*map(tf.constant, (pictures, labels.astype("float32"), shares, 0)))
    (kernel_gradient, bias_gradient), (loss, hits) = trainer.step.gradients(batch, tf.constant(0))

    inputs = ((pictures - pictures.mean()) / pictures.max()).reshape(30, 64)[:20]
    odds = np.exp(inputs @ kernel.T)
    predicted, wanted = odds / odds.sum(axis=1, keepdims=True), np.eye(3)[labels[:20]]
    error = (predicted - (0.8 * wanted + 0.2 / 3)) / 20
    assert float(loss) == pytest.approx(-(wanted * np.log(predicted)).sum(), rel=1e-5)
    assert float(hits) == (predicted.argmax(axis=1) == labels[:20]).sum()
    np.testing.assert_allclose(kernel_gradient, error.T @ inputs, atol=1e-6)
    np.testing.assert_allclose(bias_gradient, error.sum(axis=0), atol=1e-6)


@given(st.floats(-30, 30), st.booleans(), st.floats(0, 0.9))
def test_binary_smoothing_equals_cross_entropy_with_a_softened_label(logit, label, smoothing):
    head, outputs, targets = Head("binary", smoothing), tf.constant([[logit]]), tf.constant([float(label)])
    soft = label * (1 - smoothing) + smoothing / 2
    expected = soft * np.logaddexp(0, -logit) + (1 - soft) * np.logaddexp(0, logit)
    total = head.loss(outputs, targets) + head.smoothing_term(outputs, targets)
    assert float(total[0]) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("shape", [(40, 12), (12, 40), (9, 9)])
def test_muon_orthogonalises_as_keras_does(shape):
    update = tf.constant(np.random.default_rng(0).normal(size=shape), tf.float32)
    expected = keras.optimizers.Muon().zeropower_via_newtonschulz5(update, 3)
    np.testing.assert_allclose(Muon().zeropower_via_newtonschulz5(update, 3), expected, atol=1e-4)


@given(st.sampled_from(["linear", "cosine"]), st.integers(1, 5000))
def test_a_schedule_reaches_its_peak_and_wastes_no_step(shape, steps):
    rates = Schedule(shape, 0.5, steps)(tf.range(steps)).numpy()
    assert rates.max() == pytest.approx(0.5)
    assert (np.diff(rates[rates.argmax() :]) <= 1e-7).all()
    assert (rates[:-1] > 0).all() and rates[-1] <= 1 / steps


def test_slabs_give_the_same_weights_as_resident_data():
    pictures, labels = blob_pictures(40_000)
    settings = {"hidden": [8], "epochs": 2, "batch_size": 700, "dropout": 0.2}
    resident, slabbed = (make_trainer(pictures, labels, slab_mb=size, **settings) for size in (100, 1))
    assert resident.loop.resident and not slabbed.loop.resident
    np.testing.assert_equal(train_to_the_end(slabbed), train_to_the_end(resident))


def test_averaging_keeps_the_mean_of_the_early_steps():
    pictures, labels = blob_pictures(60)
    trainer = make_trainer(pictures, labels, model="linear", batch_size=60, epochs=10, averaging=0.5)
    kernels = []
    for _ in range(4):
        trainer.run_epoch()
        kernels.append(trainer.step.weights.variables[0].numpy().T)
    np.testing.assert_allclose(trainer.network.get_weights()[0], np.mean(kernels, axis=0), atol=1e-8)


def test_bfloat16_learns_and_leaves_a_float32_model():
    trainer = make_trainer(*blob_pictures(600), hidden=[32], epochs=4, precision="bfloat16")
    assert {weights.dtype.name for weights in train_to_the_end(trainer)} == {"float32"}
    assert trainer.progress.history[-1]["val_accuracy"] > 0.8


def test_adversarial_noise_raises_the_loss_within_its_norm():
    pictures, labels = blob_pictures(60)
    trainer = make_trainer(pictures, labels, model="linear", adversarial=0.5, epochs=1)
    trainer.run_epoch()
    batch = Batch(*map(tf.constant, (pictures, labels.astype("float32"), np.ones(60, "float32"), 0)))
    clean = trainer.network.get_layer("encoder")(pictures.reshape(60, 64).astype("float32"))
    moved = trainer.step.perturbed_inputs(batch, trainer.step.noise(batch, tf.constant(0)))
    before, after = (trainer.head.loss(trainer.step.weights.forward(x, None), batch.targets) for x in (clean, moved))
    assert (after.numpy() >= before.numpy()).all()
    assert 0.4 < np.linalg.norm(moved - clean, axis=1).max() <= 0.5001


def correlated_features(rows):
    random = np.random.default_rng(0)
    features = random.normal(size=(rows, 5)) + 5 * random.normal(size=(rows, 1))
    signal = features @ [1, -1, 0.5, 0, -0.4] + random.logistic(size=rows)
    return features * [1, 100, 0.01, 1, 1] + 7, signal


@pytest.mark.parametrize("rows", [200, 20_000])
def test_linear_regression_reaches_least_squares(rows, tmp_path):
    features, signal = correlated_features(rows)
    targets = 1000 * signal + 5e4
    run = kerasmlp.train(features, targets, model="linear", validation_split=0, test_split=0, model_dir=tmp_path)
    expected = LinearRegression().fit(features, targets).predict(features)
    np.testing.assert_allclose(run.predict(features), expected, atol=0.005 * targets.std())


@pytest.mark.parametrize("edges", [[0], [-1, 1]])
def test_linear_classifier_reaches_logistic_regression(edges, tmp_path):
    features, signal = correlated_features(500)
    labels = np.digitize(signal, edges)
    run = kerasmlp.train(features, labels, model="linear", validation_split=0, test_split=0, model_dir=tmp_path)
    standard = (features - features.mean(axis=0)) / features.std(axis=0)
    expected = LogisticRegression(C=np.inf, tol=1e-10, max_iter=10_000).fit(standard, labels).predict_proba(standard)
    np.testing.assert_allclose(run.predict_proba(features), expected, atol=0.002)
