"""Encoding batches of columns as CSV or Parquet, with Arrow.

Arrow's arrays are made from buffers here, because `pa.array` and `pa.scalar` import pandas where it is installed,
which takes longer than a whole prediction.
"""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kerasmlp.predictor.labels import NUMBER

# Columns by name. Each is a NumPy or Arrow array of shape (rows,).
Batch = Mapping[str, Any]

# A spreadsheet may run a cell that starts like a formula, unless the whole cell is a lone sign or a number.
FORMULA_START = r"^([\t\r]|[\s\p{Z}]*[=+\-@])"
SIGN_OR_NUMBER = rf"^([+-]|{NUMBER}|[+-][0-9]+,[0-9]+)$"
NEEDS_QUOTES = r'[,"\r\n]'
MAX_CELLS_PER_CHUNK = 2**19
# A Parquet writer holds a description of every column of every row group until the end, so groups must be few.
MIN_ROW_GROUP_BYTES = 2**27


def encode_csv(batches: Iterable[Batch]) -> Iterator[bytes]:
    """Yield UTF-8 CSV: the header, and then chunks of whole lines."""
    for index, batch in enumerate(batches):
        if index == 0:
            yield _join_to_bytes(_csv_cells(_string_array(list(batch))), ",") + b"\n"
        blocks = _column_blocks(batch)
        rows_per_chunk = max(1, MAX_CELLS_PER_CHUNK // len(batch))
        for start in range(0, len(blocks[0]), rows_per_chunk):
            yield _csv_lines([block[start : start + rows_per_chunk] for block in blocks])


def write_parquet(batches: Iterable[Batch], file: BinaryIO) -> None:
    """Write Parquet whose columns have the types of the first batch."""
    # This module is slow to import, and most output is CSV.
    import pyarrow.parquet

    record_batches = map(_record_batch, batches)
    first_batch = next(record_batches, _record_batch({}))
    schema = first_batch.schema
    label_columns = [field.name for field in schema if not pa.types.is_floating(field.type)]
    row_group = [first_batch]
    row_group_bytes = first_batch.nbytes
    # Only the row group may hold on to a batch, so that its memory is freed once it is written.
    del first_batch
    with pyarrow.parquet.ParquetWriter(
        file, schema, use_dictionary=label_columns, write_statistics=label_columns
    ) as writer:
        for batch in record_batches:
            if row_group_bytes >= MIN_ROW_GROUP_BYTES:
                writer.write_table(pa.Table.from_batches(row_group))
                row_group = []
                row_group_bytes = 0
            row_group.append(batch if batch.schema == schema else batch.cast(schema))
            row_group_bytes += batch.nbytes
        writer.write_table(pa.Table.from_batches(row_group))


def _record_batch(batch: Batch) -> pa.RecordBatch:
    columns = [_arrow_column(values, keep_label_types=True) for values in batch.values()]
    return pa.RecordBatch.from_arrays(columns, list(batch))


def _column_blocks(batch: Batch) -> list[np.ndarray | pa.Array]:
    """Return the columns in order, as float matrices of shape (rows, columns) and single columns of CSV cells.

    Neighbouring columns of one float type become one matrix, so that thousands of them cost no more for each cell.
    """
    blocks = []
    for float_type, columns in itertools.groupby(batch.values(), _float_type):
        if float_type:
            blocks.append(np.array(list(columns)).T)
        else:
            blocks.extend(_csv_cells(_arrow_column(values)) for values in columns)
    return blocks


def _float_type(values: Any) -> str | None:
    if isinstance(values, np.ndarray) and values.dtype.kind == "f":
        return values.dtype.str
    return None


def _csv_lines(blocks: list[np.ndarray | pa.Array]) -> bytes:
    texts = [_format_float_rows(block) if isinstance(block, np.ndarray) else block for block in blocks]
    lines = pc.binary_join_element_wise(*texts, _string_scalar(","))
    return _join_to_bytes(lines, "\n") + b"\n"


def _format_float_rows(matrix: np.ndarray) -> pa.Array:
    """Return a string of comma-separated numbers for each row of `matrix`."""
    # Arrow writes the shortest digits that read back as the same number, several times as fast as Python.
    cells = _number_array(matrix.ravel()).cast(pa.string())
    return _join_every(cells, matrix.shape[1], ",")


def _csv_cells(values: pa.Array) -> pa.Array:
    """Return the values as CSV cells, in which a missing value is empty."""
    try:
        texts = pc.coalesce(values.cast(pa.string()), _string_scalar(""))
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
        # Arrow cannot cast lists, records or raw bytes to text.
        texts = _string_array(["" if item is None else str(item) for item in values.to_pylist()])
    return _quote_where_needed(_escape_formulas(texts))


def _escape_formulas(texts: pa.Array) -> pa.Array:
    """Put an apostrophe before each text that a spreadsheet would run."""
    starts_like_formula = pc.match_substring_regex(texts, FORMULA_START)
    if not pc.any(starts_like_formula).as_py():
        return texts
    is_formula = pc.and_not(starts_like_formula, pc.match_substring_regex(texts, SIGN_OR_NUMBER))
    escaped = pc.binary_join_element_wise(_string_scalar("'"), texts, _string_scalar(""))
    return pc.if_else(is_formula, escaped, texts)


def _quote_where_needed(texts: pa.Array) -> pa.Array:
    needs_quotes = pc.match_substring_regex(texts, NEEDS_QUOTES)
    if not pc.any(needs_quotes).as_py():
        return texts
    quote = _string_scalar('"')
    quoted = pc.binary_join_element_wise(quote, pc.replace_substring(texts, '"', '""'), quote, _string_scalar(""))
    return pc.if_else(needs_quotes, quoted, texts)


def _join_every(texts: pa.Array, count: int, separator: str) -> pa.Array:
    """Join each `count` consecutive texts into one."""
    offsets = _number_array(np.arange(0, len(texts) + 1, count, dtype=np.int32))
    return pc.binary_join(pa.ListArray.from_arrays(offsets, texts), _string_scalar(separator))


def _join_to_bytes(texts: pa.Array, separator: str) -> bytes:
    joined = _join_every(texts, len(texts), separator)[0]
    return joined.as_buffer().to_pybytes()


def _arrow_column(values: Any, keep_label_types: bool = False) -> pa.Array:
    """Convert a column of a batch to one Arrow array.

    Args:
        values: A NumPy or Arrow array of shape (rows,).
        keep_label_types: Whether labels that are not text, such as True, keep their type. Otherwise they are spelled
            as Python spells them.
    """
    if isinstance(values, pa.ChunkedArray):
        return values.combine_chunks()
    if not isinstance(values, np.ndarray):
        return values
    if values.dtype.kind in "iuf":
        return _number_array(values)
    # Labels repeat, so each distinct one is converted only once.
    labels = values.tolist()
    code_by_label = {label: code for code, label in enumerate(dict.fromkeys(labels))}
    if keep_label_types and not any(isinstance(label, str) for label in code_by_label):
        distinct_labels = pa.array(list(code_by_label))
    else:
        distinct_labels = _string_array([str(label) for label in code_by_label])
    codes = np.fromiter(map(code_by_label.__getitem__, labels), np.int32, len(labels))
    return distinct_labels.take(_number_array(codes))


def _number_array(values: np.ndarray) -> pa.Array:
    buffer = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, buffer])


def _string_array(texts: Sequence[str]) -> pa.Array:
    # A file name may hold bytes that are not valid text.
    encoded = [text.encode("utf-8", "backslashreplace") for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    return pa.StringArray.from_buffers(len(texts), pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded)))


def _string_scalar(text: str) -> pa.Scalar:
    return _string_array([text])[0]
