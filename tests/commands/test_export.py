"""Exports, each opened the way its users would and compared with `predict`."""

import importlib.util
import json
import keyword
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

# Read when ONNX Runtime is imported. The tests must not report to its makers either.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx as onnx_library
import onnxruntime
import pandas as pd
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from ai_edge_litert.tools import flatbuffer_utils
from hypothesis import given
from hypothesis import strategies as st
from random_models import KINDS, make_model, make_rows, outputs, raw_inputs
from scipy.special import expit, softmax
from support import PENGUINS, blob_pictures, run_program

import kerasmlp
from kerasmlp.commands.export import checking, interface, onnx, saved_model
from kerasmlp.commands.export.command import export_run
from kerasmlp.errors import UserError
from kerasmlp.main import main
from kerasmlp.predictor.member import DenseNetwork
from kerasmlp.settings.config import ACTIVATIONS
from kerasmlp.settings.options import ExportOptions

FORMATS = {"saved_model": "served", "litert": "model.tflite", "onnx": "model.onnx"}
every_format = pytest.mark.parametrize("format", FORMATS)


def export(run, format, output, *flags):
    return main(["export", f"--model_dir={run.model_dir}", f"--format={format}", f"--output={output}", *flags])


def export_model(model, format, output, rows=None):
    """Export a model that has no run, and return what the command says."""
    run = SimpleNamespace(predictor=model, read_labelled=lambda *_: rows)
    return export_run(run, ExportOptions(model_dir="none", format=format, output=output))


def metadata(path):
    model = flatbuffer_utils.read_model(str(path))
    return {entry.name.decode(): bytes(model.buffers[entry.buffer].data) for entry in model.metadata}


def ask(format, path, inputs):
    """Return an export's outputs by name, and the class names that it carries."""
    if format == "saved_model":
        loaded = tf.saved_model.load(str(path / "1"))
        outputs = loaded.signatures["serving_default"](**{name: tf.constant(value) for name, value in inputs.items()})
        return outputs, [name.decode() for name in outputs["classes"].numpy()[-1]] if "classes" in outputs else []
    if format == "litert":
        return Interpreter(str(path)).get_signature_runner()(**inputs), json.loads(metadata(path).get("classes", "[]"))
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
    settings = {
        "hidden": [8],
        "epochs": 2,
        "effort": "low",
        "precision": "bfloat16",
        "model_dir": tmp_path_factory.mktemp("array"),
    }
    return kerasmlp.train(features, 1000 + features[:, 0, 0], **settings)


@every_format
def test_a_table_export_answers_as_predict_does(format, request, tmp_path, capfd):
    task = {"saved_model": "multiclass", "litert": "binary", "onnx": "regression"}[format]
    run = request.getfixturevalue(f"{task}_run")
    table = pd.read_csv(PENGUINS)
    table.loc[::5, "island"] = "Atlantis"
    capfd.readouterr()
    assert export(run, format, tmp_path / FORMATS[format]) == 0
    said = capfd.readouterr()
    assert f"{run.metrics['test']['examples']} test rows" in said.out and said.err == ""
    assert re.search("holds.* the levels of: .*'island'", said.out)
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


@every_format
def test_every_activation_converts_even_far_from_zero(format, tmp_path):
    rows = make_rows("array", "positive")
    model = make_model(rows, hidden=(4,))
    (first,) = model.members
    weights = first.weights | {"hidden_1/bias": np.array([-200, -2, 2, 200], np.float32)}
    members = tuple(
        replace(first, preset=name, network=DenseNetwork.from_weights(weights, name)) for name in ACTIVATIONS
    )
    export_model(model := replace(model, members=members), format, path := tmp_path / FORMATS[format])
    answers, _ = ask(format, path, {"inputs": raw_inputs(rows)})
    np.testing.assert_allclose(answers["prediction"], outputs(model, rows), rtol=1e-4, atol=1e-5)


@every_format
@pytest.mark.parametrize(
    ("source", "head"),
    [("table", "offset"), ("offset array", "binary"), ("sparse", "multiclass"), ("pictures", "offset")],
)
def test_ensembles_of_every_kind_of_column_keep_their_resolution(format, source, head, tmp_path):
    kinds = [kind for kind in KINDS if kind != "text" or format == "saved_model"]
    rows = make_rows(kinds if source == "table" else source, head)
    model, path = make_model(rows, folds=2), tmp_path / FORMATS[format]
    said = export_model(model, format, path, rows)
    inputs = raw_inputs(rows) if source == "table" else {"inputs": raw_inputs(rows)}
    fine = {"table": "c1", "offset array": "inputs"}.get(source)
    for name, cells in inputs.items():
        inputs[name] = cells.astype(str if cells.dtype == object else np.float64 if name == fine else np.float32)
    name, origin = "prediction" if head == "offset" else "probabilities", 0
    if format == "litert" and source != "sparse":
        origins = json.loads(metadata(path)["origins"])
        assert all(repr(name) in said and str(np.ravel(at)[-1]) in said for name, at in origins.items())
        if fine:
            inputs[f"{fine}_minus_origin"] = (inputs.pop(fine) - origins[f"{fine}_minus_origin"]).astype(np.float32)
        if head == "offset":
            name, origin = "prediction_minus_origin", origins["prediction_minus_origin"]
    assert ("float64" in said) == (source != "sparse")
    assert ("the words of: 'c6'" in said) == (source == "table" and format == "saved_model")
    expected = outputs(model, rows)
    if head != "offset":
        expected = softmax(expected, axis=1) if head == "multiclass" else expit(expected * [-1, 1])
    answers = np.array(ask(format, path, inputs)[0][name], np.float64) + origin
    np.testing.assert_allclose(answers, expected, rtol=0, atol=5e-4)


@pytest.mark.parametrize("format", ["litert", "onnx"])
def test_text_is_refused_by_its_column(format, tmp_path):
    model = make_model(make_rows(["number", "text"], "binary", names=["age", "remarks"]))
    with pytest.raises(UserError, match="cannot split text into words, as 'remarks' needs"):
        export_model(model, format, tmp_path / FORMATS[format])
    assert not any(tmp_path.iterdir())


def test_litert_holds_no_value_for_each_level_of_each_row(tmp_path):
    rows = make_rows(["many levels"], "binary")
    export_model(model := make_model(rows), "litert", path := tmp_path / "model.tflite")
    shapes = [tensor["shape_signature"] for tensor in Interpreter(str(path)).get_tensor_details()]
    assert max(np.prod(shape[1:]) for shape in shapes if -1 in shape) < len(model.schema.columns[0].levels) / 2


def test_int8_is_smaller_and_reports_its_true_score(picture_run, tmp_path, capfd):
    pictures, labels = blob_pictures(500, seed=2)
    np.savez(tmp_path / "test.npz", x=pictures, y=labels)
    assert export(picture_run, "litert", tmp_path / "float.tflite") == 0
    assert export(picture_run, "litert", tmp_path / "int8.tflite", "--int8", f"--test_data={tmp_path}/test.npz") == 0
    saved = (tmp_path / "float.tflite").stat().st_size - (tmp_path / "int8.tflite").stat().st_size
    assert saved > 2 * picture_run.predictor.members[0].kernels["hidden_1"].size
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
    starts = [line.split()[0] for line in result.stdout.splitlines()]
    assert starts == ["Input:", "Output:", "The", "Checked", "Checked", "Test", "LiteRT"]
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
    assert export(multiclass_run, "onnx", path := tmp_path / "model.onnx") == 0
    earlier, right = path.read_bytes(), interface.float32_answer
    # Wrong only for unseen levels, which the real test rows lack.
    monkeypatch.setattr(
        interface, "float32_answer", lambda model, values: right(model, tf.where(values == 0, 1.0, values))
    )
    assert export(multiclass_run, "onnx", path) == 2
    assert "differ from the model's" in capfd.readouterr().err
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == earlier


@pytest.mark.parametrize("format", ["litert", "onnx"])
def test_only_an_earlier_export_is_replaced_and_it_keeps_its_mode(format, picture_run, array_run, tmp_path):
    assert export(array_run, format, path := tmp_path / FORMATS[format]) == 0
    path.chmod(0o600)
    assert export(picture_run, format, path) == 0
    assert path.stat().st_mode & 0o777 == 0o600 and ask(format, path, {"inputs": np.zeros((1, 8, 8, 1), np.float32)})[1]
    if format == "onnx":
        theirs = onnx_library.load(path)
        theirs.graph.name = "main_graph"
        content = theirs.SerializeToString()
    else:
        graph = tf.function(lambda x: {"prediction": x + 1}).get_concrete_function(tf.TensorSpec((1,)))
        content = tf.lite.TFLiteConverter.from_concrete_functions([graph], tf.Module()).convert()
    for other in (content, b"notes"):
        path.write_bytes(other)
        assert export(picture_run, format, path) == 2 and path.read_bytes() == other


@pytest.mark.skipif(sys.platform == "win32", reason="It has no limit on a file's size.")
def test_a_full_disk_is_one_line_and_leaves_nothing(regression_run, tmp_path):
    import resource

    flags = [f"--model_dir={regression_run.model_dir}", f"--output={tmp_path}/served"]
    result = run_program("export", *flags, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)))
    assert result.returncode == 2 and "Traceback" not in result.stderr and result.stderr.count("\n") <= 2
    assert result.stderr.endswith(f"error: Cannot write {tmp_path}/served: File too large.\n")
    assert not any(tmp_path.iterdir())


@every_format
def test_the_run_and_its_data_are_never_overwritten(format, picture_run, pictures_file):
    files = [
        pictures_file,
        *(path for path in picture_run.model_dir.rglob("*") if path.is_file() and path.stat().st_size),
    ]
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


def test_made_rows_hold_every_level_an_unseen_one_and_a_missing_number():
    model = make_model(make_rows(["many levels", "offset"], "binary"))
    prepared = model.prepare(checking.made_rows(model))
    assert set(prepared["codes"][:, 0]) == set(range(len(model.schema.columns[0].levels) + 1))
    assert np.isnan(prepared["numbers"]).any() and 20 < np.nanstd(prepared["numbers"]) < 200
