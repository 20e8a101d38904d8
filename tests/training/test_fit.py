"""`kerasmlp.fit` against `Model.fit`, from the same start and on the same rows."""

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import layers

import kerasmlp

ROWS = 203
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(ROWS, 6)).astype(np.float32)
Y = X[:, :3].argmax(axis=1)
WEIGHTS = RANDOM.uniform(0.2, 3, ROWS).astype(np.float32)
ON_LOGITS = keras.losses.SparseCategoricalCrossentropy(from_logits=True)


def classifier(*middle, optimizer=None, model_class=keras.Sequential, jit_compile=True, **options):
    hidden = layers.Dense(8, "tanh", kernel_regularizer=keras.regularizers.L2(0.01))
    model = model_class([keras.Input((6,)), hidden, *middle, layers.Dense(3)])
    optimizer = optimizer or keras.optimizers.SGD(0.1, momentum=0.5)
    model.compile(optimizer, ON_LOGITS, jit_compile=jit_compile, **{"metrics": ["accuracy"]} | options)
    return model


@pytest.fixture
def compare(capsys):
    def compare(make_model, *data, callbacks=list, falls_back_since=None, **arguments):
        arguments = {"epochs": 3, "shuffle": False, "verbose": 0} | arguments
        models = []
        for _ in range(2):
            keras.utils.set_random_seed(0)
            models.append(make_model())
        ours, theirs = models
        # Keras compiles for every shape of batch, which would take most of these tests' time.
        theirs.jit_compile = False
        start = ours.get_weights()
        history = kerasmlp.fit(ours, *data, callbacks=callbacks(), **arguments)
        said = capsys.readouterr().err
        expected = theirs.fit(*data, callbacks=callbacks(), **arguments)

        if falls_back_since:
            assert said.count("Model.fit") == 1 and falls_back_since in said
        else:
            assert "Model.fit" not in said
        assert history is ours.history and history.epoch == expected.epoch and history.params == expected.params
        assert history.history.keys() == expected.history.keys()
        for name, values in expected.history.items():
            np.testing.assert_allclose(history.history[name], values, rtol=1e-4, atol=1e-5, err_msg=name)
        for found, wanted in zip(ours.get_weights(), theirs.get_weights(), strict=True):
            np.testing.assert_allclose(found, wanted, atol=2e-5)
        assert np.abs(ours.get_weights()[0] - start[0]).max() > 1e-3
        return history

    return compare


def test_batch_statistics_a_regulariser_and_a_short_last_batch(compare):
    compare(lambda: classifier(layers.BatchNormalization()), X, Y, batch_size=32, validation_split=0.2)


@settings(max_examples=5)
@given(rows=st.integers(1, 40), batch_size=st.integers(1, 50))
def test_every_row_is_seen_once_in_a_shuffled_epoch(rows, batch_size):
    model = keras.Sequential([keras.Input((1,)), layers.Dense(1, kernel_initializer="zeros")])
    model.compile(keras.optimizers.SGD(0.0), "mae")
    targets = 1.2 ** np.arange(rows)
    history = kerasmlp.fit(model, np.ones((rows, 1)), targets, batch_size=batch_size, epochs=2, verbose=0)
    assert history.history["loss"] == pytest.approx([targets.mean()] * 2, rel=1e-5)


@pytest.mark.parametrize("weights", [{"class_weight": {0: 3.0, 1: 0.5, 2: 1.0}}, {"sample_weight": WEIGHTS}])
def test_class_and_sample_weights(compare, weights):
    validation = (X[:50], Y[:50], WEIGHTS[:50])
    compare(lambda: classifier(weighted_metrics=["accuracy"]), X, Y, validation_data=validation, **weights)


def test_adam_with_clipping_and_a_moving_average_on_frames(compare):
    def make():
        return classifier(optimizer=keras.optimizers.Adam(0.01, clipnorm=0.1, use_ema=True, ema_momentum=0.8))

    compare(make, pd.DataFrame(X.astype(float)), pd.Series(Y), initial_epoch=1, validation_split=0.1, validation_freq=2)


@pytest.mark.parametrize("as_dicts", [False, True])
def test_several_inputs_and_outputs(compare, as_dicts):
    def arranged(**parts):
        return parts if as_dicts else list(parts.values())

    def make():
        numbers, code = keras.Input((6,), name="numbers"), keras.Input((), dtype="int32", name="code")
        hidden = layers.Dense(8, "tanh")(layers.concatenate([numbers, layers.Embedding(5, 2)(code)]))
        outputs = arranged(label=layers.Dense(3, name="label")(hidden), amount=layers.Dense(1, name="amount")(hidden))
        model = keras.Model(arranged(numbers=numbers, code=code), outputs)
        losses, shares = arranged(label=ON_LOGITS, amount="mse"), arranged(label=1.0, amount=0.3)
        model.compile("sgd", losses, shares, jit_compile=True)
        return model

    compare(make, arranged(numbers=X, code=np.arange(ROWS) % 5), arranged(label=Y, amount=X[:, :1]), batch_size=29)


class WithItsOwnStep(keras.Sequential):
    @tf.function
    def train_step(self, data):
        x, y = data
        with tf.GradientTape() as tape:
            loss = ON_LOGITS(y, self(2 * x, training=True))
        self.optimizer.apply(tape.gradient(loss, self.trainable_weights), self.trainable_weights)
        return {"last_loss": loss}


def test_a_custom_train_step_with_logs_of_its_own(compare):
    history = compare(lambda: classifier(model_class=WithItsOwnStep, metrics=None), X, Y, batch_size=29)
    assert list(history.history) == ["last_loss"]


def test_dropout_drops_its_share_anew_in_each_step_and_the_layer_stays_kerass():
    model = keras.Sequential([keras.Input((500,)), layers.Dropout(0.3, seed=0), layers.Dense(1, use_bias=False)])
    model.set_weights([np.zeros((500, 1))])
    # The gradient of this loss is the dropped input, so each weight counts the steps in which its input was kept.
    model.compile(keras.optimizers.SGD(0.7), lambda _, outputs: -outputs, jit_compile=True)
    kerasmlp.fit(model, np.ones((100, 500)), np.zeros(100), batch_size=1, verbose=0)
    counts = model.get_weights()[0]
    assert counts.mean() == pytest.approx(70, abs=1) and counts.std() == pytest.approx(np.sqrt(21), rel=0.15)
    assert model.layers[0].call.__func__ is layers.Dropout.call


def test_convolutions(compare):
    def make():
        return classifier(layers.Reshape((4, 2, 1)), layers.Conv2D(2, 2), layers.Flatten(), jit_compile="auto")

    compare(make, X, Y)


def test_an_operation_that_xla_lacks(compare):
    class ThroughText(keras.Layer):
        def call(self, inputs):
            return inputs * tf.strings.to_number(tf.as_string(tf.stop_gradient(tf.sign(inputs))))

    compare(lambda: classifier(ThroughText()), X, Y)


def test_kerass_own_callbacks(compare, tmp_path):
    folders = iter([tmp_path / "ours", tmp_path / "theirs"])

    def callbacks():
        folder = next(folders)
        return [
            keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate * 0.9),
            keras.callbacks.ReduceLROnPlateau(patience=1, min_delta=1),
            keras.callbacks.EarlyStopping(patience=2, min_delta=0.1, restore_best_weights=True),
            keras.callbacks.ModelCheckpoint(folder / "{epoch}.weights.h5", save_weights_only=True),
            keras.callbacks.TensorBoard(folder, histogram_freq=1),
            keras.callbacks.TerminateOnNaN(),
        ]

    history = compare(classifier, X, Y, epochs=30, validation_split=0.2, callbacks=callbacks)
    assert 3 <= len(history.epoch) < 30

    def written(folder):
        records = tf.data.TFRecordDataset(list(map(str, folder.glob("*/*tfevents*")))).as_numpy_iterator()
        events = map(tf.compat.v1.Event.FromString, records)
        points = {(value.tag, event.step) for event in events for value in event.summary.value}
        return {point for point in points if point[0].startswith("epoch_")}, {path.name for path in folder.iterdir()}

    assert written(tmp_path / "ours") == written(tmp_path / "theirs")
    assert ("epoch_loss", 2) in written(tmp_path / "ours")[0]


class Rows(keras.utils.PyDataset):
    def __len__(self):
        return 7

    def __getitem__(self, index):
        return X[32 * index : 32 * index + 32], Y[32 * index : 32 * index + 32]


def dataset():
    return tf.data.Dataset.from_tensor_slices((X, Y)).batch(32)


@pytest.mark.parametrize("make", [Rows, dataset])
def test_streams(compare, make):
    compare(classifier, make(), validation_data=make(), class_weight={0: 2.0, 1: 1.0, 2: 1.0})


def test_a_dataset_is_read_anew_in_each_epoch():
    counter = tf.Variable(0.0)
    rising = tf.data.Dataset.range(4).map(lambda _: (tf.ones((2, 1)), tf.fill((2, 1), counter.assign_add(1))))
    model = keras.Sequential([keras.Input((1,)), layers.Dense(1, kernel_initializer="zeros")])
    model.compile(keras.optimizers.SGD(0.0), "mae")
    first, second = kerasmlp.fit(model, rising, epochs=2, verbose=0).history["loss"]
    assert second == first + 4


def test_what_the_loop_cannot_honour_goes_to_model_fit(compare):
    seen = []

    def callbacks():
        return [keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: seen.append(batch))]

    compare(classifier, X, Y, epochs=1, callbacks=callbacks, falls_back_since="acts on each batch")
    assert seen == 2 * list(range(7))
    compare(classifier, dataset().repeat(), steps_per_epoch=4, falls_back_since="steps_per_epoch")


def test_a_second_fit_goes_on_and_a_new_compilation_is_heeded():
    model = classifier()
    for _ in range(2):
        kerasmlp.fit(model, X, Y, verbose=0)
    assert model.optimizer.iterations == 14
    before = model.get_weights()
    model.layers[0].trainable = False
    model.compile("sgd", ON_LOGITS)
    kerasmlp.fit(model, X, Y, verbose=0)
    assert (model.get_weights()[0] == before[0]).all() and (model.get_weights()[2] != before[2]).any()


def test_mistakes_get_kerass_own_messages():
    with pytest.raises(ValueError, match="compile"):
        kerasmlp.fit(kerasmlp.build_linear(6, 3), X, Y)
    with pytest.raises(ValueError, match="cardinality"):
        kerasmlp.fit(classifier(), X, Y[:-1])
