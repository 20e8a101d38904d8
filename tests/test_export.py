"""Exports, each opened the way its users would and compared with `predict`."""

import importlib.util
import json
import keyword
import os
import shutil
import subprocess
import sys
from pathlib import Path

# Read when ONNX Runtime is imported. The tests must not report to its makers either.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import keras
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from ai_edge_litert.tools import flatbuffer_utils
from hypothesis import given
from hypothesis import strategies as st
from support import PENGUINS, blob_pictures, run_program

import kerasmlp
from kerasmlp.engine.networks import dense_stack
from kerasmlp.settings.config import ACTIVATIONS
from kerasmlp.model.schema import Column, Schema
from kerasmlp.main import main
from kerasmlp.commands.export import checking, litert, onnx, saved_model

FORMATS = {"saved_model": "served", "litert": "model.tflite", "onnx": "model.onnx"}
every_format = pytest.mark.parametrize("format", FORMATS)


def export(run, format, output, *flags):
    return main(["export", f"--model_dir={run.model_dir}", f"--format={format}", f"--output={output}", *flags])


def ask(format, path, inputs):
    """Return an export's outputs by name, and the class names that it carries."""
    if format == "saved_model":
        loaded = tf.saved_model.load(str(path / "1"))
        outputs = loaded.signatures["serving_default"](**{name: tf.constant(value) for name, value in inputs.items()})
        return outputs, [name.decode() for name in outputs["classes"].numpy()[-1]] if "classes" in outputs else []
    if format == "litert":
        model = flatbuffer_utils.read_model(str(path))
        stored = {entry.name: bytes(model.buffers[entry.buffer].data) for entry in model.metadata}
        return Interpreter(str(path)).get_signature_runner()(**inputs), json.loads(stored.get(b"classes", "[]"))
    session = onnxruntime.InferenceSession(path)
    outputs = dict(zip([output.name for output in session.get_outputs()], session.run(None, inputs), strict=True))
    return outputs, json.loads(session.get_modelmeta().custom_metadata_map.get("classes", "[]"))


def raw_columns(table, run):
    return {
        column.name: table[[column.name]].fillna("").to_numpy().astype(str)
        if column.kind == "category"
        else table[[column.name]].to_numpy(np.float32)
        for column in run.schema.columns
    }


@pytest.fixture(scope="module")
def odd_table():
    random = np.random.default_rng(0)
    numbers = ("Monthly Charge", "km/h", "a b", "a_b", "A_b", "2nd", "self", "probabilities", "codes", "年齢")
    table = pd.DataFrame({name: random.normal(size=200) for name in numbers})
    return table.assign(**{"größe": random.choice(["é", "日本", "b"], 200), "class": random.choice(["x", "y"], 200)})


@pytest.fixture(scope="module")
def odd_run(tmp_path_factory, odd_table):
    labels = np.where(odd_table["größe"] == "é", "ja", "nö")
    return kerasmlp.train(odd_table, labels, model="linear", epochs=5, model_dir=tmp_path_factory.mktemp("odd"))


@pytest.fixture(scope="module")
def array_run(tmp_path_factory):
    features = np.random.default_rng(0).normal(size=(200, 3, 2))
    settings = {"hidden": [8], "epochs": 2, "precision": "bfloat16", "model_dir": tmp_path_factory.mktemp("array")}
    return kerasmlp.train(features, 1000 + features[:, 0, 0], **settings)


@every_format
@pytest.mark.parametrize("task", ["multiclass", "binary", "regression"])
def test_a_table_export_answers_as_predict_does(format, task, request, tmp_path, capfd):
    run = request.getfixturevalue(f"{task}_run")
    table = pd.read_csv(PENGUINS)
    table.loc[::5, "island"] = "Atlantis"
    capfd.readouterr()
    assert export(run, format, tmp_path / FORMATS[format]) == 0
    said = capfd.readouterr()
    assert f"{run.metrics['test']['examples']} test rows" in said.out and said.err == ""
    outputs, classes = ask(format, tmp_path / FORMATS[format], raw_columns(table, run))
    assert classes == list(run.classes)
    if task == "regression":
        np.testing.assert_allclose(outputs["prediction"], run.predict(table)[:, None], rtol=1e-5)
    else:
        np.testing.assert_allclose(outputs["probabilities"], run.predict_proba(table), atol=1e-4)


@every_format
def test_a_picture_export_takes_raw_pixels(format, picture_run, tmp_path):
    pictures, _ = blob_pictures(7, seed=1)
    path = tmp_path / "new" / "folders" / FORMATS[format]
    assert export(picture_run, format, path) == 0
    outputs, classes = ask(format, path, {"inputs": pictures.astype(np.float32)})
    assert list(map(str, classes)) == ["0", "1", "2"]
    np.testing.assert_allclose(outputs["probabilities"], picture_run.predict_proba(pictures), atol=1e-5)


@every_format
def test_an_array_export_needs_no_data_and_takes_missing_values(format, array_run, tmp_path, capfd):
    features = np.random.default_rng(1).normal(size=(5, 3, 2)).astype(np.float32)
    features[1, 0] = np.nan
    assert export(array_run, format, tmp_path / FORMATS[format]) == 0
    assert "generated rows alone" in capfd.readouterr().err
    outputs, _ = ask(format, tmp_path / FORMATS[format], {"inputs": features})
    np.testing.assert_allclose(outputs["prediction"], array_run.predict(features)[:, None], rtol=1e-6)


@pytest.mark.parametrize(("format", "reserved"), [("litert", "self"), ("onnx", "probabilities")])
def test_columns_keep_their_names_unless_the_format_reserves_one(format, reserved, odd_run, odd_table, tmp_path, capfd):
    assert export(odd_run, format, tmp_path / FORMATS[format]) == 0
    assert f"'{reserved}' is '{reserved}_'" in capfd.readouterr().out
    inputs = raw_columns(odd_table, odd_run)
    inputs[f"{reserved}_"] = inputs.pop(reserved)
    outputs, classes = ask(format, tmp_path / FORMATS[format], inputs)
    assert classes == list(odd_run.classes)
    np.testing.assert_allclose(outputs["probabilities"], odd_run.predict_proba(odd_table), atol=1e-5)


def test_serving_takes_any_column_name_and_python_is_told_its_own(odd_run, odd_table, tmp_path, capfd):
    assert export(odd_run, "saved_model", tmp_path) == 0
    assert "'km/h' is 'km_h'" in capfd.readouterr().out
    inputs, expected = raw_columns(odd_table, odd_run), odd_run.predict_proba(odd_table)
    outputs, _ = ask(
        "saved_model", tmp_path, dict(zip(saved_model.argument_names(list(inputs)), inputs.values(), strict=True))
    )
    np.testing.assert_allclose(outputs["probabilities"], expected, atol=1e-5)

    cli = [Path(sys.executable).with_name("saved_model_cli"), "run", "--dir", tmp_path / "1", "--outdir", tmp_path]
    cli += ["--tag_set", "serve", "--signature_def", "serving_default"]
    cli += ["--input_exprs", ";".join(f"{name}={value[:3].tolist()}" for name, value in inputs.items())]
    subprocess.run(cli, check=True, capture_output=True, timeout=240)
    np.testing.assert_allclose(np.load(tmp_path / "probabilities.npy"), expected[:3], atol=1e-5)


@pytest.mark.parametrize("module", [saved_model, litert, onnx])
def test_every_activation_converts_even_far_from_zero(module, array_run, tmp_path):
    run = kerasmlp.load(array_run.model_dir)
    values = np.array([[-1e4, -200, -20, -2, -0.5, 0, 0.5, 2, 20, 200, 1e4]], np.float32).T
    inputs = keras.Input((1,))
    layers = [keras.layers.Dense(1, name, kernel_initializer="ones") for name in ACTIVATIONS]
    run.model = run.network = keras.Model(inputs, keras.ops.concatenate([layer(inputs) for layer in layers], axis=1))
    run.schema = Schema("array", (1,), "regression")
    expected = run.network(values)
    module.write(run, tmp_path / "export")
    exported = module.load(tmp_path / "export", run.schema)([values])
    np.testing.assert_allclose(exported, expected, rtol=1e-5, atol=1e-5)


def test_int8_is_smaller_and_reports_its_true_score(picture_run, tmp_path, capfd):
    pictures, labels = blob_pictures(500, seed=2)
    np.savez(tmp_path / "test.npz", x=pictures, y=labels)
    assert export(picture_run, "litert", tmp_path / "float.tflite") == 0
    assert export(picture_run, "litert", tmp_path / "int8.tflite", "--int8", f"--test_data={tmp_path}/test.npz") == 0
    saved = (tmp_path / "float.tflite").stat().st_size - (tmp_path / "int8.tflite").stat().st_size
    assert saved > 2 * np.prod(dense_stack(picture_run.network)[0].kernel.shape)
    outputs, _ = ask("litert", tmp_path / "int8.tflite", {"inputs": pictures.astype(np.float32)})
    after, before = (
        np.mean(outputs["probabilities"].argmax(1) == labels),
        np.mean(picture_run.predict(pictures) == labels),
    )
    assert f"{after:.2%} with int8 weights, {before:.2%} with float32" in capfd.readouterr().out


def test_int8_of_a_table_reports_rmse_and_the_program_prints_no_noise(regression_run, tmp_path):
    flags = [f"--model_dir={regression_run.model_dir}", "--format=litert", "--int8", f"--output={tmp_path}/m.tflite"]
    result = run_program("export", *flags)
    assert (result.returncode, result.stderr) == (0, "")
    assert [line.split()[0] for line in result.stdout.splitlines()] == [
        "Input:",
        "Output:",
        "Checked",
        "Checked",
        "Test",
        "LiteRT",
    ]
    assert f"{regression_run.metrics['test']['rmse']:.4g} with float32" in result.stdout


def test_exporting_again_adds_the_next_version(picture_run, tmp_path):
    assert export(picture_run, "saved_model", tmp_path) == 0
    shutil.copytree(tmp_path / "1", tmp_path / "9")
    assert export(picture_run, "saved_model", tmp_path) == 0
    assert sorted(int(folder.name) for folder in tmp_path.iterdir()) == [1, 9, 10]
    assert (tmp_path / "10" / "saved_model.pb").is_file()


def test_an_invalid_file_is_refused_by_name_and_leaves_nothing(picture_run, tmp_path, monkeypatch, capfd):
    monkeypatch.setattr(onnx, "_without_erfc", lambda node: [])
    assert export(picture_run, "onnx", tmp_path / "new" / "model.onnx") == 2
    assert f"ONNX cannot express this multiclass {picture_run.config.activation} MLP" in capfd.readouterr().err
    assert not any(tmp_path.iterdir())


def test_wrong_answers_are_refused_and_the_earlier_export_stays(multiclass_run, tmp_path, monkeypatch, capfd):
    right = litert._code
    # Wrong only for unseen levels, which the real test rows lack.
    monkeypatch.setattr(
        litert, "_code", lambda raw, column: tf.maximum(right(raw, column), 1) if column.levels else raw
    )
    path = tmp_path / "model.tflite"
    path.write_text("earlier")
    assert export(multiclass_run, "litert", path) == 2
    assert "differ from Keras's" in capfd.readouterr().err
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "earlier"


@every_format
def test_the_run_and_its_data_are_never_overwritten(format, picture_run, pictures_file):
    files = [pictures_file, *(path for path in picture_run.model_dir.rglob("*") if path.is_file())]
    before = [path.read_bytes() for path in files]
    for output in (*files, picture_run.model_dir, pictures_file / "below"):
        assert export(picture_run, format, output) == 2
    assert [path.read_bytes() for path in files] == before


@pytest.mark.parametrize("format", ["litert", "onnx"])
def test_a_missing_extra_gets_its_install_command(format, picture_run, tmp_path, monkeypatch, capfd):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    assert export(picture_run, format, tmp_path / "model") == 2
    assert f"pip install '.[{format}]'" in capfd.readouterr().err


def test_onnx_runtime_is_told_to_send_no_telemetry(picture_run, tmp_path, monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    assert export(picture_run, "onnx", tmp_path / "model.onnx") == 0
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"


@given(st.lists(st.text("aA_ /2é", min_size=1, max_size=3) | st.sampled_from(["self", "class", "None"]), unique=True))
def test_argument_names_are_distinct_python_names(names):
    arguments = saved_model.argument_names(names)
    assert len({argument.lower() for argument in arguments}) == len(names)
    assert all(name.isascii() and name.isidentifier() and not keyword.iskeyword(name) for name in arguments)


@given(st.integers(1, 300))
def test_made_rows_hold_every_level_an_unseen_one_and_a_missing_number(count):
    columns = (Column("a", "category", tuple(map(str, range(count)))), Column("b", "number", low=5, high=7))
    codes, numbers = checking.made_rows(Schema("table", (2,), "regression", columns=columns)).T
    assert set(codes) == set(range(count + 1))
    assert np.isnan(numbers).any() and 5 <= np.nanmin(numbers) < np.nanmax(numbers) <= 7
