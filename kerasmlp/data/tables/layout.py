"""Finding a text table's delimiter, its first row, and whether that row holds column names."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import starmap
from typing import NamedTuple

import numpy as np

from kerasmlp.data.tables.cells import NO_VALUE
from kerasmlp.data.tables.dates import is_date, is_time
from kerasmlp.data.tables.numbers import is_number, parse_number
from kerasmlp.data.tables.table import fold

# In order of preference: commas also occur inside numbers and text.
DELIMITERS = "\t;|, "
TITLE_ROWS = 30
# The default of 131,072 characters is shorter than some documents.
csv.field_size_limit(max(csv.field_size_limit(), 2**28))


@dataclass(frozen=True)
class Expected:
    """Column names and category levels that the caller knows of, folded. They settle doubts about the header."""

    names: frozenset[str] = frozenset()
    levels: frozenset[str] = frozenset()
    delimiter: str = ""

    def named_in(self, cells: list[str]) -> bool:
        return 0 < len(self.names) <= len(cells) and self.names <= set(map(fold, cells))


class Row(NamedTuple):
    """The cells of a row, and the numbers of its first and last lines."""

    line: int
    end: int
    cells: list[str]

    @property
    def is_blank(self) -> bool:
        return not any(map(str.strip, self.cells))


def split_lines(lines: Iterable[str], delimiter: str, lines_before: int = 0) -> Iterator[Row]:
    """Yield the rows, mending what strict CSV forbids: padding, and a cell such as `"Big" flat`."""
    mark, done = re.escape(delimiter), 0
    padding = re.compile(r'("[^"]*")| +(?= )' if delimiter == " " else rf'(?<![^{mark}]) *("(?:[^"]|"")*+"?) *')
    quoted_start = re.compile(rf'(?<![^{mark}]) *"([^"{mark}]+)"(?= *[^"{mark}\s])')

    def tidy(number: int, line: str) -> str:
        if number > done:  # The line goes on with a quoted cell.
            return line
        if delimiter == " ":
            return padding.sub(r"\1", line.strip()) + "\n"
        line = quoted_start.sub(r"\1", line) if '"' in line else line
        return padding.sub(r"\1", line) if ' "' in line or '" ' in line else line

    reader = csv.reader(starmap(tidy, enumerate(lines)), delimiter=delimiter, strict=True)
    try:
        for cells in reader:
            yield Row(lines_before + done + 1, lines_before + reader.line_num, cells)
            done = reader.line_num
    except csv.Error:
        raise csv.Error(f"line {lines_before + done + 1}: a quote is not closed.") from None


def find_delimiter(lines: list[str], expected: Expected) -> tuple[str, list[Row], int]:
    """Return the delimiter that gives the most rows of one width, with the rows and that width."""
    scored = []
    for delimiter in DELIMITERS:
        rows: list[Row] = []
        # The sample may end inside a quote. A real fault is reported when the rows are read.
        with suppress(csv.Error):
            filled = (row for row in split_lines(lines, delimiter) if not row.is_blank)
            rows.extend(row._replace(cells=[cell.strip() for cell in row.cells]) for row in filled)
        widths = Counter(len(row.cells) for row in rows)
        width = max(widths, key=lambda width: (widths[width], width), default=0)
        named = any(len(row.cells) == width and expected.named_in(row.cells) for row in rows[:TITLE_ROWS])
        share = widths[width] / max(1, len(rows))
        splits = width > 1 and (delimiter != " " or (share > 0.9 and (named or width > 2)))
        is_expected = delimiter == expected.delimiter and width > 1
        score = (named, is_expected, splits and delimiter != " ", splits, len(rows) > 1, share)
        scored.append((score, (delimiter, rows, width)))
    return max(scored, key=lambda pair: pair[0])[1]


def find_top(rows: list[Row], width: int, expected: Expected, header: str) -> tuple[int, bool]:
    """Return the index of the table's first row, below any title, and whether it is a header."""
    whole = [index for index, row in enumerate(rows) if len(row.cells) == width]
    used = [column for column in range(1, width) if any(rows[index].cells[column] for index in whole)]
    full = [index for index in whole[:TITLE_ROWS] if all(rows[index].cells[column] for column in used)]
    named = [index for index in whole[:TITLE_ROWS] if expected.named_in(rows[index].cells)]
    ragged = (index for index in range(whole[0]) if _is_ragged(rows[index].cells, width))
    if header == "no":
        return next(ragged, whole[0]), False
    if named and all(is_number(name) for name in expected.names):
        named = [index for index in named[:1] if index == whole[0]]
    if full and full[0] in named:
        return full[0], True
    for top in [*named[:1], *full[:1], whole[0]]:
        below = [rows[index].cells for index in whole if top < index <= top + TITLE_ROWS]
        if top in named or _is_header(rows[top].cells, below, expected.levels):
            return top, True
    return next(ragged, whole[0]), header == "yes"


def _is_ragged(cells: list[str], width: int) -> bool:
    """A line that starts with a number, or is nearly as wide as the table, is no title but a row to report."""
    return is_number(cells[0]) or sum(map(bool, cells)) > max(2, width / 2)


def _is_header(cells: list[str], below: list[list[str]], levels: frozenset[str]) -> bool:
    values = [cell for cell in cells if _is_value(cell)]
    words = {i: cell for i, cell in enumerate(cells) if cell.casefold() not in NO_VALUE and not _is_value(cell)}
    repeated = sum(fold(cell) in levels or any(row[i] == cell for row in below) for i, cell in words.items())
    above_values = sum(sum(_is_value(row[i]) for row in below[:5]) * 2 > len(below[:5]) for i in words)
    if not values:
        return bool(words) and (above_values > 0 or repeated * 3 < len(words))
    # Numbers can be names too, as years or as 0, 1, 2.
    if above_values:
        return above_values * 2 >= len(values) or bool((_steps(values) > 0).all())
    return not repeated and bool(below) and _counts_up(values) and not _counts_up(list(filter(is_number, below[0])))


def _is_value(cell: str) -> bool:
    return is_number(cell) or is_date(cell) or is_time(cell)


def _steps(values: list[str]) -> np.ndarray:
    return np.diff(np.array([parse_number(value, "point") for value in values], np.float64))


def _counts_up(values: list[str]) -> bool:
    return (len(values) > 3 or values == ["0", "1", "2"]) and bool((_steps(values) == 1).all())
