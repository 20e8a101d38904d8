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
POSITION = re.compile(r"-?[0-9]+")


@dataclass(frozen=True)
class Table:
    """A table, or a chunk of one. A text file's columns are all text."""

    title: str
    names: tuple[str, ...]
    reading: Reading
    columns: Sequence[pa.Array] = ()
    # Where the user finds each row: the number of its "line" or its "row".
    places: np.ndarray = field(default_factory=lambda: np.arange(0))
    place: str = "row"
    has_header: bool = True
    # Empty unless this is a text file of several columns.
    delimiter: str = ""
    skipped_lines: int = 0

    def __len__(self) -> int:
        return len(self.places)

    @cached_property
    def _by_name(self) -> dict[tuple[str, bool], list[int]]:
        found: dict[tuple[str, bool], list[int]] = {}
        for index, name in enumerate(self.names):
            found.setdefault((name, True), []).append(index)
            found.setdefault((fold(name), False), []).append(index)
        return found

    def find(self, name: str) -> int | None:
        """Return the position of the column called so: as written, or else whatever its case and padding."""
        found = self._by_name.get((name, True)) or self._by_name.get((fold(name), False), [])
        if len(found) > 1:
            raise UserError(f"{self.title} has duplicate column names: {len(found)} are called {name!r}. Rename them.")
        return found[0] if found else None

    def find_typed(self, typed: str) -> int | None:
        """Return the position of the column that a flag gives by its name, or else by a position such as -1."""
        index, width = self.find(typed), len(self.names)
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
        cell = self.columns[index][int(row)]
        value = str(cell).strip() if cell.is_valid else ""
        place = f"{self.place} {self.places[row]}"
        return UserError(f"{self.title}, {place}: column {self.names[index]!r} holds {value[:60]!r}, {problem}")


def piece_rows(width: int) -> int:
    """Return how many rows to read at a time: enough that the work on each column outweighs its overhead."""
    return max(500, min(50_000, 2_000_000 // max(1, width)))


def fold(name: str) -> str:
    """Return the form in which column names are compared."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def unnamed(index: int) -> str:
    return f"column{index}"


def column_names(given: Sequence[object]) -> tuple[str, ...]:
    return tuple(str(name).strip() or unnamed(index) for index, name in enumerate(given))


def flag_for(flag: str, *names: str) -> str:
    """Spell a flag that lists columns so that it can be pasted into a shell."""
    return f"--{flag}={shlex.quote(as_text(names))}"
