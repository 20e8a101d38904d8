"""A table file that lists pictures: a column of paths, relative to the table, and their labels."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from kerasmlp.data.sources import PICTURE_SUFFIXES, reader
from kerasmlp.data.tables.cells import distinct, is_text
from kerasmlp.data.tables.layout import Expected
from kerasmlp.data.tables.matching import find_kept, read_features_and_roles
from kerasmlp.data.tables.opening import read_whole
from kerasmlp.data.tables.stored import open_stored, read_stored_roles
from kerasmlp.data.tables.table import Table, normalize_name
from kerasmlp.errors import UserError
from kerasmlp.predictor.rows import Rows
from kerasmlp.predictor.schema import Column, Schema
from kerasmlp.settings.config import Config, Reading

# The fields of the schema that come from the table. The others come from the pictures.
TABLE_FIELDS = ("classes", "target", "file_columns", "other_columns", "delimiter", "weights", "group", "time")


def lists_pictures(table: Table, index: int) -> bool:
    """Whether the column's first cell is the name of a picture file."""
    cells = table.columns[index]
    return is_text(cells) and (cells[0].as_py() or "").strip().lower().endswith(PICTURE_SUFFIXES)


def as_pictures(path: Any, table: Table, index: int, listed: Rows, config: Config) -> Rows:
    """Read the training pictures that a table lists, and infer their schema.

    Args:
        path: The table's path, or the frame itself.
        table: Its cells.
        index: The position of the column of file names.
        listed: The targets and whatever else the table says, for the rows that have a target.
        config: The run's settings.
    """
    schema = listed.schema
    pair = (_files(path, table, index, listed.read_source_rows()), _labels(listed.read_targets(), schema))
    pictures, _ = reader("pictures").read_training(pair, replace(config, task=schema.task), table.title)
    from_table = {name: getattr(schema, name) for name in TABLE_FIELDS}
    return replace(listed, schema=replace(pictures.schema, **from_table), values=pictures.values)


def read_stored(source: Any, schema: Schema, config: Config) -> tuple[Rows, None]:
    """Return the rows that `as_pictures` gave when it inferred `schema` from this list."""
    path, labels = source if isinstance(source, tuple) else (source, None)
    table = open_stored(path, schema, config)
    fields, rows = read_stored_roles(table, schema, labels)
    named_by_flags = (schema.target, schema.weights, schema.group, schema.time, *config.ignore)
    taken = {table.find_typed(name) for name in named_by_flags if name}
    candidates = [index for index in range(len(table.names)) if index not in taken and lists_pictures(table, index)]
    if not candidates:
        raise UserError(f"The run's data has changed since training: {table.title} lists no pictures.")
    values = reader("pictures").read_pixels(_files(path, table, candidates[0], rows), replace(schema, strokes=None))
    return Rows.whole(schema, values, **fields), None


def read_labelled(path: Any, schema: Schema, reading: Reading) -> Rows:
    """Read the listed pictures that have a target, in the form of `schema`."""
    table, index = _open(path, schema, reading)
    others = [name for name in table.names if name != table.names[index]]
    # A model trained on folders, or a list with no header, has no name for the labels.
    labels_are_named = schema.target and table.has_header
    target = schema.target or "label"
    if len(others) == 1 and not labels_are_named:
        target = others[0]
    table_schema = replace(schema, columns=(Column(table.names[index], "category"),), target=target)
    _, fields, rows = read_features_and_roles(replace(table, has_header=True), table_schema)
    pair = (_files(path, table, index, rows), _labels(fields["targets"], schema))
    return replace(reader("pictures").read_labelled(pair, schema, reading), **fields)


def read_inputs(path: Any, schema: Schema, reading: Reading, keep: Sequence[str] = ()) -> Iterator[Rows]:
    """Yield the listed pictures a chunk at a time, with their file names and the columns named in `keep`."""
    table, index = _open(path, schema, reading)
    kept = {"file": table.columns[index]} | {name: table.columns[find_kept(table, name)] for name in keep}
    files = _files(path, table, index, np.arange(len(table)))
    start = 0
    for chunk in reader("pictures").read_inputs(files, schema, reading):
        yield replace(chunk, kept={name: cells[start : start + len(chunk)] for name, cells in kept.items()})
        start += len(chunk)


def _labels(targets: np.ndarray, schema: Schema) -> np.ndarray:
    return np.array(schema.classes)[targets] if schema.classes else targets


def _open(path: Any, schema: Schema, reading: Reading) -> tuple[Table, int]:
    """Return the table, and the position of its column of file names."""
    table = read_whole(
        path, reading, Expected(levels=frozenset(normalize_name(str(label)) for label in schema.classes))
    )
    # A file name cannot be a column's name, so that row was taken for a header by mistake.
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
