"""Rows of named cells, whatever they came from, and how to point the user at one of them."""

import re
import shlex
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from kerasmlp.data.tables.cells import distinct, is_text
from kerasmlp.errors import UserError
from kerasmlp.settings.config import Reading
from kerasmlp.settings.spec import as_text

MAX_COLUMNS = 20_000
MAX_CELL_LENGTH_IN_MESSAGE = 60
MIN_CHUNK_ROWS = 500
MAX_CHUNK_ROWS = 50_000
CHUNK_CELLS = 2_000_000
# A flag may give a column by its position, such as 0 or -1.
POSITION = re.compile(r"-?[0-9]+")


@dataclass(frozen=True)
class Table:
    """A table, or a chunk of one.

    Attributes:
        title: What to call it in messages, such as its path.
        names: The columns' names. Those that have none are called column0, column1 and so on.
        reading: What the user said about how to read it.
        columns: Each column's cells. A text file's columns are all text.
        places: For each row, the number from 1 at which the user finds it.
        place: What those numbers count: "line", "row" or "record".
        has_header: Whether the names came with the table.
        delimiter: Empty unless this is a text file of several columns.
        skipped_lines: The number of title lines above the table.
    """

    title: str
    names: tuple[str, ...]
    reading: Reading
    columns: Sequence[pa.Array] = ()
    places: np.ndarray = field(default_factory=lambda: np.arange(0))
    place: str = "row"
    has_header: bool = True
    delimiter: str = ""
    skipped_lines: int = 0

    def __len__(self) -> int:
        return len(self.places)

    @cached_property
    def _by_name(self) -> dict[str, list[int]]:
        return _positions_by_name(self.names)

    @cached_property
    def _by_normalized_name(self) -> dict[str, list[int]]:
        return _positions_by_name([normalize_name(name) for name in self.names])

    def find(self, name: str) -> int | None:
        """Return the position of the column called so: as written, or else whatever its case and padding."""
        found = self._by_name.get(name) or self._by_normalized_name.get(normalize_name(name), [])
        if len(found) > 1:
            raise UserError(f"{self.title} has duplicate column names: {len(found)} are called {name!r}. Rename them.")
        return found[0] if found else None

    def require_distinct_names(self) -> None:
        """Refuse a table in which any name is ambiguous. `find` refuses only the names that it is asked for."""
        for name in self.names:
            self.find(name)

    def find_typed(self, typed: str) -> int | None:
        """Return the position of the column that a flag gives by its name, or else by a position such as -1."""
        index = self.find(typed)
        width = len(self.names)
        if index is None and POSITION.fullmatch(typed) and -width <= int(typed) < width:
            return int(typed) % width
        return index

    def without_empty_end(self) -> "Table":
        """Drop the nameless, empty columns that delimiters at the ends of lines make."""
        width = len(self.names)
        while width > 1 and self.names[width - 1] == unnamed(width - 1):
            cells = self.columns[width - 1]
            if not is_text(cells) or any(distinct(cells)[0]):
                break
            width -= 1
        return replace(self, names=self.names[:width], columns=self.columns[:width])

    def cell_error(self, index: int, row: int | np.integer, problem: str) -> UserError:
        """Return an error that points to a cell and shows its value, followed by `problem`."""
        cell = self.columns[index][int(row)]
        value = str(cell).strip()[:MAX_CELL_LENGTH_IN_MESSAGE] if cell.is_valid else ""
        place = f"{self.place} {self.places[row]}"
        return UserError(f"{self.title}, {place}: column {self.names[index]!r} holds {value!r}, {problem}")


def rows_per_chunk(width: int) -> int:
    """Return how many rows to read at a time: enough that the work on each column outweighs its overhead."""
    return max(MIN_CHUNK_ROWS, min(MAX_CHUNK_ROWS, CHUNK_CELLS // max(1, width)))


def normalize_name(name: str) -> str:
    """Return the form in which column names are compared."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def unnamed(index: int) -> str:
    """Return the name of a column that came with none."""
    return f"column{index}"


def column_names(given: Sequence[object]) -> tuple[str, ...]:
    """Return the names as trimmed text, with `unnamed` in place of an empty one."""
    return tuple(str(name).strip() or unnamed(index) for index, name in enumerate(given))


def flag_for(flag: str, *names: str) -> str:
    """Spell a flag that lists columns so that it can be pasted into a shell."""
    return f"--{flag}={shlex.quote(as_text(names))}"


def _positions_by_name(names: Sequence[str]) -> dict[str, list[int]]:
    positions: dict[str, list[int]] = {}
    for index, name in enumerate(names):
        positions.setdefault(name, []).append(index)
    return positions
