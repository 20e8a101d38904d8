"""Writing predictions as CSV or Parquet, a batch at a time."""

import re
import sys
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import TextIO

import numpy as np
import pyarrow as pa

from kerasmlp.data.targets import NUMBER
from kerasmlp.errors import UserError
from kerasmlp.runs.files import atomic

Batch = dict[str, np.ndarray]
FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")
HARMLESS = re.compile(rf"[+-]|{NUMBER}|[+-][0-9]+,[0-9]+")
NEEDS_QUOTES = re.compile(r'[,"\r\n]')


def write_predictions(batches: Iterable[Batch], path: Path | None) -> None:
    """Write CSV to standard output, or else a file that appears only once it is whole."""
    if path is None:
        _write_csv(batches, sys.stdout)
        return
    suffix = path.suffix.lower()
    if suffix not in (".csv", ".parquet") or path.is_dir():
        raise UserError(f"--output takes a .csv or .parquet file, not {path}.")
    with ExitStack() as stack:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            draft = stack.enter_context(atomic(path))
        except OSError as error:
            raise UserError(f"Cannot write {path}: {error.strerror}.") from None
        if suffix == ".csv":
            _write_csv(batches, stack.enter_context(draft.open("w", encoding="utf-8", newline="")))
        else:
            _write_parquet(batches, draft)


def _write_csv(batches: Iterable[Batch], file: TextIO) -> None:
    for number, batch in enumerate(batches):
        if number == 0:
            file.write(",".join(map(_cell, batch)) + "\n")
        if rows := "\n".join(map(",".join, zip(*map(_cells, batch.values()), strict=True))):
            file.write(rows + "\n")


def _cells(values: np.ndarray) -> list[str]:
    if values.dtype.kind == "f":
        # Arrow writes the shortest digits that read back as the same number, several times as fast as Python.
        return pa.array(values).cast(pa.string()).to_pylist()
    items = values.tolist()
    cells = {item: _cell(str(item)) for item in set(items)}
    return [cells[item] for item in items]


def _cell(text: str) -> str:
    text = _valid_unicode(text)
    if FORMULA.match(text) and not HARMLESS.fullmatch(text):
        text = "'" + text
    return '"' + text.replace('"', '""') + '"' if NEEDS_QUOTES.search(text) else text


def _valid_unicode(text: str) -> str:
    """A file name may hold bytes that are no text."""
    return text.encode("utf-8", "backslashreplace").decode()


def _write_parquet(batches: Iterable[Batch], path: Path) -> None:
    import pyarrow.parquet  # Slow to import, and most output is CSV.

    tables = (pa.table({name: _column(values) for name, values in batch.items()}) for batch in batches)
    first = next(tables, pa.table({}))
    with path.open("wb") as file, pyarrow.parquet.ParquetWriter(file, first.schema) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table.cast(first.schema))


def _column(values: np.ndarray) -> pa.Array:
    if values.dtype.kind not in "OU":
        return pa.array(values)
    return pa.array([_valid_unicode(item) if isinstance(item, str) else item for item in values.tolist()])
