"""The Keras model that trained, the NumPy model, `model.keras` and each export give the same answers."""

import importlib
import os
from dataclasses import replace

import keras
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from random_models import make_data, make_rows, raw_inputs

from kerasmlp.network.context import TrainingContext
from kerasmlp.network.keras_file import save_keras
from kerasmlp.network.train import train_network
from kerasmlp.predictor.calibration import probabilities
from kerasmlp.settings.config import ACTIVATIONS, Config
from kerasmlp.training.strategies import connect

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
TOLERANCE = 1e-5
TABLE = ["number", "date", "few levels", "many levels"]
# Each activation meets another source, head and preset.
SOURCES = [TABLE, "pictures", "array", "sparse", [*TABLE, "text"]]
HEADS = ["multiclass", "positive", "binary", "regression"]


class Keeper(keras.callbacks.Callback):
    """Its `model` is the one that trained."""


def train_and_answer(data, preset, rows):
    """The predictor after a few steps, and the Keras model's own raw outputs, averaged over its members."""
    keeper = Keeper()
    context = TrainingContext(connect(Config()), user_callbacks=[keeper])
    members = train_network(preset.preset, preset, data.folds(preset), data, context).members
    inputs = data.predictor.prepare(rows)
    if data.has_member_axis:
        raw = keeper.model({name: np.stack([values] * len(members)) for name, values in inputs.items()})
        return replace(data.predictor, members=tuple(members)), np.mean(raw, axis=0)
    return replace(data.predictor, members=tuple(members)), keeper.model(inputs["pixels"]).numpy()


@pytest.mark.parametrize("activation", ACTIVATIONS)
@settings(max_examples=1, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(seed=st.integers(0, 100))
def test_every_form_of_a_trained_model_agrees(activation, seed, tmp_path):
    index = ACTIVATIONS.index(activation)
    rows = make_rows(SOURCES[index % len(SOURCES)], HEADS[index % len(HEADS)], seed)
    data = make_data(rows, folds=2, activation=activation, epochs=30, patience=0, averaging=0)
    predictor, trained_raw = train_and_answer(data, data.recipe.presets[index % len(data.recipe.presets)], rows)
    head = predictor.head
    expected = np.concatenate([outputs for _, _, outputs in predictor.outputs(rows)])
    # Logits, or a share of the target's standard deviation.
    tolerance = TOLERANCE * head.scale * head.raw_spread
    assert expected.std(axis=0).min() > 100 * tolerance
    np.testing.assert_allclose(head.link(trained_raw), expected, rtol=0, atol=tolerance)

    inputs = raw_inputs(rows)
    save_keras(predictor, tmp_path / "model.keras")
    saved = keras.models.load_model(tmp_path / "model.keras")
    np.testing.assert_allclose(saved(inputs), expected, rtol=0, atol=tolerance)

    answers = probabilities(expected) if rows.schema.classes else expected
    columns = list(inputs.values()) if rows.schema.columns else [inputs]
    columns = [values if values.dtype == object else values.astype(np.float32) for values in columns]
    has_text = any(column.kind == "text" for column in rows.schema.columns)
    for name in ["saved_model"] if has_text else ["saved_model", "onnx", "litert"]:
        module, path = importlib.import_module(f"kerasmlp.commands.export.{name}"), tmp_path / f"{name}_{seed}"
        module.write(predictor, path)
        typed = [values.astype(str) if name == "litert" and values.dtype == object else values for values in columns]
        np.testing.assert_allclose(module.load(predictor, path)(typed), answers, rtol=0, atol=tolerance, err_msg=name)
