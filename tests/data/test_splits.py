import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kerasmlp.data.hashes import row_hashes
from kerasmlp.data.splits import split
from kerasmlp.errors import UserError
from kerasmlp.predictor.rows import Rows
from kerasmlp.predictor.schema import Schema
from kerasmlp.settings.config import Config


def splits_of(targets, values=None, groups=None, time=None, has_test_data=False, **settings):
    classes = tuple(range(targets.max() + 1)) if targets.dtype.kind == "i" else ()
    names = {"group": groups is not None and "who" or None, "time": time is not None and "when" or None}
    schema = Schema("array", (1,), "multiclass" if classes else "regression", classes, **names)
    values = np.arange(len(targets), dtype=float) if values is None else values
    rows = Rows.whole(schema, values[:, None], targets, groups=groups, time=time)
    return split(rows, row_hashes(rows), Config(**settings), has_test_data)


def test_a_table_sorted_by_class_is_split_in_proportion():
    targets = np.repeat([0, 1, 2], [500, 400, 100])
    one, folded = splits_of(targets, effort="low"), splits_of(targets)
    parts = [one.train(0), one.validation(0), one.test]
    assert [np.bincount(targets[rows]).tolist() for rows in parts] == [[360, 288, 72], [40, 32, 8], [100, 80, 20]]
    assert [np.bincount(targets[folded.validation(fold)]).tolist() for fold in range(5)] == [[80, 64, 16]] * 5
    assert folded.test.tolist() == one.test.tolist()


def test_regression_holds_out_from_every_tenth_of_the_range():
    assert np.abs(np.bincount(splits_of(np.arange(1000.0)).test // 100) - 20).max() <= 1


def test_the_split_seed_decides_and_follows_the_seed():
    seeds = ({"seed": 1}, {"seed": 2, "split_seed": 1}, {"seed": 2})
    first, again, other = (splits_of(np.arange(99) % 2, **each).folds.tolist() for each in seeds)
    assert first == again != other


def test_test_data_and_zero_shares_hold_nothing_out():
    splits = splits_of(np.array([0, 1, 1, 0]), has_test_data=True, validation_split=0)
    assert (splits.trained.tolist(), splits.count, len(splits.test)) == ([0, 1, 2, 3], 0, 0)


@given(st.lists(st.integers(0, 60), min_size=1, max_size=100), st.none() | st.floats(0, 0.99), st.floats(0, 0.99))
def test_duplicates_stay_together_and_every_class_is_trained_on(values, validation, test):
    values = np.array(values + list(range(100, 200)))
    splits = splits_of(values % 7, values.astype(float), validation_split=validation, test_split=test)
    assert len(set(zip(values, splits.folds, strict=True))) == len(set(values))
    assert set(values[splits.trained] % 7) == set(range(7))


def test_rows_that_must_repeat_are_split_like_any_other():
    values = np.arange(400) % 4
    assert set(values[splits_of(values % 2, values.astype(float)).test]) == {0, 1, 2, 3}


@given(st.integers(0, 1000), st.sampled_from(["low", "medium"]))
def test_a_group_is_on_one_side_of_every_split(seed, effort):
    random = np.random.default_rng(seed)
    groups = random.integers(0, 40, 600)
    splits = splits_of(random.normal(size=600), groups=groups, effort=effort, seed=seed)
    assert len(set(zip(groups, splits.folds, strict=True))) == 40
    assert 60 < len(splits.test) < 180 and splits.count == (1 if effort == "low" else 5)


@given(st.integers(0, 1000), st.sampled_from(["low", "medium"]))
def test_the_latest_rows_test_and_the_latest_of_the_rest_are_trained_on(seed, effort):
    random = np.random.default_rng(seed)
    time = random.integers(0, 200, 600).astype(float)
    splits = splits_of(random.normal(size=600), time=time, effort=effort)
    rest = np.setdiff1d(np.arange(600), splits.test)
    assert time[splits.test].min() > time[rest].max() == time[splits.trained].max()
    assert len(set(zip(time, splits.folds, strict=True))) == len(set(time))
    assert np.count_nonzero(np.diff(splits.folds[np.argsort(time)])) == 5


@pytest.mark.parametrize("role", ["groups", "time"])
def test_a_column_with_too_few_values_to_split_by_is_named(role):
    with pytest.raises(UserError, match="'wh(o|en)' has too few"):
        splits_of(np.arange(100.0), **{role: np.arange(100) // 95})
