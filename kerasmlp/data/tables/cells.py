"""A column's cells as an Arrow array, to and from Python and NumPy.

Arrow's own `array`, `scalar` and `to_numpy` import pandas, which takes longer than a whole prediction, so this
module does without them.
"""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

TEXT = pa.large_string()
# These mean "missing" in any column, whatever their case.
MISSING = frozenset({"", "?", "na", "n/a", "#n/a", "<na>", "nan", "null", "\\n"})
# These are levels of a category, but mean "missing" among numbers or dates.
NO_VALUE = MISSING | {"none", "nil", "nat", "n.a.", "unknown", "missing", "-", "--", "–", "—", ".", ".."}


def from_texts(texts: Iterable[str]) -> pa.Array:
    """Return a column of text, with no nulls."""
    encoded = [text.encode(errors="replace") for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
    return pa.Array.from_buffers(TEXT, len(encoded), [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))])


def from_numpy(values: np.ndarray) -> pa.Array:
    """Return a column of the numbers or flags in an array of shape (rows,)."""
    if values.dtype == bool:
        return from_numpy(values.astype(np.uint8)).cast(pa.bool_())
    values = np.ascontiguousarray(values, values.dtype.newbyteorder("="))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, pa.py_buffer(values)])


def from_values(values: Sequence[Any], types: Collection[type] = ()) -> pa.Array:
    """Return a column of Python values: numbers and flags as they are, with None for missing, and all else as text.

    Args:
        values: The cells.
        types: The types in the whole column, if `values` is only a chunk of it.
    """
    dtype = _common_dtype(set(types or map(type, values)) - {type(None)})
    if dtype:
        # Whole numbers that are too large for int64 are kept as text.
        with suppress(OverflowError):
            cells = from_numpy(np.array([0 if value is None else value for value in values], dtype))
            is_absent = from_numpy(np.array([value is None for value in values], bool))
            return pc.if_else(is_absent, pa.nulls(1, cells.type)[0], cells)
    return from_texts(map(spell, values))


def _common_dtype(types: set[type]) -> type | None:
    """Return the narrowest NumPy type that holds values of all these types, or None if they are not all numbers."""
    for dtype, accepted in (
        (bool, bool | np.bool_),
        (np.int64, int | np.integer),
        (float, int | float | np.integer | np.floating),
    ):
        if types and all(issubclass(value_type, accepted) for value_type in types):
            return dtype
    return None


def spell(value: Any) -> str:
    """Return a Python value as a cell's text: empty for None, and a duration in seconds."""
    if value is None:
        return ""
    return str(value.total_seconds() if isinstance(value, timedelta) else value)


def simplify(cells: pa.Array) -> pa.Array:
    """Keep numbers, flags and dates, count durations in seconds, and turn everything else into text."""
    cell_type = cells.type
    if pa.types.is_dictionary(cell_type):
        # Numbers that pandas or R declared to be categories stay so.
        return cells if pa.types.is_integer(cell_type.value_type) else simplify(cells.dictionary).take(cells.indices)
    if pa.types.is_duration(cell_type):
        return from_numpy(to_floats(cells.cast(pa.duration("us"), safe=False).cast(pa.int64())) / 1e6)
    if pa.types.is_decimal(cell_type) and cell_type.scale:
        return cells.cast(TEXT).cast(pa.float64())
    kept_types = (
        pa.types.is_integer,
        pa.types.is_floating,
        pa.types.is_boolean,
        pa.types.is_timestamp,
        pa.types.is_date,
    )
    if any(is_type(cell_type) for is_type in kept_types):
        return cells
    with suppress(pa.ArrowException):
        return cells.cast(TEXT)
    return from_texts(map(spell, cells.to_pylist()))


# Arrow scalars, made without `pa.scalar`.
EMPTY, NAN = from_texts(["", "nan"])


def to_numpy(cells: pa.Array) -> np.ndarray:
    """View numbers or flags that have no nulls."""
    return np.from_dlpack(cells.cast(pa.uint8())).view(bool) if cells.type == pa.bool_() else np.from_dlpack(cells)


def to_floats(cells: pa.Array) -> np.ndarray:
    """Return float64 of shape (rows,), with NaN for null."""
    numbers = cells.cast(pa.float64(), safe=False)
    return to_numpy(numbers.fill_null(NAN.cast(pa.float64())) if numbers.null_count else numbers)


def to_text(cells: pa.Array) -> pa.Array:
    """Return the cells as text, with an empty one for null."""
    if pa.types.is_floating(cells.type):
        # pandas and spreadsheets hold whole numbers as floats, which Arrow would spell 4.0012345e+12.
        with suppress(pa.ArrowInvalid):
            cells = pc.if_else(pc.is_nan(cells), pa.nulls(1, cells.type)[0], cells).cast(pa.int64())
    cells = cells if is_text(cells) else cells.cast(TEXT)
    return cells.fill_null(EMPTY) if cells.null_count else cells


def is_text(cells: pa.Array) -> bool:
    return bool(cells.type == TEXT)


def distinct(cells: pa.Array) -> tuple[list[str], np.ndarray]:
    """Return the different cells as trimmed text, and each row's index among them."""
    encoded = to_text(cells).dictionary_encode()
    return [text.strip() for text in encoded.dictionary.to_pylist()], to_numpy(encoded.indices)


def count_values(cells: pa.Array) -> dict[str, int]:
    """Return how many rows hold each text that is not a marker of missing."""
    texts, codes = distinct(cells)
    counted = zip(texts, np.bincount(codes).tolist(), strict=True)
    return {text: count for text, count in counted if text.casefold() not in NO_VALUE}
