"""Reading the cells of a delimited text file, a piece at a time and all as text."""

import codecs
import csv
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from kerasmlp.data.tables.layout import Expected, Row, find_delimiter, find_top, split_lines
from kerasmlp.data.tables.numbers import shown_decimal
from kerasmlp.data.tables.table import Table, to_numpy, unnamed
from kerasmlp.ground.config import Reading
from kerasmlp.ground.errors import UserError

SAMPLE_LINES = 200
PIECE_CELLS = 500_000


def read_text(path: Path, reading: Reading, expected: Expected) -> Iterator[Table]:
    with _lines(path, reading.encoding) as lines:
        sample = list(islice(lines, SAMPLE_LINES))
    delimiter, rows, width = find_delimiter(sample, expected)
    if len(rows) < 2:
        # A fault at the very top leaves too few rows to go by; reading them again reports it.
        list(islice(TextFile(path, reading.encoding, delimiter, width, 1).rows(), 2))
    if not rows:
        raise UserError(f"{path} is empty.")
    top, has_header = find_top(rows, width, expected, reading.header)
    file = TextFile(path, reading.encoding, delimiter, width, rows[top].line)
    file.check(rows[top])
    data = rows[top + has_header :]
    if not data:
        raise UserError(f"{path} has a header but no rows. If its one line is a row, give --header=no.")
    file = replace(file, first_line=data[0].line)
    names = tuple((has_header and name) or unnamed(index) for index, name in enumerate(rows[top].cells))
    decimal = shown_decimal(list({cell: 0 for row in data for cell in row.cells})[:5000])
    decimal = decimal if reading.decimal == "auto" else reading.decimal
    table = Table(str(path), names, reading, (), 0, has_header, delimiter, decimal, top, file.locate)
    # Arrow knows neither runs of spaces nor a quote that follows a space.
    plain = delimiter != " " and not re.search(f'[{delimiter}] +"', "".join(sample))
    for columns in file.pieces(plain and codecs.lookup(reading.encoding).name in ("utf-8", "utf-8-sig")):
        yield replace(table, columns=columns)


@contextmanager
def _lines(path: Path, encoding: str) -> Iterator[Iterator[str]]:
    try:
        with io.TextIOWrapper(pa.input_stream(path), encoding, newline="") as text:
            yield chain([text.readline().removeprefix("\ufeff")], text)
    except UnicodeError:
        raise UserError(
            f"{path} is not {encoding} text. Name its encoding, such as --encoding=cp1252 or --encoding=utf-16."
        ) from None


@dataclass(frozen=True)
class TextFile:
    """The rows of a file from `first_line` on. Blank rows are passed over, and not counted."""

    path: Path
    encoding: str
    delimiter: str
    width: int
    first_line: int

    def pieces(self, fast: bool) -> Iterator[list[pa.Array]]:
        """Arrow is ten times as fast, but only the csv module knows line numbers, so it goes on where Arrow stops."""
        done = 0
        if fast:
            with suppress(pa.ArrowInvalid):
                for columns in self._arrow_pieces():
                    yield columns
                    done += len(columns[0])
                return
        rows = (self.check(row) for row in islice(self.rows(), done, None))
        while piece := list(islice(rows, max(1000, PIECE_CELLS // self.width))):
            yield [pa.array(cells, pa.large_string()) for cells in zip(*piece, strict=True)]

    def check(self, row: Row) -> list[str]:
        if len(row.cells) != self.width:
            raise UserError(
                f"{self.path}, line {row.line}: expected {self.width} cells like the other rows, but found "
                f"{len(row.cells)} in {self.delimiter.join(row.cells)[:60]!r}. Correct or remove that line."
            )
        return row.cells

    def locate(self, row: int) -> str:
        return f"line {next(islice(self.rows(), row, None)).line}"

    def rows(self) -> Iterator[Row]:
        with _lines(self.path, self.encoding) as lines:
            try:
                yield from (row for row in split_lines(lines, self.delimiter) if row.line >= self.first_line)
            except csv.Error as error:
                raise UserError(f"{self.path}, {error}") from None

    def _arrow_pieces(self) -> Iterator[list[pa.Array]]:
        names = [unnamed(index) for index in range(self.width)]
        block_size = int(np.clip(self.width * 2**14, 2**21, 2**23))
        with pyarrow.csv.open_csv(
            self.path,
            pyarrow.csv.ReadOptions(column_names=names, skip_rows=self.first_line - 1, block_size=block_size),
            pyarrow.csv.ParseOptions(delimiter=self.delimiter, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        ) as reader:
            for batch in reader:
                # Arrow lets an unclosed quote in the last column take in all the rows below it.
                if len(batch) and re.search("[\r\n]", batch.columns[-1][-1].as_py()):
                    raise pa.ArrowInvalid
                if len(batch := _without_blank_rows(batch)):
                    yield batch.columns


def _without_blank_rows(batch: pa.RecordBatch) -> pa.RecordBatch:
    filled = None
    for cells in batch.columns:
        here = pc.utf8_length(pc.utf8_trim_whitespace(cells)).cast(pa.bool_())
        filled = here if filled is None else pc.or_(filled, here)
        if to_numpy(filled).all():
            return batch
    return batch.filter(filled)
