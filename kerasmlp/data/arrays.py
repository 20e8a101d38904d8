"""Features and targets given as arrays, dense or sparse, in memory or in NumPy's files."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from kerasmlp.data import array_files
from kerasmlp.data.description import describe
from kerasmlp.data.pictures import pixels
from kerasmlp.data.targets import encode_targets, infer_task
from kerasmlp.errors import UserError
from kerasmlp.predictor.rows import WINDOW_BYTES, Rows, spool
from kerasmlp.predictor.schema import Schema
from kerasmlp.settings.config import Config, Reading

# Whole numbers that stay at or below this are taken for codes or counts, and not for pixels.
MAX_CODE = 15


def read_training(source: Any, config: Config) -> tuple[Rows, Rows | None]:
    """Read an .npz file or a pair (features, targets), and infer its schema. Also return a file's own test rows."""
    x, y, test_pair = _open_training(source)
    if x.ndim == 1:
        x = x.reshape(-1, 1)
    y = read_labels(y, x.shape[0], config.task)
    task, classes = infer_task(y, config.task, "y", config.positive)
    schema = Schema(_infer_source(x), x.shape[1:], task, classes)
    own_test = read_labelled(test_pair, schema, config) if test_pair and not config.test_data else None
    rows = Rows.whole(schema, _convert_all(x, schema), encode_targets(y, task, classes, "y"))
    return describe(rows, own_test, str(source) if isinstance(source, Path) else "the arrays")


def read_stored(source: Any, schema: Schema, config: Config) -> tuple[Rows, Rows | None]:
    """Return the rows that `read_training` gave when it inferred `schema` from this source."""
    x, y, test_pair = _open_training(source)
    x = _require_shape(x, schema.input_shape)
    targets = encode_targets(read_labels(y, x.shape[0], "auto"), schema.task, schema.classes, "y")
    own_test = read_labelled(test_pair, schema, config) if test_pair and not config.test_data else None
    return Rows.whole(schema, _convert_all(x, schema), targets), own_test


def read_labelled(source: Any, schema: Schema, reading: Reading) -> Rows:
    """Read an .npz file or a pair (features, targets) in the form of `schema`."""
    x, y = _unpack(array_files.read_scoring_pair(source) if isinstance(source, Path) else source)
    x = _require_shape(x, schema.input_shape)
    targets = encode_targets(read_labels(y, x.shape[0], schema.task), schema.task, schema.classes, "y")
    return Rows.whole(schema, _convert_all(x, schema), targets)


def read_inputs(source: Any, schema: Schema, reading: Reading, keep: Sequence[str] = ()) -> Iterator[Rows]:
    """Check the features in an array or a file, and return them a chunk at a time in the form of `schema`."""
    if keep:
        raise UserError("--keep copies a table's columns, and an array has none. Predictions come in the rows' order.")
    x = _as_numbers(array_files.read_features(source) if isinstance(source, Path) else source)
    x = _require_shape(x, schema.input_shape)
    _check_values(x, schema)
    chunks = _chunks(x, as_dense=schema.source != "sparse")
    return (Rows.whole(schema, _convert(chunk, schema)) for chunk in chunks)


def _open_training(source: Any) -> tuple[Any, Any, array_files.Pair | None]:
    pair, test_pair = array_files.read_pairs(source) if isinstance(source, Path) else (source, None)
    x, y = _unpack(pair)
    return x, y, test_pair


def _unpack(pair: Any) -> tuple[Any, Any]:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise UserError("Labelled arrays come as a pair: (features, targets).")
    features, targets = pair
    return _as_numbers(features), targets


def _is_sparse(x: Any) -> bool:
    return hasattr(x, "tocsr")


def _as_numbers(values: Any) -> Any:
    """Return the features as a numeric array or a CSR matrix with at least one example."""
    try:
        if _is_sparse(values):
            x = values.tocsr()
        elif isinstance(values, np.memmap) and values.mode == "r":
            # A read-only mapping stays one, so that its pages can be handed back as it is read.
            x = values
        else:
            x = np.asarray(values)
        if x.dtype == object:
            x = x.astype(np.float64)
    except (ValueError, TypeError) as error:
        raise UserError(f"The features must be numbers, in rows of one shape: {error}") from None
    if x.dtype.kind not in "biuf":
        raise UserError(f"The features must be numbers, not {x.dtype}. Give text and dates as a table.")
    if not x.ndim or 0 in x.shape:
        raise UserError(f"The features have the shape {x.shape}, which holds no examples.")
    return x


def read_labels(values: Any, count: int, task: str) -> np.ndarray:
    """Return targets of shape (count,), from a vector, a column or, unless `task` is regression, one-hot rows."""
    try:
        y = np.atleast_1d(values.toarray() if _is_sparse(values) else np.asarray(values))
    except ValueError:
        raise UserError("The targets have rows of different lengths. Give one label or number an example.") from None
    if len(y) != count:
        raise UserError(f"There are {count:,} examples and {len(y):,} targets. Give one target an example.")
    if y.size == count:
        return y.ravel()
    if y.ndim == 2 and task != "regression" and ((y == 0) | (y == 1)).all() and (y.sum(axis=1) == 1).all():
        return y.argmax(axis=1)
    raise UserError(f"The targets have the shape {y.shape}. Give one label or number an example, or one-hot rows.")


def _infer_source(x: Any) -> Literal["sparse", "pictures", "array"]:
    if _is_sparse(x):
        return "sparse"
    return "pictures" if _are_pixels(x) else "array"


def _are_pixels(x: np.ndarray) -> bool:
    """Whether the values are whole and use much of the range from 0 to 255, unlike codes and counts."""
    if x.ndim == 2 and x.dtype == np.uint8:
        # With no height and width as evidence, most columns must reach the upper half of the range.
        column_maxima = np.max([chunk.max(axis=0) for chunk in _chunks(x)], axis=0)
        return bool(np.median(column_maxima) > 127)
    if x.ndim not in (3, 4):
        return False
    low, high = _range(x)
    if not (low >= 0 and MAX_CODE < high <= 255):
        return False
    return all((chunk == chunk.astype(np.uint8)).all() for chunk in _chunks(x))


def _require_shape(x: Any, shape: tuple[int, ...]) -> Any:
    """Refuse examples that cannot be reshaped to `shape`, and give a single example its batch axis."""
    accepted = [shape, (*shape, 1), (math.prod(shape),)]
    if shape[-1] == 1:
        accepted.append(shape[:-1])
    if x.shape[1:] in accepted:
        return x
    if x.shape in accepted:
        return _as_numbers(x.reshape(1, -1))
    expected = ", ".join(map(str, shape))
    raise UserError(f"The model takes an array of shape (N, {expected}), or one example alone, not {x.shape}.")


def _convert_all(x: Any, schema: Schema) -> Any:
    """Check and convert all the rows. They are not copied if they need not be, and a large copy goes to disk."""
    _check_values(x, schema)
    if schema.source == "sparse":
        return _convert(x, schema)
    shape = (x.shape[0], *schema.input_shape)
    dtype = _dtype(x, schema)
    if isinstance(x, np.memmap) and (x.shape, x.dtype) == (shape, dtype) and x.flags.c_contiguous:
        return x
    needs_no_copy = type(x) is np.ndarray and x.dtype == dtype
    if needs_no_copy or math.prod(shape) * dtype.itemsize <= WINDOW_BYTES:
        return _convert(x, schema)
    return spool((_convert(chunk, schema) for chunk in _chunks(x)), dtype, shape)


def _check_values(x: Any, schema: Schema) -> None:
    """Refuse bad values before any row is used."""
    if schema.source == "pictures":
        if not schema.pixel_range:
            _require_pixels(*_range(x))
        return
    for values in [x.data] if _is_sparse(x) else _chunks(x):
        if schema.source == "sparse" and not (np.abs(values) <= np.finfo(np.float32).max).all():
            raise UserError("Sparse features cannot hold NaN, infinity or a number above 3.4e38. Use 0 for missing.")
        if np.isinf(values).any():
            raise UserError("The features hold infinity. Use NaN for a missing value.")


def _convert(x: Any, schema: Schema) -> Any:
    """Return the rows with the type that `Rows.values` has, in the shape (rows, *schema.input_shape)."""
    if schema.source == "sparse":
        matrix = array_files.scipy_sparse().csr_matrix(x.astype(np.float32).reshape(x.shape[0], -1))
        matrix.sum_duplicates()
        return matrix
    x = x.toarray() if _is_sparse(x) else x
    if schema.source == "pictures" and x.dtype != np.uint8:
        x = pixels.to_eight_bits(x, schema.pixel_range or (0, 255))
    return np.asarray(x, _dtype(x, schema)).reshape(-1, *schema.input_shape)


def _require_pixels(low: float, high: float) -> None:
    if math.isnan(low):
        raise UserError("The array holds NaN, but the model takes pixels from 0 to 255. Fill in the missing ones.")
    if low < 0 or high > 255:
        raise UserError(f"The array runs from {low:g} to {high:g}, but the model takes unscaled pixels from 0 to 255.")
    if 0 < high <= 1:
        raise UserError("The array is scaled to 0-1, but the model takes pixels from 0 to 255. Multiply it by 255.")


def _range(x: Any) -> tuple[float, float]:
    ends = np.array([(chunk.min(), chunk.max()) for chunk in _chunks(x)], np.float64)
    return float(ends.min()), float(ends.max())


def _chunks(x: Any, as_dense: bool = True) -> Iterator[Any]:
    """Yield the rows in chunks of bounded size. A sparse matrix that is to stay sparse is one chunk."""
    if _is_sparse(x) and not as_dense:
        size = x.shape[0]
    else:
        float64_row_bytes = 8 * math.prod(x.shape[1:])
        size = max(1, WINDOW_BYTES // float64_row_bytes)
    # Reading through `Rows` hands a mapped file's pages back. Only the schema's source matters for that.
    rows = Rows.whole(Schema("sparse" if _is_sparse(x) else "array", x.shape[1:], "regression"), x)
    return (rows[start : start + size].read_features() for start in range(0, len(rows), size))


def _dtype(x: Any, schema: Schema) -> np.dtype:
    if schema.source == "pictures":
        return np.dtype(np.uint8)
    return np.dtype(np.float32 if np.can_cast(x.dtype, np.float32) else np.float64)
