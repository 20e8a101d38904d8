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
from kerasmlp.data.tables.table import normalize_name

# In order of preference: commas also occur inside numbers and text.
DELIMITERS = "\t;|, "
MAX_TITLE_ROWS = 30
# A row that may be the header is compared with this many rows below it, and for its type with the nearest few.
BODY_SAMPLE_ROWS = 30
TYPE_SAMPLE_ROWS = 5
# Spaces count as a delimiter only if they give more than this share of the rows one width.
MIN_EVEN_SHARE_FOR_SPACES = 0.9
# The default of 131,072 characters is shorter than some documents.
csv.field_size_limit(max(csv.field_size_limit(), 2**28))


@dataclass(frozen=True)
class Expected:
    """What the caller knows of a table, to settle doubts about its layout.

    Attributes:
        names: Columns that it should have, through `normalize_name`.
        levels: Levels of its categories, in the same form. A row that holds them is not a header.
        delimiter: Its delimiter, if it has been read before.
    """

    names: frozenset[str] = frozenset()
    levels: frozenset[str] = frozenset()
    delimiter: str = ""

    def named_in(self, cells: list[str]) -> bool:
        """Whether there are expected names, and this row holds them all."""
        return 0 < len(self.names) <= len(cells) and self.names <= set(map(normalize_name, cells))


class Row(NamedTuple):
    """The cells of a row, and the numbers of its first and last lines."""

    first_line: int
    last_line: int
    cells: list[str]

    @property
    def is_blank(self) -> bool:
        return not any(map(str.strip, self.cells))


def split_lines(lines: Iterable[str], delimiter: str, lines_before: int = 0) -> Iterator[Row]:
    """Yield the rows, mending what strict CSV forbids: padding, and a cell such as `"Big" flat`."""
    mark = re.escape(delimiter)
    if delimiter == " ":
        # All but the last of a run of spaces, unless they are inside quotes.
        padding = re.compile(r'("[^"]*")| +(?= )')
    else:
        # Spaces around a quoted cell.
        padding = re.compile(rf'(?<![^{mark}]) *("(?:[^"]|"")*+"?) *')
    quoted_start = re.compile(rf'(?<![^{mark}]) *"([^"{mark}]+)"(?= *[^"{mark}\s])')
    finished_lines = 0

    def mend(line_index: int, line: str) -> str:
        if line_index > finished_lines:  # This line goes on with a quoted cell.
            return line
        if delimiter == " ":
            return padding.sub(r"\1", line.strip()) + "\n"
        if '"' in line:
            line = quoted_start.sub(r"\1", line)
        return padding.sub(r"\1", line) if ' "' in line or '" ' in line else line

    reader = csv.reader(starmap(mend, enumerate(lines)), delimiter=delimiter, strict=True)
    try:
        for cells in reader:
            yield Row(lines_before + finished_lines + 1, lines_before + reader.line_num, cells)
            finished_lines = reader.line_num
    except csv.Error:
        raise csv.Error(f"line {lines_before + finished_lines + 1}: a quote is not closed.") from None


def find_delimiter(lines: list[str], expected: Expected) -> tuple[str, list[Row], int]:
    """Choose the delimiter that best splits a file's first lines.

    Returns:
        The delimiter, the rows that are not blank, and the number of cells that most of them have.
    """
    splits = {}
    evidence = {}
    for delimiter in DELIMITERS:
        rows = _sample_rows(lines, delimiter)
        widths = Counter(len(row.cells) for row in rows)
        width = max(widths, key=lambda width: (widths[width], width), default=0)
        splits[delimiter] = rows, width
        evidence[delimiter] = _delimiter_evidence(delimiter, rows, width, expected)
    best = max(DELIMITERS, key=lambda delimiter: evidence[delimiter])
    return best, *splits[best]


def _sample_rows(lines: list[str], delimiter: str) -> list[Row]:
    rows = []
    # The sample may end inside a quote. A real fault is reported when the rows are read.
    with suppress(csv.Error):
        for row in split_lines(lines, delimiter):
            if not row.is_blank:
                rows.append(row._replace(cells=[cell.strip() for cell in row.cells]))
    return rows


def _delimiter_evidence(delimiter: str, rows: list[Row], width: int, expected: Expected) -> tuple[float, ...]:
    """Return the points in a delimiter's favour, the weightiest first."""
    shows_names = any(len(row.cells) == width and expected.named_in(row.cells) for row in rows[:MAX_TITLE_ROWS])
    is_expected = delimiter == expected.delimiter and width > 1
    even_share = sum(len(row.cells) == width for row in rows) / max(1, len(rows))
    splits = width > 1
    if delimiter == " ":
        # One column of two-word texts would split on spaces too.
        splits = splits and even_share > MIN_EVEN_SHARE_FOR_SPACES and (shows_names or width > 2)
    return shows_names, is_expected, splits and delimiter != " ", splits, len(rows) > 1, even_share


def find_top(rows: list[Row], width: int, expected: Expected, header: str) -> tuple[int, bool]:
    """Find where a table starts, below any title.

    Args:
        rows: The first rows that are not blank.
        width: The number of cells in the table's rows.
        expected: What the caller knows of its columns.
        header: The value of --header.

    Returns:
        The index in `rows` of the table's first row, and whether that row is a header.
    """
    right_width = [index for index, row in enumerate(rows) if len(row.cells) == width]
    ragged = (index for index in range(right_width[0]) if _is_ragged(rows[index].cells, width))
    if header == "no":
        return next(ragged, right_width[0]), False

    candidates = right_width[:MAX_TITLE_ROWS]
    # The first column is passed over, since a column of row names often has no name itself.
    used_columns = [column for column in range(1, width) if any(rows[index].cells[column] for index in right_width)]
    filled = [index for index in candidates if all(rows[index].cells[column] for column in used_columns)]
    named = [index for index in candidates if expected.named_in(rows[index].cells)]
    if named and all(is_number(name) for name in expected.names):
        # Names that are numbers may turn up among the values, so they count only in the top row.
        named = [index for index in named if index == right_width[0]]
    if filled and filled[0] in named:
        return filled[0], True
    if named:
        return named[0], True
    for top in [*filled[:1], right_width[0]]:
        below = [rows[index].cells for index in right_width if top < index <= top + BODY_SAMPLE_ROWS]
        if _is_header(rows[top].cells, below, expected.levels):
            return top, True
    return next(ragged, right_width[0]), header == "yes"


def _is_ragged(cells: list[str], width: int) -> bool:
    """Whether a line of the wrong width is a faulty row and not a title: it starts with a number, or is wide."""
    return is_number(cells[0]) or sum(map(bool, cells)) > max(2, width / 2)


def _is_header(cells: list[str], below: list[list[str]], levels: frozenset[str]) -> bool:
    """Whether a row looks like column names: words that stand above numbers or dates, or that do not recur below."""
    values = [cell for cell in cells if _is_value(cell)]
    words = {index: cell for index, cell in enumerate(cells) if cell.casefold() not in NO_VALUE and not _is_value(cell)}
    nearest = below[:TYPE_SAMPLE_ROWS]
    recurring_words = 0
    words_above_values = 0
    for index, word in words.items():
        if normalize_name(word) in levels or any(row[index] == word for row in below):
            recurring_words += 1
        if sum(_is_value(row[index]) for row in nearest) > len(nearest) / 2:
            words_above_values += 1
    if not values:
        return words_above_values > 0 or recurring_words * 3 < len(words)
    # Numbers can be names too, as years or as 0, 1, 2.
    if words_above_values:
        return words_above_values * 2 >= len(values) or bool((_steps(values) > 0).all())
    if recurring_words or not below:
        return False
    return _counts_up(values) and not _counts_up(list(filter(is_number, below[0])))


def _is_value(cell: str) -> bool:
    return is_number(cell) or is_date(cell) or is_time(cell)


def _steps(values: list[str]) -> np.ndarray:
    return np.diff(np.array([parse_number(value, "point") for value in values], np.float64))


def _counts_up(values: list[str]) -> bool:
    return (len(values) > 3 or values == ["0", "1", "2"]) and bool((_steps(values) == 1).all())
