"""A user's own Keras model in a run, and `model.keras` in a user's own hands."""

import json
import shutil
import signal

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from keras import layers
from support import PENGUINS, blob_pictures, run_program

import kerasmlp
from kerasmlp.errors import UserError
from kerasmlp.main import main
from kerasmlp.training.callbacks import Checkpoint

ON_LOGITS = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
PICTURES, LABELS = blob_pictures(300)
SOURCE = """
import keras
from keras import layers


class Doubling(keras.Layer):
    def call(self, inputs):
        return 2 * inputs


def stock(input_shape, outputs):
    hidden = [layers.Dense(16, kernel_regularizer="l2"), layers.BatchNormalization(momentum=0.8), layers.ReLU()]
    hidden.append(layers.Dropout(0.1))
    return keras.Sequential([keras.Input(input_shape), layers.Flatten(), *hidden, layers.Dense(outputs)])


def custom(input_shape, outputs):
    return keras.Sequential([keras.Input(input_shape), layers.Flatten(), Doubling(), layers.Dense(outputs)])


def broken(input_shape, outputs):
    return 1 / 0
"""


@pytest.fixture
def source(tmp_path):
    (tmp_path / "nets.py").write_text(SOURCE)
    return tmp_path / "nets.py"


@pytest.fixture
def train(tmp_path):
    folders = (tmp_path / f"run_{number}" for number in range(100))
    return lambda *data, **settings: kerasmlp.train(
        *data or (PICTURES, LABELS), **{"epochs": 6, "model_dir": next(folders)} | settings
    )


def dense(*last, first=(), shape=(8, 8, 1)):
    return keras.Sequential([keras.Input(shape), *first, layers.Flatten(), layers.Dense(16, "relu"), *last])


def test_a_function_in_a_file_gets_every_command_and_is_not_needed_afterwards(source, tmp_path, capsys):
    folder = f"--model_dir={tmp_path / 'run'}"
    assert main([f"--train_data={PENGUINS}", "--target=species", f"--model={source}:stock", "--epochs=20", folder]) == 0
    source.unlink()
    run = kerasmlp.load(tmp_path / "run")
    assert run.metrics["test"]["accuracy"] > 0.9 and run.evaluate() == run.metrics["test"]
    assert list((tmp_path / "run/train").glob("*tfevents*"))
    assert main(["describe", folder]) == 0
    assert "BatchNormalization" in capsys.readouterr().out
    assert main(["predict", folder, f"--input={PENGUINS}", f"--output={tmp_path / 'answers.csv'}"]) == 0
    assert pd.read_csv(tmp_path / "answers.csv")["prediction"].tolist() == run.predict(PENGUINS).tolist()
    assert main(["report", folder]) == 0
    # An export checks its own answers against the run's.
    for name, output in {"onnx": "model.onnx", "litert": "model.tflite", "saved_model": "served"}.items():
        assert main(["export", folder, f"--format={name}", f"--output={tmp_path / output}"]) == 0


def test_a_regression_has_intervals_and_importances_compiled_or_not(train):
    features = np.random.default_rng(0).normal(size=(400, 3))
    targets = 10 + 3 * features[:, 0]

    def build(input_shape, outputs):
        return dense(layers.Dense(outputs), shape=input_shape)

    compiled = build((3,), 1)
    compiled.compile(keras.optimizers.Adam(0.03), "huber")
    for model in (build, compiled):
        run = train(features, targets, model=model, epochs=40)
        assert run.metrics["test"]["rmse"] < 1
        lower, upper = run.predict_interval(features).T
        assert np.mean((lower <= targets) & (targets <= upper)) > 0.75
        first, *others = run.importance(features, targets).values()
        assert first > 10 * max(others)
        np.testing.assert_allclose(run.model(features)[:, 0], run.predict(features), atol=1e-4)


def test_a_compiled_model_keeps_its_loss_optimizer_and_metrics_and_the_users_object_is_untouched(train):
    model = dense(layers.Dense(3))
    model.compile(keras.optimizers.RMSprop(0.004), ON_LOGITS, metrics=[keras.metrics.SparseTopKCategoricalAccuracy(2)])
    before, seen = model.get_weights(), []

    class Watcher(keras.callbacks.Callback):
        def on_epoch_end(self, epoch, logs):
            seen.append((type(self.model.optimizer), logs["val_sparse_top_k_categorical_accuracy"]))
            self.model.stop_training = epoch == 3

    run = train(model=model, callbacks=[Watcher()])
    assert [optimizer for optimizer, _ in seen] == [keras.optimizers.RMSprop] * 4
    assert len(run.metrics["history"]) == 4 and run.metrics["test"]["accuracy"] > 0.9
    np.testing.assert_equal(model.get_weights(), before)
    with pytest.raises(UserError, match="--learning_rate"):
        train(model=model, learning_rate=0.1)
    with pytest.raises(UserError, match="--hidden"):
        train(model=model, hidden=[4])


def test_callbacks_reach_the_built_in_networks(train):
    steps = []
    halving = keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate / 2)
    counting = keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: steps.append(batch))
    run = train(model="linear", epochs=2, batch_size=72, callbacks=[halving, counting])
    assert [row["learning_rate"] for row in run.metrics["history"]] == [0.0005, 0.00025]
    assert steps == [0, 1, 2, 0, 1, 2]


@pytest.mark.parametrize("loss", [None, "sparse_categorical_crossentropy", "categorical_crossentropy"])
def test_a_final_softmax_is_not_taken_for_logits(train, loss):
    model = dense(layers.Dense(3, "softmax"))
    if loss:
        model.compile(keras.optimizers.Adam(0.01), loss)
    run = train(model=model, epochs=40, validation_split=0)
    # Three probabilities that were taken for logits could give at most 0.58.
    assert np.median(run.predict_proba(PICTURES)[np.arange(300), LABELS]) > 0.7


@pytest.mark.parametrize(("width", "activation"), [(1, "sigmoid"), (2, "softmax"), (2, None)])
def test_two_classes_may_have_one_output_or_two(train, width, activation):
    run = train(PICTURES, LABELS == 1, model=dense(layers.Dense(width, activation)), epochs=15)
    assert run.metrics["test"]["accuracy"] > 0.9


@pytest.mark.parametrize("is_adapted", [True, False])
def test_pictures_are_scaled_once_whether_or_not_a_normalization_was_adapted(train, is_adapted):
    normalization = layers.Normalization()
    if is_adapted:
        normalization.adapt(PICTURES.astype(np.float32))
    run = train(model=dense(layers.Dense(3), first=[normalization]), epochs=1)
    assert float(run.model.get_layer("encoder").scale) == pytest.approx(1 if is_adapted else 1 / 255, rel=0.03)


@pytest.mark.parametrize(("name", "output"), [("onnx", "a.onnx"), ("litert", "a.tflite"), ("saved_model", "a")])
def test_an_export_of_a_convolutional_network_does_not_augment(train, pictures_file, name, output, tmp_path):
    run = train(pictures_file, model=dense(layers.Dense(3), first=[layers.RandomFlip(), layers.Conv2D(2, 3)]), epochs=1)
    assert main(["export", f"--model_dir={run.model_dir}", f"--format={name}", f"--output={tmp_path / output}"]) == 0


class Subclassed(keras.Model):
    def __init__(self, units, **kwargs):
        super().__init__(**kwargs)
        self.flatten, self.dense = layers.Flatten(), layers.Dense(units)

    def call(self, inputs):
        return self.dense(self.flatten(inputs))


class SubclassedWithConfig(Subclassed):
    def get_config(self):
        return {"units": self.dense.units}


def test_a_subclassed_model_needs_a_config_as_keras_does_to_save_it(train):
    with pytest.raises(UserError, match="get_config"):
        train(model=Subclassed(3))
    run = train(model=SubclassedWithConfig(3), epochs=15)
    assert run.evaluate(PICTURES, LABELS)["accuracy"] > 0.9
    np.testing.assert_array_equal(np.argmax(run.model(PICTURES), axis=1), run.predict(PICTURES))


def test_what_cannot_be_right_is_named(train, source):
    on_probabilities, twice = dense(layers.Dense(3)), dense(layers.Dense(3, "softmax"))
    on_probabilities.compile("adam", "sparse_categorical_crossentropy")
    twice.compile("adam", ON_LOGITS)
    for model, named in [
        (dense(layers.Dense(10)), r"\(10,\).* needs 3"),
        (dense(layers.Dense(3), shape=(28, 28)), r"takes inputs of shape \(28, 28\)"),
        (on_probabilities, "from_logits=True"),
        (twice, "ends in a softmax"),
        (dense(layers.Lambda(lambda x: x), layers.Dense(3)), "lambda"),
        (lambda input_shape, outputs: None, "returned NoneType"),
        (f"{source}:broken", r"nets.py, line \d+\): ZeroDivisionError"),
        (f"{source}:stok", "Did you mean 'stock'"),
        (f"{source}x.keras", "missing"),
    ]:
        with pytest.raises(UserError, match=named):
            train(model=model)


def test_custom_layers_need_their_file_named_and_no_other_code_is_run(source, pictures_file, tmp_path):
    folder = f"--model_dir={tmp_path / 'run'}"
    assert main([f"--train_data={pictures_file}", f"--model={source}:custom", "--epochs=3", folder]) == 0
    source.write_text(f"{SOURCE}\nprint('The file has run.')")
    refused = run_program("evaluate", folder)
    assert refused.returncode == 2 and "Doubling" in refused.stderr and "--model=FILE.py" in refused.stderr
    assert "has run" not in refused.stdout and "Traceback" not in refused.stderr
    assert main(["evaluate", folder, f"--model={source}"]) == 0


def test_a_stopped_run_resumes_to_the_same_weights_but_not_with_another_model(source, pictures_file, tmp_path):
    flags = [f"--train_data={pictures_file}", f"--model={source}:stock", "--epochs=4"]
    assert main([*flags, f"--model_dir={tmp_path / 'whole'}"]) == 0
    stopping = [*flags, f"--model_dir={tmp_path / 'stopped'}"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Checkpoint, "on_epoch_end", lambda *_: signal.raise_signal(signal.SIGTERM))
        assert main(stopping) == 128 + signal.SIGTERM
    source.write_text(SOURCE.replace("Dropout(0.1)", "Dropout(0.2)"))
    assert main(stopping) == 2
    source.write_text(SOURCE)
    assert main(stopping) == 0
    whole, stopped = (kerasmlp.load(tmp_path / name).model.get_weights() for name in ("whole", "stopped"))
    np.testing.assert_equal(stopped, whole)


def test_a_sweep_searches_how_it_is_trained(source, pictures_file, tmp_path):
    flags = [f"--train_data={pictures_file}", f"--model={source}:stock", "--epochs=2", f"--model_dir={tmp_path / 's'}"]
    result = run_program("sweep", *flags, "--trials=2")
    assert result.returncode == 0, result.stderr
    first, second = json.loads((tmp_path / "s/sweep.json").read_text())["trials"]
    assert first["scores"]["loss"] != second["scores"]["loss"]
    assert kerasmlp.load(tmp_path / "s/best").evaluate()["accuracy"] > 0.5


def test_model_keras_trains_on_as_it_is_and_can_come_back(picture_run, train, pictures_file, tmp_path, capsys):
    pictures, labels = blob_pictures(600)
    model = keras.models.load_model(picture_run.model_dir / "model.keras")
    before = model.evaluate(pictures, labels, verbose=0, return_dict=True)
    assert before["accuracy"] == pytest.approx(np.mean(picture_run.predict(pictures) == labels))
    model.fit(pictures, labels, epochs=2, verbose=0)
    assert model.evaluate(pictures, labels, verbose=0)[0] <= before["loss"]
    model.save(tmp_path / "tuned.keras")
    run = train(pictures_file, model=str(tmp_path / "tuned.keras"), epochs=1)
    assert "scales its own input" in capsys.readouterr().err
    assert run.metrics["history"][0]["loss"] < 2 * before["loss"] + 0.01
    assert run.metrics["test"]["accuracy"] >= before["accuracy"] - 0.02


def test_a_tables_model_keras_trains_on_too(regression_run, tmp_path):
    frame = pd.read_csv(PENGUINS).dropna()
    model = keras.models.load_model(shutil.copy(regression_run.model_dir / "model.keras", tmp_path))
    inputs = {name: tf.constant(frame[name].tolist()) for name in model.input}
    targets = frame["body_mass_g"].to_numpy()
    before = np.sqrt(np.mean((regression_run.predict(frame) - targets) ** 2))
    assert model.fit(inputs, targets, epochs=2, verbose=0).history["rmse"][-1] < 1.1 * before


class Batches(keras.utils.PyDataset):
    def __len__(self):
        return 5

    def __getitem__(self, index):
        return PICTURES[64 * index : 64 * index + 64], LABELS[64 * index : 64 * index + 64]


def test_datasets_give_the_run_that_their_arrays_give(train):
    expected = train(model="linear")
    examples = tf.data.Dataset.from_tensor_slices((PICTURES, LABELS))
    for stream in (examples, examples.batch(64), examples.batch(50, drop_remainder=True), Batches()):
        run = train(stream, model="linear")
        assert run.metrics["test"] == expected.metrics["test"]
        np.testing.assert_array_equal(run.predict(stream), expected.predict(PICTURES))
        assert run.evaluate(stream) == expected.evaluate(PICTURES, LABELS)
    with pytest.raises(UserError, match="no end"):
        train(examples.repeat())
