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
from kerasmlp.data.tables.table import Table, column_names
from kerasmlp.errors import UserError
from kerasmlp.settings.config import Reading

BLOCK_CHARACTERS = 2**22
# A wide table needs larger blocks, or the overhead of each column would outweigh the work on it.
CHARACTERS_PER_COLUMN = 4000


def read_text(text: TextIO, sample: list[str], title: str, reading: Reading, expected: Expected) -> Iterator[Table]:
    """Read a file whose first lines, `sample`, have been taken from `text` already."""
    delimiter, rows, width = find_delimiter(sample, expected)
    if len(rows) < 2:
        # A fault at the very top leaves too few rows to go by; reading them again reports it.
        sample = [*sample, *text]
        rows = [row for row in split_lines(sample, delimiter) if not row.is_blank]
        width = width or (len(rows[0].cells) if rows else 0)
    if not rows:
        raise UserError(f"{title} is empty.")
    top, has_header = find_top(rows, width, expected, reading.header)
    names = column_names(rows[top].cells if has_header else [""] * width)
    table = Table(title, names, reading, place="line", has_header=has_header, skipped_lines=top)
    _check_width(rows[top], delimiter, width)
    start = rows[top].end if has_header else rows[top].line - 1 if top else 0
    blocks = _blocks(table, text, "".join(sample[start:]), start, delimiter)
    # A lone cell that is empty is a missing value, but spreadsheets pad wider tables with empty rows.
    yield from blocks if width == 1 else _without_blank_rows(replace(chunk, delimiter=delimiter) for chunk in blocks)


def _blocks(table: Table, text: TextIO, block: str, line: int, delimiter: str) -> Iterator[Table]:
    size = max(BLOCK_CHARACTERS, CHARACTERS_PER_COLUMN * len(table.names))
    while True:
        block += text.read(size)
        # End on a line that holds something, so as to know the blank lines at the end of the file from missing cells.
        while (last := text.readline()) == "\n":
            block += last
        block = (block + last).rstrip("\n") + "\n"
        if block.isspace():
            return
        count = block.count("\n")
        if columns := _read_strict(block, count, delimiter, len(table.names)):
            yield replace(table, columns=columns, places=line + 1 + np.arange(count))
            line, block = line + count, ""
            continue
        rows = []
        # A quoted cell may run on past the block.
        for row in split_lines(chain(io.StringIO(block), iter(text.readline, "")), delimiter, line):
            rows.append(row._replace(cells=[""] * len(table.names)) if row.is_blank else row)
            _check_width(rows[-1], delimiter, len(table.names))
            if row.end >= line + count:
                break
        columns = [from_texts(cells) for cells in zip(*(row.cells for row in rows), strict=True)]
        yield replace(table, columns=columns, places=np.array([row.line for row in rows]))
        line, block = rows[-1].end, ""


def _read_strict(block: str, lines: int, delimiter: str, width: int) -> list[pa.Array]:
    """Have Arrow read strict CSV with one row a line. It is fast, but would let an unclosed quote swallow rows."""
    mark = re.escape(delimiter)
    strict = rf'^(?:(?:"(?:[^"\n]|"")*"|[^"\n{mark}]*)[{mark}\n])*$'
    if delimiter == " " or ('"' in block and not pc.match_substring_regex(from_texts([block]), strict)[0].as_py()):
        return []
    names, content = list(map(str, range(width))), block.encode()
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
            f"line {row.line}: expected {width} cells like the other rows, but found {len(row.cells)} in "
            f"{delimiter.join(row.cells)[:60]!r}. Correct or remove that line."
        )


def _without_blank_rows(chunks: Iterator[Table]) -> Iterator[Table]:
    skipped = 0
    for chunk in chunks:
        filled = np.zeros(len(chunk), bool)
        for cells in chunk.columns:
            filled |= to_numpy(pc.binary_length(pc.utf8_trim_whitespace(cells))) > 0
            if filled.all():
                break
        else:
            skipped += int((~filled).sum())
            columns = [cells.filter(from_numpy(filled)) for cells in chunk.columns]
            chunk = replace(chunk, columns=columns, places=chunk.places[filled])
        yield chunk
    if skipped:
        console.note(f"{chunk.title}: passed over {skipped:,} empty {'rows' if skipped > 1 else 'row'}.")
