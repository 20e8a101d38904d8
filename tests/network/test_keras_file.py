"""`model.keras`, saved and opened by plain Keras, answers as the NumPy model does."""

import json
import tempfile
import warnings
import zipfile
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import example, given, settings
from hypothesis import strategies as st
from random_models import EPOCH, HEADS, KINDS, WORDS, make_model, make_rows, outputs, raw_inputs

from kerasmlp.errors import UserError
from kerasmlp.network.keras_file import load_keras, save_keras
from kerasmlp.settings.config import ACTIVATIONS

sources = st.sampled_from(["pictures", "array", "offset array", "sparse"])
tables = st.lists(st.sampled_from(KINDS), min_size=1, max_size=5)


def reloaded(model):
    with tempfile.TemporaryDirectory() as folder:
        save_keras(model, path := Path(folder) / "model.keras")
        return keras.models.load_model(path)


def assert_same(network, model, rows, inputs=None):
    answers = network(raw_inputs(rows) if inputs is None else inputs).numpy()
    assert answers.dtype == (np.float64 if model.head.offset > 1e9 else np.float32)
    np.testing.assert_allclose(answers, outputs(model, rows), rtol=0, atol=5e-4 * model.head.scale)


@settings(max_examples=20)
@given(sources | tables | tables, st.sampled_from(HEADS), st.sampled_from([None, *ACTIVATIONS]), st.integers(1, 2))
@example(list(KINDS), "offset", "gelu", 2)
@example("pictures", "offset", "selu", 1)
@example("pictures", "positive", "leaky_relu", 1)
@example("pictures", "multiclass", None, 1)
@example("offset array", "binary", "softplus", 1)
@example("sparse", "multiclass", "elu", 2)
@example(["text"], "regression", None, 1)
def test_keras_answers_as_numpy_does(source, head, activation, folds):
    rows = make_rows(source, head)
    model = make_model(rows, folds, **({"activation": activation} if activation else {"model": "linear"}))
    network = reloaded(model)
    assert outputs(model, rows).std() > 0
    assert_same(network, model, rows)
    assert isinstance(network, keras.Sequential) == (source == "pictures")


@pytest.fixture(scope="module")
def worded():
    rows = make_rows(["text", "few levels", "many levels"], "multiclass")
    model = make_model(rows)
    return rows, model, reloaded(model)


@given(st.lists(st.lists(st.sampled_from([*WORDS, " ", "level 3"]) | st.text(max_size=2)).map("".join), min_size=1))
@example(["", ""])
def test_any_text_is_split_and_looked_up_alike(worded, texts):
    rows, model, network = worded
    # Prediction also matches a level in another case or spelling, which a lookup cannot.
    levels = [text if text in rows.texts[2] else "new" for text in texts]
    values = np.arange(len(texts), dtype=float)[:, None].repeat(3, axis=1)
    assert_same(network, model, rows.whole(rows.schema, values, texts={0: texts, 1: levels, 2: levels}))


def test_a_large_offset_costs_no_resolution():
    rows = make_rows(["number", "offset"], "offset")
    network = reloaded(make_model(rows, model="linear"))
    assert {name: tensor.dtype for name, tensor in network.input.items()} == {"c0": "float32", "c1": "float64"}
    answers = network({"c0": np.zeros(4), "c1": EPOCH + np.array([0, 10, 20, 30])}).numpy()[:, 0]
    # A straight line, where float32 would give four equal answers.
    assert np.diff(answers).all() and np.ptp(np.diff(answers)) < 1e-3


def test_any_column_name_and_rank_one_tensors_are_taken_with_no_warning():
    keras.backend.clear_session()
    names = ["add", "cast", "hidden_1", "hidden_1_", "concatenate", "input_layer", "table_model", "年 齢", "config"]
    rows = make_rows([*KINDS, "number", "number", "number"], "binary", names=[*names, "class_name"])
    model = make_model(rows)
    inputs = raw_inputs(rows)
    flat = {
        name: tf.constant(cells[:, 0].tolist() if name != "cast" else cells[:, 0]) for name, cells in inputs.items()
    }
    with warnings.catch_warnings(action="error", category=UserWarning):
        assert_same(reloaded(model), model, rows, flat)


def test_a_slash_in_a_name_is_kept_in_the_key(tmp_path):
    rows = make_rows(["number", "few levels", "number"], "regression", names=["a/b", "a_b", "/"])
    save_keras(model := make_model(rows), tmp_path / "model.keras")
    network = load_keras(tmp_path / "model.keras")
    assert_same(network, model, rows)
    tensors = {name: tf.constant(cells) for name, cells in raw_inputs(rows).items()}
    np.testing.assert_allclose(network.predict(tensors, verbose=0), outputs(model, rows), rtol=1e-5)


def test_a_wider_table_adds_only_inputs_to_the_stock_layers(tmp_path):
    def classes(width):
        rows = make_rows(["number", "offset", "few levels"] * width, "binary")
        model = make_model(rows, model="linear")
        save_keras(replace(model, members=model.members[:1]), tmp_path / "model.keras")
        layers = json.loads(zipfile.ZipFile(tmp_path / "model.keras").read("config.json"))["config"]["layers"]
        assert all(layer["module"].startswith("keras.") for layer in layers)
        return [layer["class_name"] for layer in layers]

    assert classes(50) == ["InputLayer"] * 144 + classes(2)


def test_a_damaged_file_is_named(tmp_path):
    save_keras(make_model(make_rows("array", "binary")), path := tmp_path / "model.keras")
    path.write_bytes(path.read_bytes()[:-99])
    with pytest.raises(UserError, match="model.keras is missing or damaged"):
        load_keras(path)
