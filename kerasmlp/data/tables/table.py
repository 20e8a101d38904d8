"""Rows of named cells, whatever they came from, and how to point the user at one of them."""

import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from kerasmlp.errors import UserError
from kerasmlp.settings.config import Reading

MAX_COLUMNS = 20_000
MISSING = frozenset({"", "?", "na", "n/a", "#n/a", "<na>", "nan", "null", "\\n"})
# These are levels of a category, but mean "missing" among numbers or dates.
NO_VALUE = MISSING | {"none", "nil", "nat", "n.a.", "unknown", "missing", "-", "--", "–", "—", ".", ".."}


@dataclass(frozen=True)
class Table:
    """A table, or the piece of one that starts at row `start`. A text file's columns are all text."""

    title: str
    names: tuple[str, ...]
    reading: Reading
    columns: Sequence[pa.Array] = ()
    start: int = 0
    has_header: bool = True
    delimiter: str = ","
    # "point" or "comma", where a text file's first rows show it.
    decimal: str = ""
    skipped_lines: int = 0
    locate: Callable[[int], str] = lambda row: f"row {row + 1}"

    def __post_init__(self) -> None:
        if len(self.names) > MAX_COLUMNS:
            raise UserError(f"{self.title} has {len(self.names):,} columns; the limit is {MAX_COLUMNS:,}.")

    def __len__(self) -> int:
        return len(self.columns[0])

    def without_empty_end(self) -> "Table":
        """Drop the nameless, empty columns that delimiters at the ends of lines make."""
        width = len(self.names)
        while width > 1 and self.names[width - 1] == unnamed(width - 1):
            cells = self.columns[width - 1]
            if not is_text(cells) or any(distinct(cells)[0]):
                break
            width -= 1
        return replace(self, names=self.names[:width], columns=self.columns[:width])

    def cell_error(self, index: int, row: int, problem: str) -> UserError:
        value = str(self.columns[index][int(row)].as_py()).strip()
        place = self.locate(self.start + int(row))
        return UserError(f"{self.title}, {place}: column {self.names[index]!r} holds {value[:60]!r}, {problem}")


def piece_rows(width: int) -> int:
    """Return how many rows to read at a time: enough that the work on each column outweighs its overhead."""
    return min(20_000, 4_000_000 // width)


def fold(name: str) -> str:
    """Return the form in which column names are compared."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def unnamed(index: int) -> str:
    return f"column{index}"


def to_numpy(cells: pa.Array) -> np.ndarray:
    """View numbers or flags with no nulls. Arrow's own `to_numpy` would import pandas, which takes half a second."""
    return np.from_dlpack(cells.cast(pa.uint8())).view(bool) if cells.type == pa.bool_() else np.from_dlpack(cells)


def distinct(cells: pa.Array) -> tuple[list[str], np.ndarray]:
    """Return the different cells as trimmed text, and each row's index among them."""
    cells = cells.cast(pa.large_string())
    encoded = (cells.fill_null("") if cells.null_count else cells).dictionary_encode()
    return [text.strip() for text in encoded.dictionary.to_pylist()], to_numpy(encoded.indices)


def is_text(cells: pa.Array) -> bool:
    return bool(cells.type == pa.large_string())
