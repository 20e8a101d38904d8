"""A table file that lists pictures: a column of paths, relative to the table, and their labels."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from kerasmlp.data.sources import PICTURE_SUFFIXES, reader
from kerasmlp.data.tables.cells import distinct, is_text
from kerasmlp.data.tables.layout import Expected
from kerasmlp.data.tables.matching import find_kept, read_all
from kerasmlp.data.tables.opening import read_whole
from kerasmlp.data.tables.stored import open_stored, read_stored_roles
from kerasmlp.data.tables.table import Table, fold
from kerasmlp.errors import UserError
from kerasmlp.predictor.rows import Rows
from kerasmlp.predictor.schema import Column, Schema
from kerasmlp.settings.config import Config, Reading


def lists_pictures(table: Table, index: int) -> bool:
    cells = table.columns[index]
    return is_text(cells) and (cells[0].as_py() or "").strip().lower().endswith(PICTURE_SUFFIXES)


def as_pictures(path: Any, table: Table, index: int, listed: Rows, config: Config) -> Rows:
    """Read the pictures that column `index` names. `listed` holds the rest of what the table says."""
    schema, files = listed.schema, _files(path, table, index, listed.read_source_rows())
    labels = np.array(schema.classes)[listed.targets] if schema.classes else listed.targets
    read, _ = reader("pictures").read_training((files, labels), replace(config, task=schema.task), table.title)
    kept = ("classes", "target", "file_columns", "other_columns", "delimiter", "weights", "group", "time")
    schema = replace(read.schema, **{name: getattr(schema, name) for name in kept})
    return replace(listed, schema=schema, values=read.values)


def read_stored(source: Any, schema: Schema, config: Config) -> tuple[Rows, None]:
    """Return the rows that `as_pictures` gave when it inferred `schema` from this list."""
    path, labels = source if isinstance(source, tuple) else (source, None)
    table = open_stored(path, schema, config)
    fields, rows = read_stored_roles(table, schema, labels)
    named_by_flags = (schema.target, schema.weights, schema.group, schema.time, *config.ignore)
    taken = {table.find_typed(name) for name in named_by_flags if name}
    listing = [index for index in range(len(table.names)) if index not in taken and lists_pictures(table, index)]
    if not listing:
        raise UserError(f"The run's data has changed since training: {table.title} lists no pictures.")
    values = reader("pictures").read_pixels(_files(path, table, listing[0], rows), replace(schema, strokes=None))
    return Rows.whole(schema, values, **fields), None


def read_labelled(path: Any, schema: Schema, reading: Reading) -> Rows:
    table, index = _open(path, schema, reading)
    others = [name for name in table.names if name != table.names[index]]
    # A model trained on folders, or a list with no header, has no name for the labels.
    is_unnamed = len(others) == 1 and not (schema.target and table.has_header)
    target = others[0] if is_unnamed else schema.target or "label"
    as_table = replace(schema, columns=(Column(table.names[index], "category"),), target=target)
    _, fields, rows = read_all(replace(table, has_header=True), as_table)
    labels = np.array(schema.classes)[fields["targets"]] if schema.classes else fields["targets"]
    read = reader("pictures").read_labelled((_files(path, table, index, rows), labels), schema, reading)
    return replace(read, **fields)


def read_inputs(path: Any, schema: Schema, reading: Reading, keep: Sequence[str] = ()) -> Iterator[Rows]:
    table, index = _open(path, schema, reading)
    copied, start = {name: table.columns[find_kept(table, name)] for name in keep}, 0
    for chunk in reader("pictures").read_inputs(_files(path, table, index, np.arange(len(table))), schema, reading):
        kept = {"file": table.columns[index]} | copied
        yield replace(chunk, kept={name: cells[start : start + len(chunk)] for name, cells in kept.items()})
        start += len(chunk)


def _open(path: Any, schema: Schema, reading: Reading) -> tuple[Table, int]:
    table = read_whole(path, reading, Expected(levels=frozenset(fold(str(label)) for label in schema.classes)))
    if table.has_header and any(name.lower().endswith(PICTURE_SUFFIXES) for name in table.names):
        table = read_whole(path, replace(reading, header="no"), Expected())
    index = next((index for index in range(len(table.names)) if lists_pictures(table, index)), None)
    if index is None:
        raise UserError(f"This model takes pictures, and {table.title} has no column of pictures' file names.")
    return table, index


def _files(path: Any, table: Table, index: int, rows: np.ndarray) -> list[Path]:
    texts, codes = distinct(table.columns[index])
    folder = path.parent if isinstance(path, Path) else Path()
    files = [folder / texts[code] for code in codes[rows]]
    for row, file in zip(rows, files, strict=True):
        if not file.is_file():
            raise table.cell_error(index, row, f"but there is no such file. Paths start from {folder.absolute()}.")
    return files
