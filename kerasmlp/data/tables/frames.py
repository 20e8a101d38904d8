"""Tables in memory. Whatever has names is matched by name; only a bare array or list goes by position."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from kerasmlp.data.tables.cells import from_numpy, from_values, simplify
from kerasmlp.data.tables.table import Table, column_names, rows_per_chunk
from kerasmlp.errors import UserError
from kerasmlp.settings.config import Reading


def read_memory(source: Any, reading: Reading) -> Iterator[Table]:
    """Yield chunks of a frame of any maker, a Series, a dict, a list of records, or an array of rows."""
    names, values = _named_columns(source)
    columns = [to_arrow(cells) for cells in values]
    lengths = sorted(set(map(len, columns)))
    if len(lengths) > 1:
        raise UserError(f"The table's columns differ in length, from {lengths[0]:,} to {lengths[-1]:,} rows.")
    # pandas numbers the columns that were given no names.
    has_header = names != list(range(len(names)))
    header = column_names(names if has_header else [""] * len(names))
    size = rows_per_chunk(len(columns))
    for start in range(0, max(lengths, default=0), size):
        chunk = [cells[start : start + size] for cells in columns]
        yield Table("The table", header, reading, chunk, has_header=has_header)


def to_arrow(values: Any) -> pa.Array:
    """Convert one column: an array, a list, or a Series of any maker."""
    if hasattr(values, "isna") or (isinstance(values, np.ndarray) and values.dtype.kind in "mM"):
        # A column of mixed Python objects has no Arrow type, and is taken value by value below.
        with suppress(pa.ArrowException, OverflowError):
            values = pa.array(values, from_pandas=True)
    elif hasattr(values, "__arrow_c_stream__"):
        values = pa.chunked_array(values)
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return simplify(values if isinstance(values, pa.Array) else values.combine_chunks())
    if isinstance(values, np.ndarray) and values.dtype.kind in "biuf" and values.itemsize <= 8:
        return from_numpy(values)
    holds_bytes = hasattr(values, "dtype") and values.dtype.kind == "S"
    return from_values(values.astype(str) if holds_bytes else list(values))


def _named_columns(source: Any) -> tuple[list[Any], list[Any]]:
    """Return the columns' names, which are 0, 1 and so on where there are none, and the columns."""
    if hasattr(source, "to_frame"):
        if _is_one_row(source):
            return list(source.index), [[value] for value in source]
        return [source.name or 0], [source]
    if hasattr(source, "iloc"):
        # pandas' own Arrow stream would add the index, and fail on a column of mixed objects that nobody uses.
        return list(source.columns), [series for _, series in source.items()]
    if hasattr(source, "__arrow_c_stream__"):
        table = pa.RecordBatchReader.from_stream(source).read_all()
        return table.column_names, table.columns
    if isinstance(source, Mapping):
        if any(isinstance(value, Mapping) for value in source.values()):
            raise UserError("Expected a dict of columns or of one row's values, but got a dict of dicts.")
        if all(hasattr(value, "__len__") and not isinstance(value, str | bytes) for value in source.values()):
            return list(source), list(source.values())
        return list(source), [[value] for value in source.values()]
    if isinstance(source, np.ndarray) and source.dtype.names:
        return list(source.dtype.names), [source[name] for name in source.dtype.names]
    if isinstance(source, list) and source and all(hasattr(row, "keys") or hasattr(row, "_asdict") for row in source):
        records = [row._asdict() if hasattr(row, "_asdict") else dict(row) for row in source]
        names = list(dict.fromkeys(chain(*records)))
        return names, [[record.get(name) for record in records] for name in names]
    array = np.asarray(source, None if isinstance(source, np.ndarray) else object)
    if array.ndim not in (1, 2):
        raise UserError(f"Expected a frame, a dict, records or rows of values, but got a {type(source).__name__}.")
    columns = list(array.T) if array.ndim == 2 else [array]
    return list(range(len(columns))), columns


def _is_one_row(series: Any) -> bool:
    """Whether a Series is a row of a frame, with the columns' names as its index, and not one column."""
    if not hasattr(series, "iloc") or series.index.inferred_type != "string":
        return False
    is_named_column = isinstance(series.name, str) and series.dtype != object
    return not is_named_column
