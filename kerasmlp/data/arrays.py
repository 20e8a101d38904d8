"""Features and targets given as arrays, in memory or in NumPy's files."""

import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from kerasmlp.data import array_files
from kerasmlp.data.array_cache import spool
from kerasmlp.data.assembly import assemble, duplicate_groups
from kerasmlp.data.dataset import WINDOW_BYTES, Dataset, Examples, Inputs
from kerasmlp.data.targets import encode_targets, infer_task
from kerasmlp.settings.config import Config
from kerasmlp.errors import UserError
from kerasmlp.model.schema import Schema

Source = str | os.PathLike | tuple[Any, Any]
LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


def load(train: Source, test: Source | None, config: Config) -> Dataset:
    name = "the arrays"
    if isinstance(train, str | os.PathLike):
        name = os.fspath(train)
        train, own_test = array_files.read_pairs(Path(train))
        test = own_test if test is None else test
    x, y = _pair(train)
    if x.ndim == 1:
        x = x[:, None]
    y = _labels(y, len(x), config.task)
    task, classes = infer_task(y, config.task, "y")
    schema = Schema("pictures" if _are_pixels(x) else "array", x.shape[1:], task, classes)
    given = _examples(x, y, schema)
    test_examples = None if test is None else read_examples(test, schema)
    return assemble(name, schema, given, test_examples, config, duplicate_groups(given))


def read_inputs(source: Any, schema: Schema) -> Iterator[Inputs]:
    x = _numbers(array_files.read_features(Path(source)) if isinstance(source, str | os.PathLike) else source)
    return map(Inputs, _converted(_as_rows(x, schema.input_shape), schema))


def read_examples(source: Source, schema: Schema) -> Examples:
    x, y = _pair(array_files.read_scoring_pair(Path(source)) if isinstance(source, str | os.PathLike) else source)
    x = _as_rows(x, schema.input_shape)
    return _examples(x, _labels(y, len(x), schema.task), schema)


def _examples(x: np.ndarray, y: np.ndarray, schema: Schema) -> Examples:
    targets = encode_targets(y, schema.task, schema.classes, "y")
    return Examples.whole(spool(_converted(x, schema), _dtype(schema), (len(x), *schema.input_shape)), targets)


def _pair(source: Any) -> tuple[np.ndarray, Any]:
    if not isinstance(source, tuple | list) or len(source) != 2:
        raise UserError("Labelled arrays come as a pair: (features, targets).")
    return _numbers(source[0]), source[1]


def _numbers(values: Any) -> np.ndarray:
    # A read-only mapping stays one, so that its pages can be handed back as it is read.
    mapped = isinstance(values, np.memmap) and values.mode == "r"
    try:
        x = values if mapped else np.asarray(values)
        x = x.astype(np.float64) if x.dtype == object else x
    except (ValueError, TypeError) as error:
        raise UserError(f"The features must be numbers, in rows of one shape: {error}") from None
    if x.dtype.kind not in "biuf":
        raise UserError(f"The features must be numbers, not {x.dtype}. Give text and dates as a table.")
    if not x.ndim or not x.size:
        raise UserError(f"The features have the shape {x.shape}, which holds no examples.")
    return x


def _labels(values: Any, count: int, task: str) -> np.ndarray:
    """Return one target an example, from a vector, a column or one-hot rows."""
    try:
        y = np.atleast_1d(np.asarray(values))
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
    """Zeros and ones alone are left as numbers, so that a model of pixels can always refuse input scaled to 0-1."""
    if x.ndim not in (3, 4) and (x.ndim, x.dtype) != (2, np.uint8):
        return False
    low, high = _range(x)
    return low >= 0 and 1 < high <= 255 and all((piece == piece.astype(np.uint8)).all() for piece in _pieces(x))


def _as_rows(x: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Check the shape, and give a single example its batch axis."""
    forms = (shape, (*shape, 1), shape[:-1] if shape[-1] == 1 else shape, (math.prod(shape),))
    if x.shape[1:] in forms:
        return x
    if x.shape in forms:
        return x[None]
    expected = ", ".join(map(str, shape))
    raise UserError(f"The model takes an array of shape (N, {expected}), or one example alone, not {x.shape}.")


def _converted(x: np.ndarray, schema: Schema) -> Iterator[np.ndarray]:
    """Check all the values, then yield the rows in the model's shape and type."""
    if schema.source == "pictures":
        _require_pixels(*_range(x))
    elif any((np.abs(piece) > np.float32(LARGEST_FLOAT32)).any() for piece in _pieces(x)):
        raise UserError("The features hold infinity, or a number above 3.4e38. Use NaN for a missing value.")
    for piece in _pieces(x):
        if schema.source == "pictures" and piece.dtype.kind == "f":
            piece = np.rint(piece)
        yield piece.astype(_dtype(schema), copy=False).reshape(-1, *schema.input_shape)


def _require_pixels(low: float, high: float) -> None:
    if math.isnan(low):
        raise UserError("The array holds NaN, but the model takes pixels from 0 to 255. Fill in the missing ones.")
    if low < 0 or high > 255:
        raise UserError(f"The array runs from {low:g} to {high:g}, but the model takes unscaled pixels from 0 to 255.")
    if 0 < high <= 1:
        raise UserError("The array is scaled to 0-1, but the model takes pixels from 0 to 255. Multiply it by 255.")


def _range(x: np.ndarray) -> tuple[float, float]:
    ends = np.array([(piece.min(), piece.max()) for piece in _pieces(x)], np.float64)
    return float(ends.min()), float(ends.max())


def _pieces(x: np.ndarray) -> Iterator[np.ndarray]:
    if x.nbytes <= WINDOW_BYTES:
        return iter([np.asarray(x)])
    return Examples.whole(x, np.empty((len(x), 0))).chunks()


def _dtype(schema: Schema) -> type:
    return np.uint8 if schema.source == "pictures" else np.float32
