"""Opening a path, a DataFrame or an array as pieces of a `Table`."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from kerasmlp.data.tables.database import READ_ERRORS, read_batches
from kerasmlp.data.tables.layout import Expected
from kerasmlp.data.tables.table import Table, piece_rows, unnamed
from kerasmlp.data.tables.text_files import read_text
from kerasmlp.errors import UserError
from kerasmlp.settings.config import Reading

# These bound a table that is held whole; prediction streams any number of rows.
MAX_ROWS = 50_000_000
MAX_CELLS = 500_000_000
WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def read_pieces(source: Any, reading: Reading, expected: Expected) -> Iterator[Table]:
    is_path = isinstance(source, str | os.PathLike)
    start = 0
    for piece in _read_file(Path(source), reading, expected) if is_path else _read_memory(source, reading):
        yield replace(piece, start=start)
        start += len(piece)
    if not start:
        raise UserError(f"{source if is_path else 'The table'} has no rows.")


def read_whole(source: Any, reading: Reading, expected: Expected) -> Table:
    chunks = []
    for piece in read_pieces(source, reading, expected):
        rows = piece.start + len(piece)
        if rows > MAX_ROWS or rows * len(piece.names) > MAX_CELLS:
            raise UserError(
                f"{piece.title} is over the limit of {MAX_ROWS:,} rows or {MAX_CELLS:,} cells. Take a sample."
            )
        # DuckDB frees a piece only as a whole, so each column gets a copy of its own.
        chunks.append([pa.concat_arrays([cells]) for cells in piece.columns])
    table = replace(piece, start=0, columns=())
    # Popping frees each column's pieces as soon as they are joined.
    columns = [pa.concat_arrays([chunk.pop() for chunk in chunks]) for _ in table.names]
    return replace(table, columns=columns[::-1])


def _read_file(path: Path, reading: Reading, expected: Expected) -> Iterator[Table]:
    if not path.is_file():
        raise UserError(f"{path} {'is not a CSV or Parquet file' if path.exists() else 'does not exist'}.")
    try:
        with path.open("rb") as file:
            start = file.read(4)
        if start in WORKBOOK_STARTS:
            raise UserError(f"{path} is a spreadsheet workbook or a zip archive. Save the table as CSV (UTF-8).")
        is_parquet = start == b"PAR1" or (start and path.suffix.lower() == ".parquet")
        yield from _read_parquet(path, reading) if is_parquet else read_text(path, reading, expected)
    except READ_ERRORS as error:
        raise UserError(f"Cannot read {path}: {str(error).splitlines()[0]}") from None


def _read_parquet(path: Path, reading: Reading) -> Iterator[Table]:
    import pyarrow.parquet  # Slow to import, and most tables are text.

    # DuckDB renames columns whose names are alike, and drops the unit of a duration; the file's schema has both.
    with path.open("rb") as file:
        fields = pyarrow.parquet.read_schema(file)
    # pandas stores a DataFrame's index as a last column, where it would take the place of --target=-1.
    kept = {index: field for index, field in enumerate(fields) if not field.name.startswith("__index_level_")}
    names = tuple(field.name.strip() or unnamed(index) for index, field in kept.items())
    for batch in read_batches(path) if kept else ():
        columns = [batch[i].cast(f.type) if pa.types.is_duration(f.type) else batch[i] for i, f in kept.items()]
        yield Table(str(path), names, reading, list(map(_simplify, columns)))


def _read_memory(source: Any, reading: Reading) -> Iterator[Table]:
    if is_frame := hasattr(source, "iloc") and source.ndim == 2:
        series = [source.iloc[:, index] for index in range(source.shape[1])]
        # pandas numbers the columns that were given no names.
        has_header = list(source.columns) != list(range(source.shape[1]))
    else:
        source = source if isinstance(source, np.ndarray) else np.array(source, object)
        if source.ndim != 2:
            raise UserError(f"Expected a path, a DataFrame or a 2-D array of rows, but got shape {source.shape}.")
        series, has_header = list(source.T), False
    names = tuple((has_header and str(source.columns[i]).strip()) or unnamed(i) for i in range(len(series)))
    columns = [_simplify(_to_arrow(values)) for values in series]
    table = Table("The DataFrame" if is_frame else "The array", names, reading, has_header=has_header)
    size = piece_rows(len(columns) or 1)
    for start in range(0, len(source) if columns else 0, size):
        yield replace(table, columns=[cells[start : start + size] for cells in columns])


def _to_arrow(values: Any) -> pa.Array:
    try:
        cells = pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        cells = pa.array(["" if value is None else str(value) for value in values])
    return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells


def _simplify(cells: pa.Array) -> pa.Array:
    """Keep numbers, flags and dates, count durations in seconds, and turn everything else into text."""
    if pa.types.is_dictionary(cells.type):
        # Numbers that pandas or R declared to be categories stay so.
        return cells if pa.types.is_integer(cells.type.value_type) else _simplify(cells.dictionary_decode())
    if pa.types.is_duration(cells.type):
        return pa.array(cells.to_numpy(zero_copy_only=False) / np.timedelta64(1, "s"))
    kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_timestamp, pa.types.is_date)
    if any(is_kind(cells.type) for is_kind in kinds):
        return cells
    try:
        return cells.cast(pa.large_string())
    except pa.ArrowException:
        return pa.array([None if value is None else str(value) for value in cells.to_pylist()], pa.large_string())
