import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kerasmlp.data.folds import ALWAYS_TRAINED, RESERVED
from kerasmlp.data.hashes import row_hashes
from kerasmlp.data.repeats import chance_of_repeat
from kerasmlp.data.splits import Splitter
from kerasmlp.errors import UserError
from kerasmlp.predictor.rows import Rows
from kerasmlp.predictor.schema import Schema
from kerasmlp.settings.config import Config


def splits_of(targets, values=None, groups=None, time=None, weights=None, has_test_data=False, **settings):
    classes = tuple(range(targets.max() + 1)) if targets.dtype.kind == "i" else ()
    names = {"group": groups is not None and "who" or None, "time": time is not None and "when" or None}
    values = np.arange(len(targets), dtype=float) if values is None else values
    values = values.reshape(len(values), -1)
    schema = Schema("array", values.shape[1:], "multiclass" if classes else "regression", classes, **names)
    rows = Rows.whole(schema, values, targets, groups=groups, time=time, weights=weights)
    hashes = row_hashes(rows)
    return Splitter(Config(**settings), has_test_data, chance_of_repeat(rows, hashes)).split(rows, hashes)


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
    # Every member trains on the latest of them.
    assert (splits.folds[time == time[rest].max()] == ALWAYS_TRAINED).all()
    assert splits.count == (1 if effort == "low" else 5)


@given(st.integers(2, 60), st.integers(1, 6), st.integers(0, 1000))
def test_copies_stay_together_however_many_there_are(copies, columns, seed):
    random = np.random.default_rng(seed)
    original = np.tile(np.arange(200), copies)
    splits = splits_of(random.integers(0, 2, 200)[original], random.normal(size=(200, columns))[original])
    assert len(set(zip(original, splits.folds, strict=True))) == 200


def test_rows_that_are_equal_by_chance_are_split_like_any_other():
    random = np.random.default_rng(0)
    cells = random.integers(0, 4, (3000, 3)).astype(float)
    # The same few products come again and again, each with its own measurements and either label.
    products = random.normal(size=(50, 5))[random.integers(0, 50, 3000)]
    for values, targets in ((cells, cells.sum(axis=1).astype(int) % 2), (products, random.integers(0, 2, 3000))):
        splits = splits_of(targets, values)
        assert {tuple(row) for row in values[splits.test]} == {tuple(row) for row in values[splits.trained]}


def test_a_count_is_divided_as_so_many_rows_would_be():
    cells = np.array([[a, b, label] for a in range(5) for b in range(5) for label in (0, 1)])
    splits = splits_of(cells[:, 2], cells[:, :2].astype(float), weights=np.full(50, 600.0))
    np.testing.assert_allclose(np.bincount(splits.pieces.rows, splits.pieces.shares), 1)
    assert len(splits.test) == 50 and splits.count == 5
    np.testing.assert_allclose(splits.pieces.shares[splits.test], 0.2, atol=0.06)


def test_a_weighted_row_that_chance_would_not_repeat_stays_whole():
    random = np.random.default_rng(0)
    splits = splits_of(random.integers(0, 2, 300), random.normal(size=(300, 4)), weights=np.full(300, 60.0))
    assert splits.pieces is None and len(splits.test) == 60


@given(st.integers(3, 12), st.sampled_from(["groups", "time"]), st.sampled_from(["low", "medium"]), st.booleans())
def test_few_groups_or_periods_still_split(count, role, effort, has_classes):
    random = np.random.default_rng(count)
    units = random.integers(0, count, 600)
    targets = random.integers(0, 3, 600) if has_classes else random.normal(size=600)
    splits = splits_of(targets, effort=effort, **{role: units})
    assert len(splits.test) and splits.count and len(splits.train(0))
    assert len(set(zip(units, splits.folds, strict=True))) == count


def test_a_huge_group_is_always_trained_on_and_the_others_fill_the_folds_evenly():
    groups = np.repeat(np.arange(41), [900] + [5] * 40)
    splits = splits_of(np.random.default_rng(0).normal(size=1100), groups=groups, test_split=0)
    assert (splits.folds[:900] == ALWAYS_TRAINED).all()
    assert np.bincount(splits.folds[900:]).tolist() == [40] * 5


def test_with_groups_and_time_the_test_rows_are_later_and_some_of_their_groups_are_kept_from_training():
    shops, weeks = np.arange(1000) % 20, np.arange(1000) // 20
    splits = splits_of(np.random.default_rng(0).normal(size=1000), groups=shops, time=weeks)
    assert set(weeks[splits.test]) == set(range(40, 50))
    unseen = set(shops[splits.folds == RESERVED])
    assert len(unseen) == 6 and not unseen & set(shops[splits.trained])
    refit = splits.for_refit(shops.astype(np.uint64))
    assert len(refit.trained) == 1000 and len(set(zip(shops, refit.folds, strict=True))) == 20


def test_groups_that_each_hold_a_class_of_their_own_cannot_be_split():
    with pytest.raises(UserError, match="--group=who"):
        splits_of(np.arange(90) % 3, groups=np.arange(90) % 3)
