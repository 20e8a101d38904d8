"""kerasmlp from Python."""

import copy
import os
import pickle
import random
import signal

import keras
import numpy as np
import pandas as pd
import pytest
from support import PENGUINS, blob_pictures

import kerasmlp


def test_builders_give_sequential_models_for_stock_fit():
    pictures, labels = blob_pictures(300)
    assert kerasmlp.build_linear((28, 28, 1), 10).count_params() == 7850
    model = kerasmlp.build_mlp((8, 8, 1), 3, hidden=[32, 16], activation="gelu", dropout=0.1, seed=0)
    assert type(model) is keras.Sequential
    model.compile(keras.optimizers.Adam(0.01), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    losses = model.fit(pictures / 255 - 0.5, labels, epochs=5, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 2


@pytest.mark.parametrize("options", [{}, {"initializer": "he_normal"}])
def test_a_builders_seed_fixes_its_weights(options):
    first, again, other = (kerasmlp.build_mlp(5, 2, [4], seed=seed, **options).get_weights() for seed in (1, 1, 2))
    np.testing.assert_equal(again, first)
    assert (other[0] != first[0]).all()


def test_training_on_arrays_leaves_no_trace_but_its_folder(tmp_path, capsys):
    def global_state():
        handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
        policy = keras.config.dtype_policy().name
        return dict(os.environ), random.getstate(), np.random.get_state()[1].tolist(), handlers, policy

    features = np.random.default_rng(0).normal(size=(400, 3))
    labels = features[:, 0] * features[:, 1] > 0
    # Importing TensorFlow sets variables of its own.
    train, _ = kerasmlp.train, kerasmlp.fit
    before = global_state()
    run = train(features, labels, effort="low", epochs=20, precision="bfloat16", model_dir=tmp_path, verbose=False)
    assert global_state() == before
    assert capsys.readouterr() == ("", "")
    assert run.predict(features).dtype == bool
    is_right = (run.predict(features) == labels)[run.folder.read_splits().test]
    assert run.evaluate(features, labels)["accuracy"] == is_right.mean() > 0.9
    with pytest.raises(kerasmlp.UserError, match="passed from Python"):
        run.evaluate()


def test_a_dataframe_predicts_as_its_file_does(multiclass_run):
    frame = pd.read_csv(PENGUINS)
    np.testing.assert_array_equal(
        multiclass_run.predict_proba(frame.iloc[:, ::-1]), multiclass_run.predict_proba(PENGUINS)
    )
    assert np.mean(multiclass_run.predict(frame) == frame["species"]) > 0.97
    assert multiclass_run.evaluate() == multiclass_run.metrics["test"]


def test_a_run_can_be_copied_and_pickled_and_outlives_a_change_of_folder(multiclass_run, monkeypatch):
    monkeypatch.chdir(multiclass_run.model_dir.parent)
    run = kerasmlp.load(multiclass_run.model_dir.name)
    monkeypatch.chdir("/")
    assert run.model.count_params() and "Test accuracy" in repr(run)
    for other in (copy.deepcopy(run), pickle.loads(pickle.dumps(run))):
        np.testing.assert_array_equal(other.predict_proba(PENGUINS), run.predict_proba(PENGUINS))
        assert other.evaluate() == run.metrics["test"]


def test_unseen_and_far_out_values_give_finite_predictions(regression_run):
    frame = pd.read_csv(PENGUINS).head(3).assign(island="Atlantis", bill_length_mm=[1e38, -1e38, np.nan])
    assert np.isfinite(regression_run.predict(frame)).all()


def test_any_column_name_and_level_survives_in_the_saved_model(tmp_path):
    draw = np.random.default_rng(0)
    levels = draw.choice(["[UNK]", "two\nlines", "é"], 120)
    frame = pd.DataFrame({"a/b": draw.normal(size=120), "a_b": draw.normal(size=120), "network": levels})
    run = kerasmlp.train(frame, frame["a/b"] + (levels == "é"), hidden=8, epochs=3, model_dir=tmp_path)
    raw = {name: keras.ops.convert_to_tensor(frame[name].tolist()) for name in frame}
    np.testing.assert_allclose(run.model(raw)[:, 0], run.predict(frame), atol=1e-5)


def test_probabilities_are_calibrated_despite_smoothing(tmp_path):
    draw = np.random.default_rng(0)
    features = draw.normal(size=(6000, 2))
    truth = 1 / (1 + np.exp(-3 * features[:, 0]))
    run = kerasmlp.train(features, draw.random(6000) < truth, model="linear", label_smoothing=0.4, model_dir=tmp_path)
    assert np.abs(run.predict_proba(features)[:, 1] - truth).mean() < 0.03


def test_a_mistyped_setting_is_named():
    with pytest.raises(kerasmlp.UserError, match="Did you mean 'epochs'"):
        kerasmlp.train(epoch=3)
