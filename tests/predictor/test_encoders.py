"""What each kind of column becomes on its way into the first layer."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from support import initial_member, prepared

from kerasmlp.data import sources
from kerasmlp.network.principal_components import principal_components
from kerasmlp.predictor.member import encode
from kerasmlp.predictor.ops import NUMPY
from kerasmlp.settings.config import Reading
from kerasmlp.settings.hyperparameters import FROM_THE_DATA

any_number = st.floats(allow_infinity=False, allow_subnormal=False, min_value=-1e100, max_value=1e100) | st.just(np.nan)


def encoder_for(features, labels=None, **settings):
    if labels is None and "target" not in settings:
        labels = np.arange(len(features)) + 0.5
    run = prepared(features, labels, validation_split=0, **settings)
    predictor, member = run.data.predictor, initial_member(run)

    def encoded(source=None):
        rows = run.data.rows if source is None else next(sources.read_inputs(source, predictor.schema, Reading()))
        with np.errstate(all="ignore"):
            return encode(NUMPY, member.transforms, predictor.prepare(rows, training=source is None)).features[0]

    return encoded


def test_the_linear_model_gets_standard_scores_flags_and_one_hot_levels():
    encoded = encoder_for(pd.DataFrame({"size": [0, 2, np.nan, 6, 4, 3], "kind": list("ababaa")}), model="linear")
    deviation = np.std([0, 2, 3, 6, 4, 3])
    expected = [[6 / deviation, 0, 0, 1], [0, 1, 0, 0]]
    np.testing.assert_allclose(encoded(pd.DataFrame({"size": [9, np.nan], "kind": ["B", "new"]})), expected, atol=1e-6)


def test_a_constant_column_has_no_effect_and_a_rare_value_has():
    features = np.zeros((20_000, 400), np.float32)
    features[7, 1] = 5
    changed = encoder_for(features, model="linear")(np.eye(3, 400) * 5)
    assert (changed[0] == changed[2]).all() and (changed[1] != changed[2]).any()


@settings(max_examples=25)
@given(arrays(float, (5, 2), elements=any_number), arrays(float, (3, 2), elements=any_number), st.booleans())
def test_any_numbers_encode_to_finite_inputs(train, later, linear):
    assert np.isfinite(encoder_for(train, model="linear" if linear else "mlp")(np.vstack([train, later]))).all()


@pytest.mark.parametrize("offset", [1e6, 1.7e9, -4e12])
def test_a_large_offset_changes_nothing(offset):
    values = np.random.default_rng(0).normal(size=(100, 1))
    shifted, plain = (encoder_for(values + shift, model="linear")() for shift in (offset, 0))
    np.testing.assert_allclose(shifted, plain, atol=2e-3)


@pytest.mark.parametrize("sentinel", [9999999999, -3.4e38, 1e300])
@pytest.mark.parametrize("model", ["linear", "mlp"])
def test_one_huge_value_is_as_good_as_a_missing_one(sentinel, model):
    values = np.random.default_rng(0).normal(size=(150, 1))
    huge, missing = (encoder_for(np.vstack([values, [[last]]]), model=model)() for last in (sentinel, np.nan))
    np.testing.assert_allclose(huge[:, :2], missing[:, :2], atol=0.05)


def test_a_rows_target_means_do_not_depend_on_its_own_target():
    random = np.random.default_rng(0)
    frame, labels = pd.DataFrame({"shop": [f"s{n}" for n in np.arange(3000) % 600]}), random.normal(size=3000)
    swapped = labels.copy()
    swapped[[0, 1]] = labels[[1, 0]]
    before, after = (encoder_for(frame, each)() for each in (labels, swapped))
    np.testing.assert_allclose(before[:2], after[:2], atol=1e-3)
    assert np.abs(before[600::600] - after[600::600]).max() > 0.02


def test_a_rows_target_means_do_not_depend_on_its_groups_targets():
    random = np.random.default_rng(0)
    rows = np.arange(3000)
    frame = pd.DataFrame({"shop": [f"s{n}" for n in rows % 300], "visit": [f"v{n}" for n in rows % 600]})
    labels = random.normal(size=3000)
    # Two visits trade their targets, which leaves the targets' mean and spread as they were.
    traded = labels.copy()
    traded[0::600], traded[1::600] = labels[1::600], labels[0::600]
    before, after = (
        encoder_for(frame.assign(y=each), target="y", group="visit", model="linear")() for each in (labels, traded)
    )
    np.testing.assert_allclose(before[0::600], after[0::600], atol=0.01)
    assert np.abs(before - after).max() > 0.05


def test_principal_components_hold_the_variance_and_a_faint_mark_and_noise_gets_none():
    random = np.random.default_rng(0)
    marked = random.random(3000) < 0.5
    targets = np.where(marked, 1.0, -1.0)[:, None]
    pictures = random.normal(size=(3000, 10)) @ random.normal(size=(10, 300)) + 0.02 * random.normal(size=(3000, 300))
    pictures[marked, 7] += 0.1
    basis = principal_components(pictures.astype(np.float32), targets, FROM_THE_DATA)
    np.testing.assert_allclose(basis.T @ basis, np.eye(basis.shape[1]), atol=1e-3)
    assert basis.shape[1] <= 32 and np.linalg.norm(basis[7]) > 0.9
    assert np.square(pictures @ basis).sum() > 0.99 * np.square(pictures).sum()
    assert principal_components(random.normal(size=(3000, 300)).astype(np.float32), targets, FROM_THE_DATA) is None
