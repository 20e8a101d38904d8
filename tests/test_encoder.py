import keras
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import kerasmlp
from kerasmlp.data.dataset import Examples
from kerasmlp.data.encoding import fit_encoding
from kerasmlp.engine.encoders import build_encoder
from kerasmlp.model.schema import Column, Schema

any_number = st.floats(width=32, allow_infinity=False, allow_subnormal=False) | st.just(np.nan)


def encoder_for(features, columns=(), linear=False):
    schema = Schema("table" if columns else "array", features.shape[1:], "regression", columns=columns)
    encoding = fit_encoding(Examples.whole(features.astype(np.float32), np.zeros(len(features))), schema, linear)
    encoder = build_encoder(encoding, features.shape[1])
    assert encoder.output_shape == (None, encoding.width)
    return lambda rows: keras.ops.convert_to_numpy(encoder(np.array(rows, np.float32)))


def test_numbers_are_filled_scaled_squashed_and_flagged_and_levels_are_one_hot():
    columns = (Column("size", "number"), Column("kind", "category", ("a", "b")))
    encode = encoder_for(np.array([[0, 1], [2, 2], [np.nan, 1], [6, 2], [4, 1], [3, 1]]), columns)
    # The median is 3 and, with the gap filled, the quartiles are 2.25 and 3.75.
    expected = [[4 / np.sqrt(1 + 16 / 9), 0, 0, 1], [0, 1, 0, 0]]
    np.testing.assert_allclose(encode([[9, 2], [np.nan, 0]]), expected, atol=1e-6)


def test_bins_rise_one_after_another():
    encode = encoder_for(np.linspace(0, 4, 129)[:, None])
    np.testing.assert_allclose((encode([[2.5]]) - encode([[-1]]))[0, 1:], [0.5, 0.5, 0.25, 0], atol=1e-6)


def test_a_constant_column_has_no_effect_and_a_rare_value_has():
    features = np.zeros((20_000, 400))
    features[7, 1] = 5
    changed = encoder_for(features)(np.eye(2, 400) * 5)
    assert (np.abs(changed).sum(axis=1) > 0).tolist() == [False, True]


@settings(max_examples=15)
@given(arrays(np.float32, (5, 2), elements=any_number), arrays(np.float32, (3, 2), elements=any_number), st.booleans())
def test_any_numbers_encode_to_finite_inputs(train, later, linear):
    assert np.isfinite(encoder_for(train, linear=linear)(np.vstack([train, later]))).all()


def test_a_weekly_pattern_carries_over_to_later_dates(tmp_path):
    days = pd.date_range("2021-01-01", periods=1000)
    frame = pd.DataFrame({"day": days, "open": days.day_of_week < 5})
    run = kerasmlp.train(frame[:900], "open", hidden=[32, 32], epochs=15, model_dir=tmp_path)
    assert run.evaluate(frame[900:])["accuracy"] == pytest.approx(1)
