"""Reading the cells of a delimited text file, a block at a time and all as text."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from kerasmlp import console
from kerasmlp.data.tables.cells import TEXT, from_numpy, from_texts, to_numpy
from kerasmlp.data.tables.layout import Expected, Row, find_delimiter, find_top, split_lines
from kerasmlp.data.tables.table import MAX_CELL_LENGTH_IN_MESSAGE, Table, column_names
from kerasmlp.errors import UserError
from kerasmlp.settings.config import Reading

BLOCK_CHARACTERS = 2**22
# A wide table needs larger blocks, or the overhead of each column would outweigh the work on it.
CHARACTERS_PER_COLUMN = 4000


def read_text(text: TextIO, sample: list[str], title: str, reading: Reading, expected: Expected) -> Iterator[Table]:
    """Yield the chunks of a delimited file.

    Args:
        text: The open file, positioned after `sample`.
        sample: Its first lines, from which the delimiter and the header are inferred.
        title: What to call it in messages.
        reading: What the user said about how to read it.
        expected: What the caller knows of its columns.
    """
    delimiter, rows, width = find_delimiter(sample, expected)
    if len(rows) < 2:
        # A fault at the very top leaves too few rows to go by; reading them again reports it.
        sample = [*sample, *text]
        rows = [row for row in split_lines(sample, delimiter) if not row.is_blank]
    if not rows:
        raise UserError(f"{title} is empty.")
    width = width or len(rows[0].cells)
    top, has_header = find_top(rows, width, expected, reading.header)
    names = column_names(rows[top].cells if has_header else [""] * width)
    table = Table(title, names, reading, place="line", has_header=has_header, skipped_lines=top)
    _check_width(rows[top], delimiter, width)
    if has_header:
        lines_above = rows[top].last_line
    elif top:
        lines_above = rows[top].first_line - 1
    else:
        lines_above = 0
    chunks = _read_blocks(table, text, "".join(sample[lines_above:]), lines_above, delimiter)
    # In a single column an empty line is a missing value, but spreadsheets pad wider tables with empty rows.
    if width > 1:
        chunks = _without_blank_rows(replace(chunk, delimiter=delimiter) for chunk in chunks)
    yield from chunks


def _read_blocks(table: Table, text: TextIO, block: str, lines_read: int, delimiter: str) -> Iterator[Table]:
    """Yield `table` filled with each block of lines in turn. `block` holds the lines already taken from `text`."""
    width = len(table.names)
    size = max(BLOCK_CHARACTERS, CHARACTERS_PER_COLUMN * width)
    while True:
        block += text.read(size)
        # End on a line that holds something, so as to know the blank lines at the end of the file from missing cells.
        while (last := text.readline()) == "\n":
            block += last
        block = (block + last).rstrip("\n") + "\n"
        if block.isspace():
            return
        line_count = block.count("\n")
        if columns := _read_strict(block, line_count, delimiter, width):
            places = lines_read + 1 + np.arange(line_count)
            lines_read += line_count
        else:
            rows = _read_lenient(block, text, lines_read, delimiter, width)
            columns = [from_texts(cells) for cells in zip(*(row.cells for row in rows), strict=True)]
            places = np.array([row.first_line for row in rows])
            lines_read = rows[-1].last_line
        yield replace(table, columns=columns, places=places)
        block = ""


def _read_lenient(block: str, text: TextIO, lines_read: int, delimiter: str, width: int) -> list[Row]:
    """Split a block in Python, reading on in `text` if its last row has a quoted cell that runs past its end."""
    last_line = lines_read + block.count("\n")
    rows = []
    for row in split_lines(chain(io.StringIO(block), iter(text.readline, "")), delimiter, lines_read):
        if row.is_blank:
            row = row._replace(cells=[""] * width)
        _check_width(row, delimiter, width)
        rows.append(row)
        if row.last_line >= last_line:
            break
    return rows


def _read_strict(block: str, lines: int, delimiter: str, width: int) -> list[pa.Array]:
    """Have Arrow read a block of strict CSV with one row a line. Any other block gives no columns.

    Arrow is fast, but it would let an unclosed quote swallow rows, so the quotes are checked first.
    """
    mark = re.escape(delimiter)
    strict = rf'^(?:(?:"(?:[^"\n]|"")*"|[^"\n{mark}]*)[{mark}\n])*$'
    if delimiter == " " or ('"' in block and not pc.match_substring_regex(from_texts([block]), strict)[0].as_py()):
        return []
    names = [str(index) for index in range(width)]
    content = block.encode()
    with suppress(pa.ArrowInvalid):
        read = pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(column_names=names, block_size=len(content) + 1, use_threads=False),
            pyarrow.csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, TEXT), null_values=[], check_utf8=False),
        )
        return read.combine_chunks().to_batches()[0].columns if len(read) == lines else []
    return []


def _check_width(row: Row, delimiter: str, width: int) -> None:
    if len(row.cells) != width:
        raise csv.Error(
            f"line {row.first_line}: expected {width} cells like the other rows, but found {len(row.cells)} in "
            f"{delimiter.join(row.cells)[:MAX_CELL_LENGTH_IN_MESSAGE]!r}. Correct or remove that line."
        )


def _without_blank_rows(chunks: Iterator[Table]) -> Iterator[Table]:
    skipped = 0
    for chunk in chunks:
        filled = np.zeros(len(chunk), bool)
        for cells in chunk.columns:
            filled |= to_numpy(pc.binary_length(pc.utf8_trim_whitespace(cells))) > 0
            if filled.all():
                break
        if not filled.all():
            skipped += int((~filled).sum())
            columns = [cells.filter(from_numpy(filled)) for cells in chunk.columns]
            chunk = replace(chunk, columns=columns, places=chunk.places[filled])
        yield chunk
    if skipped:
        console.note(f"{chunk.title}: passed over {skipped:,} empty {'rows' if skipped > 1 else 'row'}.")
