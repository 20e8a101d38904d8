"""Arrays in memory and in NumPy's files."""

import mmap

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

from kerasmlp.data import arrays, dataset
from kerasmlp.settings.config import Config
from kerasmlp.errors import UserError
from kerasmlp.model.schema import Schema

X = np.random.default_rng(0).integers(0, 256, (60, 4, 5), dtype=np.uint8)
Y = np.arange(60) % 3
PICTURES = Schema("pictures", (4, 5, 1), "multiclass", (0, 1, 2))


def read(source, schema=PICTURES):
    return np.concatenate([piece.features for piece in arrays.read_inputs(source, schema)])


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("names", [("x", "y"), ("X", "y"), ("images", "labels"), ("x_train", "y_train"), ("b", "a")])
def test_an_npz_file_gives_each_row_once_with_its_label(tmp_path, save, names):
    save(tmp_path / "a.npz", **{names[1]: Y, names[0]: np.asfortranarray(X)})
    data = arrays.load(tmp_path / "a.npz", None, Config())
    parts = (data.train, data.validation, data.test)
    assert sorted(np.concatenate([part.rows for part in parts])) == list(range(60))
    assert isinstance(data.train.features.base, mmap.mmap)
    for part in parts:
        np.testing.assert_array_equal(part.read_features(), X[part.rows])
        np.testing.assert_array_equal(part.read_targets(), Y[part.rows])
    np.testing.assert_array_equal(read(tmp_path / "a.npz", data.schema), X)


def test_a_file_like_keras_mnist_keeps_its_test_rows(tmp_path):
    path = tmp_path / "a.npz"
    np.savez(path, x_train=X[:50], y_train=Y[:50], x_test=X[50:], y_test=Y[50:])
    data = arrays.load(path, None, Config())
    assert len(data.train) + len(data.validation) == 50
    for features in (data.test.read_features(), arrays.read_examples(path, data.schema).read_features()):
        np.testing.assert_array_equal(features, X[50:])
    with pytest.raises(UserError, match="--test_split"):
        arrays.load(path, None, Config(test_split=0.3))


@pytest.mark.parametrize(
    ("x", "source"),
    [
        (X.astype(float), "pictures"),
        (X.reshape(60, 20), "pictures"),
        (X.reshape(60, 20).astype(int), "array"),
        (X / 255, "array"),
        (X > 127, "array"),
        (X.astype(int) - 1, "array"),
        (np.where(X > 9, X, np.nan), "array"),
    ],
)
def test_a_model_accepts_the_values_that_it_was_trained_on(x, source):
    data = arrays.load((x.tolist() if source == "array" else x, Y), None, Config())
    assert (data.schema.source, data.schema.input_shape) == (source, x.shape[1:])
    assert data.train.features.dtype == (np.uint8 if source == "pictures" else np.float32)
    np.testing.assert_allclose(read(x, data.schema), x, rtol=1e-6)


@pytest.mark.parametrize("y", [np.eye(3)[Y], Y[:, None], list(Y), np.array(["a", "b", "c"])[Y]])
def test_targets_may_be_one_hot_a_column_or_text(y):
    np.testing.assert_array_equal(arrays.load((X, y), None, Config()).train.targets, Y)


def test_duplicates_stay_on_one_side_unless_they_are_all_there_is():
    data = arrays.load((np.tile(X, (3, 1, 1)), np.tile(Y, 3)), None, Config())
    assert len(data.test) and not set(data.train.rows % 60) & {*data.test.rows % 60, *data.validation.rows % 60}
    truth_table = np.tile([[0, 0], [0, 1], [1, 0], [1, 1]], (25, 1))
    data = arrays.load((truth_table, truth_table.sum(axis=1) % 2), None, Config())
    assert len(data.test) == 20 and set(data.train.rows % 4) == {0, 1, 2, 3}


@pytest.mark.parametrize(
    ("pair", "message"),
    [
        ((X, Y[:9]), "60 examples and 9 targets"),
        ((X, np.ones((60, 3))), "one-hot"),
        (([[1, 2], [3]], [0, 1]), "rows of one shape"),
        (([["a"], ["b"]], [0, 1]), "must be numbers"),
        (([[1.0], [np.inf]], [0, 1]), "infinity"),
        (([[1.0], [1e60]], [0, 1]), "infinity"),
        (([], []), "no examples"),
        (X, "pair"),
    ],
)
def test_bad_arrays_are_refused(pair, message):
    with pytest.raises(UserError, match=message):
        arrays.load(pair, None, Config())


def test_bad_files_are_refused(tmp_path):
    np.savez(tmp_path / "objects.npz", x=np.array([{}, {}]), y=[0, 1])
    np.savez(tmp_path / "unclear.npz", a=Y, b=Y)
    np.savez(tmp_path / "empty.npz", x=X[:0], y=Y[:0])
    (tmp_path / "cut.npz").write_bytes((tmp_path / "unclear.npz").read_bytes()[:500])
    messages = {
        "objects": "Python objects",
        "unclear": "a, b",
        "empty": "no examples",
        "cut": "cut",
        "absent": "absent",
    }
    for name, message in messages.items():
        with pytest.raises(UserError, match=message):
            arrays.load(tmp_path / f"{name}.npz", None, Config())


@given(
    x=npst.arrays(np.uint8, st.tuples(st.integers(1, 6), st.just(4), st.just(5))).filter(lambda x: x.max() != 1),
    form=st.sampled_from([(4, 5), (4, 5, 1), (20,)]),
    dtype=st.sampled_from(["u1", "i8", ">f4", "f2"]),
)
def test_every_accepted_layout_gives_the_same_pixels(x, form, dtype):
    given_rows = x.reshape(-1, *form).astype(dtype)
    features = read(given_rows[0] if len(x) == 1 else given_rows)
    assert features.dtype == np.uint8
    np.testing.assert_array_equal(features, x[..., None])


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (X / 255, "Multiply it by 255"),
        (X > 127, "Multiply it by 255"),
        (X - 10.0, "runs from -10"),
        (X * 2.0, "to 510"),
        (X * np.nan, "NaN"),
        (X.transpose(0, 2, 1), r"\(N, 4, 5, 1\).*\(60, 5, 4\)"),
    ],
)
def test_wrong_pixels_are_refused(x, message):
    with pytest.raises(UserError, match=message):
        read(x)


def test_a_large_file_comes_in_pieces_and_is_judged_whole(tmp_path, monkeypatch):
    for module in (arrays, dataset):
        monkeypatch.setattr(module, "WINDOW_BYTES", 200)
    x = np.concatenate([X, np.ones_like(X)])
    np.save(tmp_path / "x.npy", x)
    pieces = [piece.features for piece in arrays.read_inputs(tmp_path / "x.npy", PICTURES)]
    assert max(piece.nbytes for piece in pieces) == 200
    np.testing.assert_array_equal(np.concatenate(pieces), x[..., None])
