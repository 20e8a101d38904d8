"""Writing predictions as CSV or Parquet, a batch at a time.

Arrow's arrays are made from buffers here, because `pa.array` and `pa.scalar` import pandas where it is installed,
which takes longer than a whole prediction.
"""

import csv
import itertools
import os
import sys
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kerasmlp.console import printable
from kerasmlp.errors import UserError
from kerasmlp.predictor.labels import NUMBER
from kerasmlp.runs.files import replacing

# Columns of NumPy or Arrow, by name.
Batch = Mapping[str, Any]
FORMULA = r"^([\t\r]|[\s\p{Z}]*[=+\-@])"
HARMLESS = rf"^([+-]|{NUMBER}|[+-][0-9]+,[0-9]+)$"
CELLS_AT_ONCE = 2**19
# A Parquet writer holds a description of every column of every row group until the end, so groups must be few.
ROW_GROUP_BYTES = 2**27


def write_predictions(batches: Iterable[Batch], path: Path | None) -> None:
    """Write UTF-8 CSV to standard output, or else a file that appears only once it is whole."""
    if path is None:
        _print_csv(batches)
        return
    suffix = path.suffix.lower()
    if suffix not in (".csv", ".parquet") or path.is_dir():
        raise UserError(f"--output takes a .csv or .parquet file, not {path}.")
    with replacing(path, _is_ours) as draft:
        with draft.open("wb") as file:
            if suffix == ".csv":
                file.writelines(_csv(batches))
            else:
                _write_parquet(batches, file)
        os.utime(draft, ns=(_stamped_time(draft),) * 2)


def _stamped_time(path: Path) -> int:
    """The file's time of change, with a checksum of its size in the digits below a tenth of a second.

    With kept columns, predictions look like any table, and CSV has no room for a mark. This one needs no second file,
    moves with the file, and is wiped by any edit.
    """
    status = path.stat()
    return status.st_mtime_ns // 10**8 * 10**8 + (zlib.crc32(b"%d" % status.st_size) % 999_999 + 1) * 100


def _is_ours(path: Path) -> bool:
    """Whether the file is as we wrote it, or else holds nothing but predictions, as a plain copy does."""
    if path.stat().st_mtime_ns == _stamped_time(path):
        return True
    try:
        row = _first_row(path)
        if next(iter(row)) == "file":
            del row["file"]
        prediction = row.pop("prediction")
        if not row:
            return not np.isnan(float(prediction))
        return all(name.startswith("probability_") for name in row) and abs(sum(map(float, row.values())) - 1) < 1e-4
    except (ValueError, TypeError, KeyError, StopIteration, csv.Error):
        return False


def _first_row(path: Path) -> dict[str, Any]:
    if path.suffix.lower() == ".parquet":
        import pyarrow.parquet

        with path.open("rb") as file:
            return next(pyarrow.parquet.ParquetFile(file, buffer_size=4096).iter_batches(1)).to_pylist()[0]
    with path.open(encoding="utf-8", newline="") as text:
        lines = csv.reader(text)
        return dict(zip(next(lines), next(lines), strict=True))


def _print_csv(batches: Iterable[Batch]) -> None:
    sys.stdout.flush()
    for lines in _csv(batches):
        if sys.stdout.isatty():
            lines = printable(lines.decode()).encode()
        if hasattr(sys.stdout, "buffer"):
            sys.stdout.buffer.write(lines)
        else:
            sys.stdout.write(lines.decode())
    sys.stdout.flush()


def _csv(batches: Iterable[Batch]) -> Iterator[bytes]:
    for number, batch in enumerate(batches):
        if number == 0:
            yield _joined(_cells(_texts(list(batch))), len(batch), ",")[0].as_py().encode() + b"\n"
        size = max(1, CELLS_AT_ONCE // len(batch))
        # Neighbouring columns of numbers are written as one matrix, so that thousands of them cost no more a cell.
        blocks = []
        for dtype, run in itertools.groupby(batch.values(), _float_type):
            columns = list(run)
            blocks += [np.array(columns).T] if dtype else [_cells(_column(values)) for values in columns]
        for start in range(0, len(blocks[0]), size):
            parts = [block[start : start + size] for block in blocks]
            parts = [_number_rows(part) if isinstance(part, np.ndarray) else part for part in parts]
            lines = pc.binary_join_element_wise(*parts, _text(","))
            yield _joined(lines, len(lines), "\n")[0].as_buffer().to_pybytes() + b"\n"


def _float_type(values: Any) -> str:
    return values.dtype.str if isinstance(values, np.ndarray) and values.dtype.kind == "f" else ""


def _number_rows(matrix: np.ndarray) -> pa.Array:
    # Arrow writes the shortest digits that read back as the same number, several times as fast as Python.
    return _joined(_numbers(matrix.ravel()).cast(pa.string()), matrix.shape[1], ",")


def _joined(texts: pa.Array, count: int, separator: str) -> pa.Array:
    """Join each run of `count` texts into one."""
    starts = _numbers(np.arange(0, len(texts) + 1, count, dtype=np.int32))
    return pc.binary_join(pa.ListArray.from_arrays(starts, texts), _text(separator))


def _cells(values: pa.Array) -> pa.Array:
    """Spell the values for CSV, with an apostrophe before what a spreadsheet would run."""
    empty, quote = _text(""), _text('"')
    try:
        texts = pc.coalesce(values.cast(pa.string()), empty)
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):  # Lists, records and raw bytes.
        texts = _texts(["" if item is None else str(item) for item in values.to_pylist()])
    if pc.any(formulas := pc.match_substring_regex(texts, FORMULA)).as_py():
        formulas = pc.and_not(formulas, pc.match_substring_regex(texts, HARMLESS))
        texts = pc.if_else(formulas, pc.binary_join_element_wise(_text("'"), texts, empty), texts)
    if pc.any(special := pc.match_substring_regex(texts, r'[,"\r\n]')).as_py():
        quoted = pc.binary_join_element_wise(quote, pc.replace_substring(texts, '"', '""'), quote, empty)
        texts = pc.if_else(special, quoted, texts)
    return texts


def _column(values: Any, typed: bool = False) -> pa.Array:
    """Labels are spelled as Python spells them, unless they are to stay `typed`."""
    if not isinstance(values, np.ndarray):
        return values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
    if values.dtype.kind in "iuf":
        return _numbers(values)
    items = values.tolist()
    positions = {item: position for position, item in enumerate(dict.fromkeys(items))}
    as_text = not typed or any(isinstance(item, str) for item in positions)
    different = _texts([str(item) for item in positions]) if as_text else pa.array(list(positions))
    return different.take(_numbers(np.fromiter(map(positions.__getitem__, items), np.int32, len(items))))


def _numbers(values: np.ndarray) -> pa.Array:
    buffer = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, buffer])


def _texts(texts: Sequence[str]) -> pa.Array:
    encoded = [text.encode("utf-8", "backslashreplace") for text in texts]  # A file name may hold any bytes.
    starts = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    return pa.StringArray.from_buffers(len(texts), pa.py_buffer(starts), pa.py_buffer(b"".join(encoded)))


def _text(text: str) -> pa.Scalar:
    return _texts([text])[0]


def _write_parquet(batches: Iterable[Batch], file: Any) -> None:
    import pyarrow.parquet  # Slow to import, and most output is CSV.

    tables = (
        pa.RecordBatch.from_arrays([_column(values, typed=True) for values in batch.values()], list(batch))
        for batch in batches
    )
    group = [next(tables, pa.RecordBatch.from_arrays([], []))]
    schema, held = group[0].schema, group[0].nbytes
    labels = [field.name for field in schema if not pa.types.is_floating(field.type)]
    with pyarrow.parquet.ParquetWriter(file, schema, use_dictionary=labels, write_statistics=labels) as writer:
        for table in tables:
            if held >= ROW_GROUP_BYTES:
                writer.write_table(pa.Table.from_batches(group))
                group, held = [], 0
            group.append(table if table.schema == schema else table.cast(schema))
            held += table.nbytes
        writer.write_table(pa.Table.from_batches(group))
