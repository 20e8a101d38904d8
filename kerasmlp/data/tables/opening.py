"""Opening a file, a folder of Parquet parts or a table in memory as chunks of a `Table`."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pyarrow as pa

from kerasmlp.data.tables.frames import read_memory
from kerasmlp.data.tables.layout import Expected
from kerasmlp.data.tables.table import MAX_COLUMNS, Table
from kerasmlp.data.tables.text_files import read_text
from kerasmlp.data.tables.typed_files import read_json, read_parquet, read_workbook
from kerasmlp.errors import UserError
from kerasmlp.settings.config import Reading

# These bound a table that is held whole; prediction streams any number of rows.
MAX_ROWS = 50_000_000
MAX_CELLS = 500_000_000
# A text file's format and layout are inferred from a sample of its first lines.
SAMPLE_LINES = 200
MIN_SAMPLE_LINES = 4
SAMPLE_CHARACTERS = 2**20
COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
PARQUET_START = b"PAR1"
# An .xlsx or .ods file is a zip archive, and an .xls file an OLE compound document.
WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
JSON_START = re.compile(r'\s*(\{\s*["}]|\[\s*[\[{]|\[[^\]\n]*,)')
MARKUP_START = re.compile(r"\s*<([?!]|html|table)", re.IGNORECASE)
FORMATS = "A table is delimited text, JSON Lines, Parquet or a workbook."


def read_chunks(source: Any, reading: Reading, expected: Expected) -> Iterator[Table]:
    """Yield a table's rows in order, in chunks that are never empty.

    Args:
        source: A `Path`, or a table in memory.
        reading: What the user said about how to read it.
        expected: What the caller knows of its columns.
    """
    is_path = isinstance(source, Path)
    chunks = _read_path(source, reading, expected) if is_path else read_memory(source, reading)
    rows = 0
    for chunk in chunks:
        if len(chunk.names) > MAX_COLUMNS + 1:
            raise UserError(f"{chunk.title} has {len(chunk.names):,} columns; the limit is {MAX_COLUMNS:,} features.")
        count = len(chunk.columns[0]) if chunk.columns else 0
        if count:
            # Frames and Parquet files do not number their rows.
            yield chunk if len(chunk.places) else replace(chunk, places=rows + 1 + np.arange(count))
            rows += count
    if not rows:
        raise UserError(f"{source if is_path else 'The table'} has no rows.")


def read_whole(source: Any, reading: Reading, expected: Expected) -> Table:
    """Return the chunks of `read_chunks` as one table."""
    columns_by_chunk = []
    places = []
    rows = 0
    for chunk in read_chunks(source, reading, expected):
        rows += len(chunk)
        if rows > MAX_ROWS or rows * len(chunk.names) > MAX_CELLS:
            raise UserError(
                f"{chunk.title} is over the limit of {MAX_ROWS:,} rows or {MAX_CELLS:,} cells. Take a sample."
            )
        columns_by_chunk.append(list(chunk.columns))
        places.append(chunk.places)
    if len(columns_by_chunk) == 1:
        return chunk
    # Popping frees each column's chunks as soon as they are joined. It goes from the last column to the first.
    joined = [pa.concat_arrays([columns.pop() for columns in columns_by_chunk]) for _ in chunk.names]
    return replace(chunk, columns=joined[::-1], places=np.concatenate(places))


def _read_path(path: Path, reading: Reading, expected: Expected) -> Iterator[Table]:
    """Tell the format from the content, since files are often misnamed."""
    try:
        if not (path.is_dir() or path.is_file()):
            raise UserError(f"{path} is not a file or a folder. Save the table to a file first.")
        start = _first_bytes(path) if path.is_file() else b""
        if path.is_dir() or start == PARQUET_START or (start and path.suffix.lower() == ".parquet"):
            yield from read_parquet(path, reading)
        elif start in WORKBOOK_STARTS:
            yield read_workbook(path, reading, expected)
        else:
            yield from _read_lines(path, reading, expected)
    except UnicodeError:
        raise UserError(
            f"{path} is not {reading.encoding} text. {FORMATS} If it is text, name its encoding, such as "
            "--encoding=cp1252 or --encoding=utf-16."
        ) from None
    except csv.Error as error:
        raise UserError(f"{path}, {error}") from None
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"Cannot read {path}: {getattr(error, 'strerror', '') or str(error).splitlines()[0]}") from None


def _first_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(4)


@contextmanager
def _open_text(path: Path, encoding: str) -> Iterator[TextIO]:
    # Python opens the file, since Arrow takes only names that are UTF-8.
    with path.open("rb") as file:
        compression = COMPRESSIONS.get(path.suffix.lower())
        yield io.TextIOWrapper(pa.input_stream(file, compression) if compression else file, encoding)


def _read_lines(path: Path, reading: Reading, expected: Expected) -> Iterator[Table]:
    with _open_text(path, reading.encoding) as text:
        sample: list[str] = []
        for line in islice(iter(text.readline, ""), SAMPLE_LINES):
            sample.append(line if sample else line.removeprefix("\ufeff"))
            if sum(map(len, sample)) > SAMPLE_CHARACTERS and len(sample) >= MIN_SAMPLE_LINES:
                break
        start = "".join(sample)[:1000]
        # NUL is valid UTF-8, but it shows that the file is binary or UTF-16.
        if "\0" in start.partition("\n")[0]:
            raise UnicodeError
        if MARKUP_START.match(start):
            raise UserError(f"{path} is XML or HTML. {FORMATS}")
        if JSON_START.match(start):
            yield from read_json(lambda: _open_text(path, reading.encoding), str(path), reading)
        else:
            yield from read_text(text, sample, str(path), reading, expected)
