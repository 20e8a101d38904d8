"""Reading a table for a trained model: its columns are matched to the schema, and no type is guessed again."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from kerasmlp import console
from kerasmlp.data.tables.dates import read_dates, read_times
from kerasmlp.data.tables.kinds import Feature, read_feature
from kerasmlp.data.tables.layout import Expected
from kerasmlp.data.tables.numbers import read_numbers
from kerasmlp.data.tables.opening import read_pieces, read_whole
from kerasmlp.data.tables.table import MISSING, Table, distinct, fold, is_text, unnamed
from kerasmlp.data.targets import encode_targets
from kerasmlp.errors import UserError, listing, suggest
from kerasmlp.model.rows import Rows
from kerasmlp.model.schema import Column, Label, Schema
from kerasmlp.settings.config import Reading


def read_inputs(source: Any, schema: Schema, reading: Reading, keep: Sequence[str] = ()) -> Iterator[Rows]:
    """Yield the features of every row in order, a piece at a time."""
    positions = None
    for piece in read_pieces(source, reading, _expected(schema)):
        positions = positions or _positions(piece, schema, [*(column.name for column in schema.columns), *keep])
        kept = {name: piece.columns[i] for name, i in zip(keep, positions[len(schema.columns) :], strict=True)}
        yield as_rows(schema, _features(piece, positions, schema), kept=kept)


def as_rows(schema: Schema, features: list[Feature], rows: Any = slice(None), **more: Any) -> Rows:
    texts = {position: feature.texts for position, feature in enumerate(features) if feature.texts}
    return Rows.whole(schema, stack([feature.values[rows] for feature in features]), texts=texts, **more)


def read_roles(table: Table, schema: Schema, rows: np.ndarray) -> dict[str, Any]:
    """Return the weights, groups and time of `rows`, as far as the table has them."""
    finder, found = name_finder(table), {}
    for field, name in (("weights", schema.weights), ("groups", schema.group), ("time", schema.time)):
        if name is not None and (index := find_column(table, finder, name)) is not None:
            feature = read_feature(table, index, {"weights": "number", "groups": "category"}.get(field, ""))
            found[field] = feature.values[rows]
    return found | {"source_rows": rows if len(rows) < len(table) else None}


def read_labelled(source: Any, schema: Schema, reading: Reading) -> Rows:
    """Read the rows that have a target, which is given apart or else is the column that training used."""
    source, labels = source if isinstance(source, tuple) else (source, None)
    table = read_whole(source, reading, _expected(schema))
    names = [column.name for column in schema.columns]
    if labels is None and schema.target is None:
        raise UserError("The model was trained with labels apart from its table, so it needs them here too.")
    positions = _positions(table, schema, names if labels is not None else [*names, str(schema.target)])
    if labels is not None:
        values, rows = given_labels(table, labels)
    elif schema.task == "regression":
        values, rows = given_labels(table, read_numbers(table, positions[-1]))
    else:
        values, rows = column_labels(table, positions[-1], schema.classes)
    if not len(rows):
        raise UserError(f"{table.title} has no row with a target to score against.")
    if len(rows) < len(table):
        console.note(f"{table.title}: left out {len(table) - len(rows):,} of {len(table):,} rows that have no target.")
    targets = encode_targets(values, schema.task, schema.classes, schema.target or "y")
    return as_rows(
        schema, _features(table, positions, schema), rows, targets=targets, **read_roles(table, schema, rows)
    )


def given_labels(table: Table, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the labels that are not missing, and their rows."""
    labels = np.asarray(labels)
    if labels.shape not in ((len(table),), (len(table), 1)):
        raise UserError(f"{table.title} has {len(table):,} rows, but the labels have shape {labels.shape}.")
    labels = labels.ravel()
    if labels.dtype.kind in "OU":
        rows = np.flatnonzero([isinstance(x, Label | np.generic) and x == x and x != "" for x in labels.tolist()])
    else:
        rows = np.flatnonzero(labels == labels)
    return labels[rows], rows


def column_labels(table: Table, index: int, classes: Sequence[Label] = ()) -> tuple[np.ndarray, np.ndarray]:
    """Return a column's labels as they were written, and their rows. A marker such as NA counts if in `classes`."""
    cells = table.columns[index]
    if not is_text(cells):
        rows = np.flatnonzero(~cells.is_null(nan_is_null=True).to_numpy(zero_copy_only=False))
        return cells.take(rows).to_numpy(zero_copy_only=False), rows
    texts, codes = distinct(cells)
    markers = MISSING - {str(label).casefold() for label in classes}
    rows = np.flatnonzero(np.array([text.casefold() not in markers for text in texts])[codes])
    return np.array(texts, object)[codes[rows]], rows


def name_finder(table: Table) -> dict[str, list[int]]:
    """Map each name to its columns: as written, or else whatever its case and padding."""
    exact: dict[str, list[int]] = {}
    folded: dict[str, list[int]] = {}
    for index, name in enumerate(table.names):
        exact.setdefault(name, []).append(index)
        folded.setdefault(f" {fold(name)}", []).append(index)
    return exact | folded


def find_column(table: Table, finder: dict[str, list[int]], name: str) -> int | None:
    found = finder.get(name) or finder.get(f" {fold(name)}", [])
    if len(found) > 1:
        raise UserError(f"{table.title} has duplicate column names: {len(found)} are called {name!r}. Rename them.")
    return found[0] if found else None


def stack(columns: Sequence[np.ndarray]) -> np.ndarray:
    """Put columns side by side, in blocks of rows small enough to turn within the processor's cache."""
    matrix = np.empty((len(columns[0]), len(columns)), np.float64)
    for start in range(0, len(matrix), 2048):
        matrix[start : start + 2048] = np.array([values[start : start + 2048] for values in columns], np.float64).T
    return matrix


def _expected(schema: Schema) -> Expected:
    levels = (level for column in schema.columns for level in column.levels)
    return Expected(frozenset(fold(column.name) for column in schema.columns), frozenset(map(fold, levels)))


def _positions(table: Table, schema: Schema, wanted: list[str]) -> list[int]:
    if not table.has_header:
        return _positions_without_header(table, schema, wanted)
    finder = name_finder(table)
    found = [find_column(table, finder, name) for name in wanted]
    if absent := [name for name, index in zip(wanted, found, strict=True) if index is None]:
        hint = suggest(absent[0], [name for index, name in enumerate(table.names) if index not in found])
        if schema.file_columns == tuple(map(unnamed, range(len(schema.file_columns)))):
            hint = " The model was trained on a table with no header, so give this one none either."
        raise UserError(f"{table.title} has no column {listing(list(map(repr, absent)))}, which the model needs.{hint}")
    return [index for index in found if index is not None]


def _positions_without_header(table: Table, schema: Schema, wanted: list[str]) -> list[int]:
    """Take the columns to be the training table's, those without the target, or only the ones that the model uses."""
    used = {*wanted}
    layouts = [
        schema.file_columns,
        tuple(name for name in schema.file_columns if name != schema.target),
        tuple(name for name in schema.file_columns if name in used),
    ]
    layouts = [layout for layout in layouts if used <= {*layout}]
    for width in (len(table.names), len(table.without_empty_end().names)):
        for layout in layouts:
            if len(layout) == width:
                position = {name: index for index, name in enumerate(layout)}
                return [position[name] for name in wanted]
    raise UserError(
        f"{table.title} has no header, so its {len(table.names):,} columns are matched by position, but the model "
        f"expects {' or '.join(map(str, sorted({len(layout) for layout in layouts})))}: {listing(layouts[-1], 20)}."
    )


def _features(table: Table, positions: list[int], schema: Schema) -> list[Feature]:
    return [_feature(table, index, column) for index, column in zip(positions, schema.columns, strict=False)]


def _feature(table: Table, index: int, column: Column) -> Feature:
    if column.kind == "number":
        return Feature(column, read_numbers(table, index, column.unit))
    if column.kind == "date":
        return Feature(column, read_dates(table, index, column.date_order)[0])
    return (
        Feature(column, read_times(table, index)) if column.kind == "time" else read_feature(table, index, "category")
    )
