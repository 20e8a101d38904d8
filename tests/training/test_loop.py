"""The compiled loop against independent answers: stock Keras, NumPy and scikit-learn."""

from dataclasses import replace

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LinearRegression, LogisticRegression
from support import blob_pictures, fitted, make_plan

import kerasmlp
from kerasmlp.engine import optimizers
from kerasmlp.engine.cluster import connect
from kerasmlp.engine.feed import Feed
from kerasmlp.engine.learner import Learner, epoch_order
from kerasmlp.engine.noise import Noise
from kerasmlp.engine.step import Batch
from kerasmlp.predictor.heads import Binary
from kerasmlp.runs.checkpoints import Progress
from kerasmlp.settings.config import Config
from kerasmlp.settings.hyperparameters import Hyperparameters


def make_learner(features, labels, progress=None, **settings):
    plan, cluster = make_plan(features, labels, **settings), connect(Config())
    job = plan.job(plan.recipe.networks[0], 0)
    return Learner(job, Feed(plan, cluster.slab_bytes), cluster, progress or Progress())


def run_epoch(learner):
    learner.run_epoch(lambda: 0)
    return learner.progress.history[-1]


def in_keras_order(weights):
    layers = sorted({name.split("/")[0] for name in weights})
    return [weights[f"{layer}/{part}"] for layer in layers for part in ("kernel", "bias")]


def scaled(pictures):
    return ((pictures - pictures.mean()) / pictures.max()).reshape(len(pictures), -1).astype("float32")


def stock_optimizer(name, decay):
    if name == "muon":
        muon = {"momentum": 0.7, "ns_steps": 3, "rms_rate": None, "exclude_layers": ["output"]}
        adam = {"adam_lr_ratio": 0.1, "adam_beta_2": 0.95, "adam_weight_decay": decay and decay / 10}
        optimizer = keras.optimizers.Muon(0.01, weight_decay=decay, **muon, **adam)
    else:
        optimizer = keras.optimizers.get({"class_name": name, "config": {"learning_rate": 0.01, "weight_decay": decay}})
        optimizer.momentum = 0.9
    optimizer.exclude_from_weight_decay(var_names=["bias"])
    return optimizer


@pytest.mark.parametrize(("optimizer", "decay"), [("adam", None), ("adam", 2.0), ("sgd", 2.0), ("muon", 2.0)])
def test_weights_equal_stock_fit_on_the_same_batches(optimizer, decay):
    pictures, labels = blob_pictures(150)
    settings = {"hidden": [16, 8], "epochs": 2, "batch_size": 64, "schedule": "constant", "learning_rate": 0.01}
    learner = make_learner(pictures, labels, optimizer=optimizer, weight_decay=decay, validation_split=0, **settings)
    stock = kerasmlp.build_mlp(64, 3, [16, 8])
    stock.set_weights(in_keras_order(learner.weights()))
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    stock.compile(stock_optimizer(optimizer, decay), loss, metrics=["accuracy"])
    for epoch in (1, 2):
        row, order = run_epoch(learner), epoch_order(0, epoch, 150)
        history = stock.fit(scaled(pictures)[order], labels[order], batch_size=64, shuffle=False, verbose=0).history
        assert row["loss"] == pytest.approx(history["loss"][0], rel=1e-5)
    assert row["accuracy"] == pytest.approx(history["accuracy"][0])
    for ours, theirs in zip(in_keras_order(learner.weights()), stock.get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=3e-5)


def linear_gradients(**settings):
    """Those of a linear model with random weights, on 20 rows and 10 of padding."""
    pictures, labels = blob_pictures(30)
    learner = make_learner(pictures, labels, model="linear", validation_split=0, **settings)
    kernel = np.random.default_rng(0).normal(size=(3, 64)).astype("float32")
    data = learner.loop.place(learner.plan.training_data(np.arange(30)))
    batch = Batch.take(data, tf.constant([*range(20), *[-1] * 10]), 0, 30)
    state = learner.packing.pack(learner.snapshot().state | {"weights/output/kernel": kernel})
    gradients, sums = learner.step.gradients(learner.loop.place(state), learner.constants, batch)
    gradients = learner.packing.unpack(gradients)
    return gradients, sums.numpy(), kernel, scaled(pictures)[:20], np.eye(3)[labels[:20]]


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)


def first_noise():
    return Noise.for_step(tf.constant(0), tf.constant(0), tf.constant(0), 30)


def test_linear_loss_and_gradient_equal_numpy_and_ignore_padding():
    gradients, sums, kernel, inputs, wanted = linear_gradients(label_smoothing=0.2)
    predicted = softmax(inputs @ kernel.T)
    error = (predicted - (0.8 * wanted + 0.2 / 3)) / 20
    hits = (predicted.argmax(axis=1) == wanted.argmax(axis=1)).sum()
    assert sums == pytest.approx([-(wanted * np.log(predicted)).sum(), hits, 20], rel=1e-5)
    np.testing.assert_allclose(gradients["output/kernel"], error.T @ inputs, atol=1e-6)
    np.testing.assert_allclose(gradients["output/bias"], error.sum(axis=0), atol=1e-6)


def test_input_noise_moves_the_inputs_by_its_standard_deviation():
    gradients, _, kernel, inputs, wanted = linear_gradients(input_noise=0.3)
    inputs = inputs + 0.3 * first_noise().normal(64).numpy()[:20]
    np.testing.assert_allclose(
        gradients["output/kernel"], (softmax(inputs @ kernel.T) - wanted).T @ inputs / 20, atol=1e-5
    )


def test_adversarial_noise_follows_the_loss_uphill():
    gradients, _, kernel, inputs, wanted = linear_gradients(adversarial=0.5)
    uphill = (softmax(inputs @ kernel.T) - wanted) @ kernel
    inputs = inputs + 0.5 * first_noise().uniform(1).numpy()[:20] * uphill / np.linalg.norm(uphill, axis=1)[:, None]
    np.testing.assert_allclose(
        gradients["output/kernel"], (softmax(inputs @ kernel.T) - wanted).T @ inputs / 20, atol=1e-5
    )


@given(st.floats(-30, 30), st.booleans(), st.floats(0, 0.9))
def test_binary_smoothing_equals_cross_entropy_with_a_softened_label(logit, label, smoothing):
    soft = label * (1 - smoothing) + smoothing / 2
    expected = soft * np.logaddexp(0, -logit) + (1 - soft) * np.logaddexp(0, logit)
    losses, added, _ = Binary.loss(keras, tf.constant([[logit]]), tf.constant([float(label)]), smoothing)
    assert float((losses + added)[0]) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("shape", [(40, 12), (12, 40), (9, 9)])
def test_muon_orthogonalises_as_keras_does(shape):
    update = tf.constant(np.random.default_rng(0).normal(size=shape), tf.float32)
    expected = keras.optimizers.Muon().zeropower_via_newtonschulz5(update, 3)
    np.testing.assert_allclose(optimizers.orthogonalised(update, "float32"), expected, atol=1e-4)


@given(st.sampled_from(["linear", "cosine"]), st.integers(1, 5000))
def test_a_schedule_reaches_its_peak_and_wastes_no_step(shape, steps):
    rates = optimizers.schedule(Hyperparameters("", "adam", 1, shape, 1, 1), np.arange(steps), steps)[:, 0]
    assert rates.max() == pytest.approx(1)
    assert (np.diff(rates[rates.argmax() :]) <= 1e-7).all()
    assert (rates[:-1] > 0).all() and rates[-1] <= 2 / steps


def test_slabs_give_the_same_weights_as_resident_data():
    plan = make_plan(*blob_pictures(40_000), hidden=[8], epochs=2, batch_size=700, dropout=0.2)
    assert not Feed(plan, 10**6).is_resident
    resident, slabbed = (fitted(plan, cluster=connect(Config(slab_mb=size))).model for size in (100, 1))
    np.testing.assert_equal(slabbed.members[0].weights, resident.members[0].weights)


def test_averaging_keeps_the_mean_of_the_early_steps():
    learner = make_learner(*blob_pictures(60), model="linear", batch_size=60, epochs=10, averaging=0.5)
    kernels = []
    for _ in range(4):
        run_epoch(learner)
        kernels.append(learner.snapshot().state["weights/output/kernel"].T)
    np.testing.assert_allclose(learner.weights()["output/kernel"], np.mean(kernels, axis=0), atol=1e-8)


def test_bfloat16_learns_and_leaves_a_float32_model():
    results = fitted(make_plan(*blob_pictures(600), hidden=[32], epochs=4, precision="bfloat16"))
    assert {weights.dtype.name for weights in results.model.members[0].weights.values()} == {"float32"}
    assert results.metrics["validation"]["accuracy"] > 0.8


def test_another_seed_other_statistics_and_another_rate_compile_nothing():
    pictures, labels = blob_pictures(200)
    first = make_learner(pictures, labels, hidden=[7], epochs=1)
    run_epoch(first)
    compiled = len(first.loop.compiled)
    second = make_learner(pictures // 2, labels, hidden=[7], epochs=3, seed=5, learning_rate=0.003)
    run_epoch(second)
    assert second.loop is first.loop and len(first.loop.compiled) == compiled


def test_a_checkpoint_that_does_not_fit_is_refused_by_name():
    pictures, labels = blob_pictures(60)
    progress = make_learner(pictures, labels, hidden=[4]).snapshot()
    with pytest.raises(kerasmlp.UserError, match=r"hidden_1/bias of mlp_1 is \(4,\) there and \(5,\) here"):
        make_learner(pictures, labels, progress, hidden=[5])
    del progress.state["momentum/output/bias"]
    with pytest.raises(kerasmlp.UserError, match="momentum/output/bias of mlp_1 is absent"):
        make_learner(pictures, labels, progress, hidden=[4])


@pytest.mark.parametrize("task", ["regression", "binary"])
def test_a_weight_of_two_equals_a_repeated_row(task):
    random = np.random.default_rng(0)
    features = random.normal(size=(40, 3))
    targets = features[:, 0] + random.normal(size=40)
    targets, counts = targets if task == "regression" else targets > 0, 1 + (np.arange(40) % 3 == 0)
    settings = {"model": "linear", "validation_split": 0, "epochs": 300, "task": task}
    repeated = make_plan(features.repeat(counts, axis=0), targets.repeat(counts), **settings)
    weighted = make_plan(features, targets, row_weights=counts.astype(float), **settings)
    unweighted = replace(weighted.rows, weights=None)
    ours, theirs = (fitted(plan).model for plan in (weighted, repeated))
    np.testing.assert_allclose(ours.outcomes(unweighted).losses, theirs.outcomes(unweighted).losses, atol=2e-3)
    assert ours.score(ours.outcomes(weighted.rows))["loss"] == pytest.approx(theirs.outcomes(repeated.rows).loss, 1e-4)


def correlated_features(rows):
    random = np.random.default_rng(0)
    features = random.normal(size=(rows, 5)) + 5 * random.normal(size=(rows, 1))
    signal = features @ [1, -1, 0.5, 0, -0.4] + random.logistic(size=rows)
    return features * [1, 100, 0.01, 1, 1] + 7, signal


@pytest.mark.parametrize("rows", [200, 20_000])
def test_linear_regression_reaches_least_squares(rows):
    features, signal = correlated_features(rows)
    targets = 1000 * signal + 5e4
    plan = make_plan(features, targets, model="linear", validation_split=0)
    expected = LinearRegression().fit(features, targets).predict(features)
    np.testing.assert_allclose(fitted(plan).model.outcomes(plan.rows).predicted, expected, atol=0.005 * targets.std())


@pytest.mark.parametrize("edges", [[0], [-1, 1]])
def test_linear_classifier_reaches_logistic_regression(edges):
    features, signal = correlated_features(500)
    labels = np.digitize(signal, edges)
    plan = make_plan(features, labels, model="linear", validation_split=0)
    standard = (features - features.mean(axis=0)) / features.std(axis=0)
    expected = LogisticRegression(C=np.inf, tol=1e-10, max_iter=10_000).fit(standard, labels).predict_proba(standard)
    shares = np.exp(-fitted(plan).model.outcomes(plan.rows).losses)
    np.testing.assert_allclose(shares, expected[np.arange(500), labels], atol=0.002)
