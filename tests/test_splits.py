import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from kerasmlp.data.splits import split_rows
from kerasmlp.settings.config import Config


def test_a_table_sorted_by_class_is_split_in_proportion():
    targets = np.repeat([0, 1, 2], [500, 400, 100])
    parts = split_rows(targets, "multiclass", Config(), False)
    assert [np.bincount(targets[rows]).tolist() for rows in parts] == [[360, 288, 72], [40, 32, 8], [100, 80, 20]]


def test_regression_holds_out_from_every_tenth_of_the_range():
    test = split_rows(np.arange(1000.0), "regression", Config(), False)[2]
    assert np.abs(np.bincount(test // 100) - 20).max() <= 1


def test_the_seed_alone_decides():
    first, again, other = (split_rows(np.arange(99) % 2, "binary", Config(seed=s), False)[2] for s in (1, 1, 2))
    assert first.tolist() == again.tolist() != other.tolist()


def test_test_data_and_zero_shares_hold_nothing_out():
    parts = split_rows(np.array([0, 1, 1, 0]), "binary", Config(validation_split=0), True)
    assert [rows.tolist() for rows in parts] == [[0, 1, 2, 3], [], []]


@given(st.lists(st.integers(0, 30), min_size=1, max_size=200), st.floats(0, 0.99), st.floats(0, 0.99))
def test_splits_cover_the_rows_keep_groups_whole_and_train_on_every_class(groups, validation, test):
    groups = np.array(groups)
    targets = groups % 7
    parts = split_rows(targets, "multiclass", Config(validation_split=validation, test_split=test), False, groups)
    assert sorted(np.concatenate(parts)) == list(range(len(groups)))
    assert sum(len(set(groups[rows])) for rows in parts) == len(set(groups))
    assert set(targets[parts[0]]) == set(targets)
