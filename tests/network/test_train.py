"""A network's training against independent answers: stock Keras, NumPy and scikit-learn."""

from dataclasses import replace

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LinearRegression, LogisticRegression, QuantileRegressor
from support import blob_pictures, fitted, initial_member, prepared

import kerasmlp
from kerasmlp.layers.noise import Noise
from kerasmlp.layers.wrappers import AdversarialTraining
from kerasmlp.network import losses, train
from kerasmlp.network.context import TrainingContext
from kerasmlp.network.losses import SmoothedCrossentropy
from kerasmlp.runs.checkpoints import CheckpointStore, NetworkState
from kerasmlp.settings import config
from kerasmlp.training.batches import permutation
from kerasmlp.training.strategies import connect


def scaled(pictures):
    return ((pictures - pictures.mean()) / pictures.max()).reshape(len(pictures), -1).astype("float32")


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)


def stock_optimizer(name, decay):
    if name == "muon":
        muon = {"momentum": 0.7, "ns_steps": 3, "rms_rate": None, "exclude_layers": ["output"]}
        adam = {"adam_lr_ratio": 0.1, "adam_beta_2": 0.95, "adam_weight_decay": decay and decay / 10}
        optimizer = keras.optimizers.Muon(0.01, weight_decay=decay, **muon, **adam)
    elif name == "sgd":
        optimizer = keras.optimizers.SGD(0.01, momentum=0.9, weight_decay=decay)
    else:
        optimizer = keras.optimizers.Adam(0.01, weight_decay=decay)
    optimizer.exclude_from_weight_decay(var_names=["bias"])
    return optimizer


@pytest.mark.parametrize(("optimizer", "decay"), [("adam", None), ("sgd", 2.0), ("muon", 2.0)])
def test_weights_equal_stock_fit_on_the_same_batches(optimizer, decay):
    pictures, labels = blob_pictures(192)
    settings = {"hidden": [16, 8], "epochs": 2, "batch_size": 64, "schedule": "constant", "learning_rate": 0.01}
    run = prepared(pictures, labels, optimizer=optimizer, weight_decay=decay, validation_split=0, **settings)
    results = fitted(run)
    stock = kerasmlp.build_mlp(64, 3, [16, 8])
    stock.set_weights(list(initial_member(run).weights.values()))
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    stock.compile(stock_optimizer(optimizer, decay), loss, metrics=["accuracy"])
    for epoch, row in enumerate(results.metrics["history"]):
        order = permutation(192, 0, epoch)
        history = stock.fit(scaled(pictures)[order], labels[order], batch_size=64, shuffle=False, verbose=0).history
        assert (row["loss"], row["accuracy"]) == pytest.approx((history["loss"][0], history["accuracy"][0]), rel=1e-5)
    for ours, theirs in zip(results.predictor.members[0].weights.values(), stock.get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=3e-5)


def test_keras_trains_the_builders_sequential_under_a_strategy():
    seen = []

    class Watcher(keras.callbacks.Callback):
        def on_train_begin(self, logs=None):
            seen.append(self.model)

    fitted(prepared(*blob_pictures(60), model="linear", epochs=1), user_callbacks=[Watcher()])
    (model,) = seen
    assert type(model) is keras.Sequential and type(model.optimizer) is keras.optimizers.Adam
    assert isinstance(model.distribute_strategy, tf.distribute.OneDeviceStrategy)
    assert model.loss.get_config()["from_logits"] and int(model.optimizer.iterations) > 0


@pytest.mark.parametrize("optimizer", ["muon", "sgd"])
def test_a_member_learns_in_a_stack_what_it_would_alone(optimizer):
    features = np.random.default_rng(0).normal(size=(400, 3))
    settings = {"hidden": [8, 8], "epochs": 3, "patience": 0, "optimizer": optimizer}
    run = prepared(features, features[:, 0] * features[:, 1], **settings)
    preset = run.data.recipe.presets[1]
    folds = run.data.folds(preset)
    stacked, alone = (
        train.train_network(preset.preset, preset, chosen, run.data, TrainingContext(connect(run.config))).members
        for chosen in (folds, folds[2:3])
    )
    for name, values in alone[0].weights.items():
        np.testing.assert_allclose(stacked[2].weights[name], values, atol=2e-4, err_msg=name)
        assert np.abs(stacked[1].weights[name] - values).max() > 1e-3


@given(st.lists(st.floats(-30, 30), min_size=3, max_size=3), st.integers(0, 2), st.floats(0, 0.9))
def test_smoothing_equals_kerass_for_one_hot_labels(logits, label, smoothing):
    stock = keras.losses.CategoricalCrossentropy(from_logits=True, label_smoothing=smoothing)
    ours = losses.SmoothedCrossentropy(smoothing)(np.array([label]), np.array([logits]))
    assert float(ours) == pytest.approx(float(stock(np.eye(3)[[label]], np.array([logits]))), abs=1e-4)


def test_adversarial_noise_follows_the_unsmoothed_loss_uphill():
    pictures, labels = blob_pictures(20)
    inputs, wanted = scaled(pictures), np.eye(3)[labels]
    network = kerasmlp.build_linear(64, 3, seed=0)
    kernel = network.get_weights()[0]
    model = AdversarialTraining(network, keras.losses.SparseCategoricalCrossentropy(True), radius=0.5, trend=None)
    model.compile(keras.optimizers.SGD(1.0), SmoothedCrossentropy(0.3))
    model.train_step((tf.constant(inputs), tf.constant(labels), tf.ones(20)))
    uphill = (softmax(inputs @ kernel) - wanted) @ kernel.T
    lengths = 0.5 * Noise(keras.random.SeedGenerator(0)).uniform((20, 1)).numpy()
    moved = inputs + lengths * uphill / np.linalg.norm(uphill, axis=1)[:, None]
    gradient = moved.T @ (softmax(moved @ kernel) - (0.7 * wanted + 0.1)) / 20
    np.testing.assert_allclose(kernel - network.get_weights()[0], gradient, atol=1e-5)


def test_shards_give_the_same_weights_as_rows_that_all_fit():
    run = prepared(*blob_pictures(40_000), hidden=[8], epochs=2, batch_size=700, dropout=0.2)
    assert not run.data.store.fits_in(10**6)
    whole, sharded = (fitted(run, connect(config.Config(slab_mb=size))).predictor for size in (100, 1))
    np.testing.assert_equal(sharded.members[0].weights, whole.members[0].weights)


def test_averaging_keeps_a_moving_average_over_that_share_of_the_steps():
    run = prepared(*blob_pictures(60), model="linear", batch_size=60, epochs=10, averaging=0.5, validation_split=0)
    kernels = []

    class Watcher(keras.callbacks.Callback):
        def on_epoch_end(self, epoch, logs=None):
            kernels.append(self.model.get_layer("output").kernel.numpy().T)

    (member,) = fitted(run, user_callbacks=[Watcher()]).predictor.members
    average = kernels[0]
    for kernel in kernels[1:]:
        average = 0.8 * average + 0.2 * kernel
    np.testing.assert_allclose(member.weights["output/kernel"], average, atol=1e-7)


def test_bfloat16_learns_and_leaves_a_float32_model():
    results = fitted(prepared(*blob_pictures(600), hidden=[32], epochs=4, precision="bfloat16"))
    assert {weights.dtype.name for weights in results.predictor.members[0].weights.values()} == {"float32"}
    assert results.metrics["validation"]["accuracy"] > 0.8


def test_another_fit_of_the_same_shapes_builds_nothing_and_is_not_changed_by_the_first(monkeypatch):
    def weights(seed):
        features = np.random.default_rng(seed).normal(seed, size=(200, 3))
        run = prepared(features, features[:, 0] > seed, effort="low", hidden=[7], epochs=2, seed=seed)
        return fitted(run).predictor.members[0].weights

    first = weights(0)
    monkeypatch.setattr(train, "build_model", None)
    assert (weights(5)["output/kernel"] != first["output/kernel"]).any()
    np.testing.assert_equal(weights(0), first)


def test_a_checkpoint_that_does_not_fit_is_refused_by_name():
    run = prepared(*blob_pictures(60), hidden=[5], epochs=1)
    state = NetworkState(variables={"weights/hidden_1/bias": np.zeros((1, 4))})
    with pytest.raises(kerasmlp.UserError, match=r"hidden_1/bias of mlp is \(1, 4\) there and \(1, 5\) here"):
        fitted(run, checkpoints=CheckpointStore({"mlp": state}))


def test_every_regression_loss_is_known_to_training():
    assert tuple(losses.REGRESSION_LOSSES) == config.REGRESSION_LOSSES


def test_the_absolute_error_reaches_median_regression():
    random = np.random.default_rng(0)
    features = random.normal(size=(500, 2))
    targets = features @ [2, -1] + random.exponential(size=500) ** 2
    run = prepared(features, targets, model="linear", loss="absolute_error", validation_split=0)
    expected = QuantileRegressor(alpha=0).fit(features, targets).predict(features)
    np.testing.assert_allclose(fitted(run).predictor.outcomes(run.data.rows).predicted, expected, atol=0.05)


@pytest.mark.parametrize("task", ["regression", "binary"])
def test_a_weight_of_two_equals_a_repeated_row(task):
    random = np.random.default_rng(0)
    features = random.normal(size=(40, 3))
    targets = features[:, 0] + random.normal(size=40)
    targets, counts = targets if task == "regression" else targets > 0, 1 + (np.arange(40) % 3 == 0)
    settings = {"model": "linear", "weight_decay": 0, "validation_split": 0, "epochs": 300, "task": task}
    repeated = prepared(features.repeat(counts, axis=0), targets.repeat(counts), **settings)
    weighted = prepared(features, targets, sample_weight=counts.astype(float), **settings)
    unweighted = replace(weighted.data.rows, weights=None)
    ours, theirs = (fitted(run).predictor for run in (weighted, repeated))
    np.testing.assert_allclose(ours.outcomes(unweighted).losses, theirs.outcomes(unweighted).losses, atol=2e-3)
    assert ours.score(ours.outcomes(weighted.data.rows))["loss"] == pytest.approx(
        theirs.outcomes(repeated.data.rows).loss, 1e-4
    )


def correlated_features(rows):
    random = np.random.default_rng(0)
    features = random.normal(size=(rows, 5)) + 5 * random.normal(size=(rows, 1))
    signal = features @ [1, -1, 0.5, 0, -0.4] + random.logistic(size=rows)
    return features * [1, 100, 0.01, 1, 1] + 7, signal


@pytest.mark.parametrize("rows", [200, 20_000])
def test_linear_regression_reaches_least_squares(rows):
    features, signal = correlated_features(rows)
    targets = 1000 * signal + 5e4
    run = prepared(features, targets, model="linear", weight_decay=0, validation_split=0)
    expected = LinearRegression().fit(features, targets).predict(features)
    np.testing.assert_allclose(
        fitted(run).predictor.outcomes(run.data.rows).predicted, expected, atol=0.005 * targets.std()
    )


@pytest.mark.parametrize("edges", [[0], [-1, 1]])
def test_linear_classifier_reaches_logistic_regression(edges):
    features, signal = correlated_features(500)
    labels = np.digitize(signal, edges)
    run = prepared(features, labels, model="linear", weight_decay=0, validation_split=0)
    standard = (features - features.mean(axis=0)) / features.std(axis=0)
    expected = LogisticRegression(C=np.inf, tol=1e-10, max_iter=10_000).fit(standard, labels).predict_proba(standard)
    shares = np.exp(-fitted(run).predictor.outcomes(run.data.rows).losses)
    np.testing.assert_allclose(shares, expected[np.arange(500), labels], atol=0.002)
