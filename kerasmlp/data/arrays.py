"""Features and targets given as arrays, dense or sparse, in memory or in NumPy's files."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kerasmlp.console import printable
from kerasmlp.data import array_files
from kerasmlp.data.pictures import pixels, strokes
from kerasmlp.data.targets import encode_targets, infer_task
from kerasmlp.errors import UserError
from kerasmlp.predictor.rows import WINDOW_BYTES, Rows, spool
from kerasmlp.predictor.schema import Schema, Strokes
from kerasmlp.settings.config import Config, Reading

STROKES_SAMPLE = 128


def read_training(source: Any, config: Config) -> tuple[Rows, Rows | None]:
    pair, test = array_files.read_pairs(source) if isinstance(source, Path) else (source, None)
    x, y = _pair(pair)
    x = x.reshape(-1, 1) if x.ndim == 1 else x
    y = read_labels(y, x.shape[0], config.task)
    task, classes = infer_task(y, config.task, "y", config.positive)
    schema = Schema(
        "sparse" if _is_sparse(x) else "pictures" if _are_pixels(x) else "array", x.shape[1:], task, classes
    )
    own_test = read_labelled(test, schema, config) if test and not config.test_data else None
    rows = Rows.whole(schema, _joined(x, schema), encode_targets(y, task, classes, "y"))
    return described(rows, own_test, str(source) if isinstance(source, Path) else "the arrays")


def read_stored(source: Any, schema: Schema, config: Config) -> tuple[Rows, Rows | None]:
    """Return the rows that `read_training` gave when it inferred `schema` from this source."""
    pair, test_pair = array_files.read_pairs(source) if isinstance(source, Path) else (source, None)
    x, y = _pair(pair)
    x = _as_rows(x, schema.input_shape)
    targets = encode_targets(read_labels(y, x.shape[0], "auto"), schema.task, schema.classes, "y")
    own_test = read_labelled(test_pair, schema, config) if test_pair and not config.test_data else None
    return Rows.whole(schema, _joined(x, schema), targets), own_test


def measure_strokes(rows: Rows) -> Strokes | None:
    """Return the form of the rows' strokes, if they are pictures of centred strokes on a plain ground."""
    return strokes.measure(rows.sample(STROKES_SAMPLE).read_features()) if rows.schema.has_pictures else None


def read_labelled(source: Any, schema: Schema, reading: Reading) -> Rows:
    x, y = _pair(array_files.read_scoring_pair(source) if isinstance(source, Path) else source)
    x = _as_rows(x, schema.input_shape)
    targets = encode_targets(read_labels(y, x.shape[0], schema.task), schema.task, schema.classes, "y")
    return Rows.whole(schema, _joined(x, schema), targets)


def read_inputs(source: Any, schema: Schema, reading: Reading, keep: Sequence[str] = ()) -> Iterator[Rows]:
    if keep:
        raise UserError("--keep copies a table's columns, and an array has none. Predictions come in the rows' order.")
    x = _as_rows(
        _numbers(array_files.read_features(source) if isinstance(source, Path) else source), schema.input_shape
    )
    _check(x, schema)
    return (Rows.whole(schema, _converted(chunk, schema)) for chunk in _chunks(x, schema.source != "sparse"))


def described(rows: Rows, test: Rows | None, name: str) -> tuple[Rows, Rows | None]:
    """Complete the schema of pictures or arrays with the account of what was read, and the form of any strokes."""
    schema = rows.schema
    form = "x".join(map(str, schema.input_shape))
    kind = f"pictures of {form}" if schema.source == "pictures" else f"rows of {form} numbers"
    account = (f"Read {len(rows) + len(test or ()):,} {kind} from {printable(name)}.", *schema.account)
    schema = dataclasses.replace(schema, account=account, strokes=measure_strokes(rows))
    return dataclasses.replace(rows, schema=schema), dataclasses.replace(test, schema=schema) if test else None


def _pair(source: Any) -> tuple[Any, Any]:
    if not isinstance(source, tuple | list) or len(source) != 2:
        raise UserError("Labelled arrays come as a pair: (features, targets).")
    return _numbers(source[0]), source[1]


def _is_sparse(x: Any) -> bool:
    return hasattr(x, "tocsr")


def _numbers(values: Any) -> Any:
    # A read-only mapping stays one, so that its pages can be handed back as it is read.
    mapped = isinstance(values, np.memmap) and values.mode == "r"
    try:
        x = values.tocsr() if _is_sparse(values) else values if mapped else np.asarray(values)
        x = x.astype(np.float64) if x.dtype == object else x
    except (ValueError, TypeError) as error:
        raise UserError(f"The features must be numbers, in rows of one shape: {error}") from None
    if x.dtype.kind not in "biuf":
        raise UserError(f"The features must be numbers, not {x.dtype}. Give text and dates as a table.")
    if not x.ndim or 0 in x.shape:
        raise UserError(f"The features have the shape {x.shape}, which holds no examples.")
    return x


def read_labels(values: Any, count: int, task: str) -> np.ndarray:
    """Return one target an example, from a vector, a column or one-hot rows."""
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


def _are_pixels(x: np.ndarray) -> bool:
    """Pixels use much of the range from 0 to 255, unlike codes and counts. With no height and width, most must."""
    if x.ndim == 2 and x.dtype == np.uint8:
        return bool(np.median(np.max([chunk.max(axis=0) for chunk in _chunks(x)], axis=0)) > 127)
    if x.ndim not in (3, 4):
        return False
    low, high = _range(x)
    return low >= 0 and 15 < high <= 255 and all((chunk == chunk.astype(np.uint8)).all() for chunk in _chunks(x))


def _as_rows(x: Any, shape: tuple[int, ...]) -> Any:
    """Check the shape, and give a single example its batch axis."""
    forms = (shape, (*shape, 1), shape[:-1] if shape[-1] == 1 else shape, (math.prod(shape),))
    if x.shape[1:] in forms:
        return x
    if x.shape in forms:
        return _numbers(x.reshape(1, -1))
    expected = ", ".join(map(str, shape))
    raise UserError(f"The model takes an array of shape (N, {expected}), or one example alone, not {x.shape}.")


def _joined(x: Any, schema: Schema) -> Any:
    """All the rows in the model's form: as they are where that will do, and on disk where a copy would be large."""
    _check(x, schema)
    if schema.source == "sparse":
        return _converted(x, schema)
    shape, dtype = (x.shape[0], *schema.input_shape), _dtype(x, schema)
    if isinstance(x, np.memmap) and (x.shape, x.dtype) == (shape, dtype) and x.flags.c_contiguous:
        return x
    if (type(x) is np.ndarray and x.dtype == dtype) or math.prod(shape) * dtype.itemsize <= WINDOW_BYTES:
        return _converted(x, schema)
    return spool((_converted(chunk, schema) for chunk in _chunks(x)), dtype, shape)


def _check(x: Any, schema: Schema) -> None:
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


def _converted(x: Any, schema: Schema) -> Any:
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
    """Yield the rows in chunks of bounded size. Sparse ones are bounded only if they are to be made dense."""
    size = max(1, WINDOW_BYTES // (8 * math.prod(x.shape[1:]))) if as_dense or not _is_sparse(x) else x.shape[0]
    rows = Rows.whole(Schema("sparse" if _is_sparse(x) else "array", x.shape[1:], "regression"), x)
    return (rows[start : start + size].read_features() for start in range(0, len(rows), size))


def _dtype(x: Any, schema: Schema) -> np.dtype:
    if schema.source == "pictures":
        return np.dtype(np.uint8)
    return np.dtype(np.float32 if np.can_cast(x.dtype, np.float32) else np.float64)
