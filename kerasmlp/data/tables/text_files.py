"""Reading the cells of a delimited text file, a piece at a time and all as text."""

import codecs
import csv
import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
import pyarrow.compute as pc

from kerasmlp.data.tables.database import READ_ERRORS, read_batches
from kerasmlp.data.tables.layout import Expected, Row, find_delimiter, find_top, split_lines, tidy_lines
from kerasmlp.data.tables.numbers import shown_decimal
from kerasmlp.data.tables.table import Table, to_numpy, unnamed
from kerasmlp.errors import UserError
from kerasmlp.settings.config import Reading

SAMPLE_LINES = 200
COMPRESSED = (".gz", ".bz2", ".zst", ".lz4")
# Left to find the dialect, DuckDB takes a ragged file for one column.
STRICT_CSV = {"auto_detect": False, "strict_mode": True, "quotechar": '"', "escapechar": '"'}
# No unquoted cell is a line break, so no cell is null; DuckDB would let nulls past the end of a row go unreported.
NO_NULLS = {"na_values": "\n", "allow_quoted_nulls": False}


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
    # DuckDB would take padding for text, and can skip rows along with a title or an untidy header.
    is_tidy = delimiter != " " and file.first_line == 1 + has_header and list(tidy_lines(sample, delimiter)) == sample
    is_utf8 = codecs.lookup(reading.encoding).name in ("utf-8", "utf-8-sig") and path.suffix not in COMPRESSED
    for batch in file.batches(in_place=is_utf8 and is_tidy):
        yield replace(table, columns=batch.columns)


@contextmanager
def _lines(path: Path, encoding: str) -> Iterator[Iterator[str]]:
    try:
        with io.TextIOWrapper(pa.input_stream(path), encoding) as text:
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

    def batches(self, in_place: bool) -> Iterator[pa.RecordBatch]:
        """DuckDB reads the file itself as far as it is strict CSV in UTF-8, and the rest from a tidied copy."""
        done = 0
        if in_place:
            with suppress(*READ_ERRORS):
                for batch in self._read(self.path, header=self.first_line > 1):
                    yield batch
                    done += len(batch)
                return
        with TemporaryDirectory(prefix="kerasmlp-") as folder:
            copy = Path(folder, "rows.csv")
            with _lines(self.path, self.encoding) as lines, copy.open("w", encoding="utf-8") as out:
                out.write("\n" * (self.first_line - 1))
                out.writelines(tidy_lines(islice(lines, self.first_line - 1, None), self.delimiter))
            try:
                for batch in self._read(copy, header=False):
                    if done < len(batch):
                        yield batch[done:]
                    done = max(0, done - len(batch))
            except READ_ERRORS:
                # DuckDB's line numbers leave out the line breaks within cells.
                for row in self.rows():
                    self.check(row)
                raise

    def check(self, row: Row) -> None:
        if len(row.cells) != self.width:
            raise UserError(
                f"{self.path}, line {row.line}: expected {self.width} cells like the other rows, but found "
                f"{len(row.cells)} in {self.delimiter.join(row.cells)[:60]!r}. Correct or remove that line."
            )

    def locate(self, row: int) -> str:
        return f"line {next(islice(self.rows(), row, None)).line}"

    def rows(self) -> Iterator[Row]:
        with _lines(self.path, self.encoding) as lines:
            try:
                yield from (row for row in split_lines(lines, self.delimiter) if row.line >= self.first_line)
            except csv.Error as error:
                raise UserError(f"{self.path}, {error}") from None

    def _read(self, path: Path, header: bool) -> Iterator[pa.RecordBatch]:
        columns = {unnamed(index): "VARCHAR" for index in range(self.width)}
        options = STRICT_CSV | NO_NULLS | {"sep": self.delimiter, "columns": columns, "header": header}
        return filter(len, map(_without_blank_rows, read_batches(path, options)))


def _without_blank_rows(batch: pa.RecordBatch) -> pa.RecordBatch:
    filled = None
    for cells in batch.columns:
        here = pc.utf8_length(pc.utf8_trim_whitespace(cells)).cast(pa.bool_())
        filled = here if filled is None else pc.or_(filled, here)
        if to_numpy(filled).all():
            return batch
    return batch.filter(filled)
