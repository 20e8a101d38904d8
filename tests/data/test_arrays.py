"""Arrays in memory and in NumPy's files."""

import dataclasses
import mmap
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst
from scipy import sparse

from kerasmlp.data import arrays
from kerasmlp.errors import UserError
from kerasmlp.predictor.schema import Schema
from kerasmlp.settings.config import Config

X = np.random.default_rng(0).integers(0, 256, (60, 4, 5), dtype=np.uint8)
Y = np.arange(60) % 3
PICTURES = Schema("pictures", (4, 5, 1), "multiclass", (0, 1, 2))


def train(source):
    return arrays.read_training(source, Config())[0]


def read(source, schema=PICTURES):
    return np.concatenate([chunk.values for chunk in arrays.read_inputs(source, schema, Config())])


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("names", [("x", "y"), ("X", "y"), ("images", "labels"), ("x_train", "y_train"), ("b", "a")])
def test_an_npz_file_gives_each_row_once_with_its_label(tmp_path, save, names):
    save(tmp_path / "a.npz", **{names[1]: Y, names[0]: np.asfortranarray(X)})
    data = train(tmp_path / "a.npz")
    np.testing.assert_array_equal(data.read_features(), X)
    np.testing.assert_array_equal(data.read_targets(), Y)
    np.testing.assert_array_equal(read(tmp_path / "a.npz", data.schema), X)


def test_a_file_like_keras_mnist_keeps_its_test_rows(tmp_path):
    path = tmp_path / "a.npz"
    np.savez(path, x_train=X[:50], y_train=Y[:50], x_test=X[50:], y_test=Y[50:])
    data, test = arrays.read_training(path, Config())
    assert len(data) == 50
    for rows in (test, arrays.read_labelled(path, data.schema, Config())):
        np.testing.assert_array_equal(rows.read_features(), X[50:])


@pytest.mark.parametrize(
    ("x", "source"),
    [
        (X.astype(float), "pictures"),
        (X.reshape(60, 20), "pictures"),
        (X.reshape(60, 20).astype(int), "array"),
        (X / 255, "array"),
        (X * 1e60, "array"),
        (X % 3, "array"),
        (X.reshape(60, 20) % 3, "array"),
        (X > 127, "array"),
        (X.astype(int) - 1, "array"),
        (np.where(X > 9, X, np.nan), "array"),
    ],
)
def test_a_model_accepts_the_values_that_it_was_trained_on(x, source):
    data = train((x.tolist() if source == "array" else x, Y))
    assert (data.schema.source, data.schema.input_shape) == (source, x.shape[1:])
    assert (data.values.dtype == np.uint8) == (source == "pictures")
    np.testing.assert_allclose(read(x, data.schema), x, rtol=1e-6)


@pytest.mark.parametrize("y", [np.eye(3)[Y], Y[:, None], list(Y), np.array(["a", "b", "c"])[Y]])
def test_targets_may_be_one_hot_a_column_or_text(y):
    np.testing.assert_array_equal(train((X, y)).targets, Y)


@pytest.mark.parametrize(("dtype", "offset"), [("f8", 1e12), ("i8", 10**15), ("i4", 2**30), ("f8", -1e14), ("f4", 0)])
def test_no_difference_is_lost(dtype, offset):
    x = (offset + np.arange(60)).astype(dtype)[:, None]
    data = train((x, Y))
    assert data.values.dtype == ("f4" if dtype == "f4" else "f8")
    assert data.read_features().tolist() == read(x, data.schema).tolist() == x.tolist()
    assert np.shares_memory(data.values, x) == (x.dtype.kind == "f")


@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.coo_array, sparse.lil_matrix])
def test_sparse_and_dense_rows_suit_either_model(tmp_path, form):
    x = np.where(X > 200, X, 0).reshape(60, 20).astype(int)
    data, dense = train((form(x), Y)), train((x, Y))
    assert (data.schema.source, data.values.format, data.values.dtype) == ("sparse", "csr", np.float32)
    sparse.save_npz(tmp_path / "x.npz", form(x).tocsc())
    for source in (x, form(x), tmp_path / "x.npz"):
        [chunk] = arrays.read_inputs(source, data.schema, Config())
        np.testing.assert_array_equal(chunk.read_features().toarray(), x)
        np.testing.assert_array_equal(read(source, dense.schema), x)
    with pytest.raises(UserError, match="NaN"):
        train((form(x * np.nan), Y))


def test_a_sparse_matrix_is_never_made_dense():
    x = sparse.csr_array((np.ones(60), (np.arange(60), np.arange(60) * 10**7)), (60, 2 * 10**9))
    data = train((x, Y))
    assert data.values.nnz == sum(chunk.values.nnz for chunk in arrays.read_inputs(x, data.schema, Config())) == 60


def test_deep_levels_are_scaled_as_the_training_pictures_were():
    schema = dataclasses.replace(PICTURES, pixel_range=(100, 610))
    np.testing.assert_array_equal(read(100 + 2 * X.astype(np.uint16), schema)[..., 0], X)


def test_a_full_temporary_folder_is_named(tmp_path, monkeypatch):
    np.savez(tmp_path / "a.npz", x=X, y=Y)
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda: Path("/dev/full").open("wb"))  # noqa: SIM115
    with pytest.raises(UserError, match="No space.*TMPDIR"):
        train(tmp_path / "a.npz")


@pytest.mark.parametrize(
    ("pair", "message"),
    [
        ((X, Y[:9]), "60 examples and 9 targets"),
        ((X, np.ones((60, 3))), "one-hot"),
        (([[1, 2], [3]], [0, 1]), "rows of one shape"),
        (([["a"], ["b"]], [0, 1]), "must be numbers"),
        (([[1.0], [np.inf]], [0, 1]), "infinity"),
        (([], []), "no examples"),
        (X, "pair"),
    ],
)
def test_bad_arrays_are_refused(pair, message):
    with pytest.raises(UserError, match=message):
        train(pair)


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
            train(tmp_path / f"{name}.npz")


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
    monkeypatch.setattr(arrays, "WINDOW_BYTES", 1600)
    x = np.concatenate([X, np.ones_like(X)])
    np.save(tmp_path / "x.npy", x)
    chunks = [chunk.values for chunk in arrays.read_inputs(tmp_path / "x.npy", PICTURES, Config())]
    assert max(chunk.nbytes for chunk in chunks) == 200
    np.testing.assert_array_equal(np.concatenate(chunks), x[..., None])
    np.savez(tmp_path / "x.npz", x=np.tile(x, (1, 2, 2)).astype(float), y=np.tile(Y, 2))
    data = train(tmp_path / "x.npz")
    assert isinstance(data.values.base, mmap.mmap)
    np.testing.assert_array_equal(data.read_features(), np.tile(x, (1, 2, 2)))
