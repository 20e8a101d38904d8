"""Reading a table for a trained model: its columns are matched to the schema, and no kind is guessed again."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kerasmlp import console
from kerasmlp.data.tables.kinds import Feature, read_feature, read_known
from kerasmlp.data.tables.layout import Expected
from kerasmlp.data.tables.numbers import assume_decimal
from kerasmlp.data.tables.opening import read_pieces, read_whole
from kerasmlp.data.tables.roles import ROLES, find_totals, given_labels, present_labels, present_numbers, role_arrays
from kerasmlp.data.tables.table import Table, fold, unnamed
from kerasmlp.data.targets import encode_targets
from kerasmlp.errors import UserError, listing, suggest
from kerasmlp.predictor.rows import Rows
from kerasmlp.predictor.schema import Column, Schema
from kerasmlp.settings.config import Reading


def read_inputs(source: Any, schema: Schema, reading: Reading, keep: Sequence[str] = ()) -> Iterator[Rows]:
    """Yield the features of every row in order, a chunk at a time."""
    form, copied, expected = schema, {}, _expected(schema)
    positions: list[int] = []
    for chunk in read_pieces(source, reading, expected):
        if not positions:
            named = _named(chunk, schema, [column.name for column in schema.columns])
            positions = _positions(named, schema, [column.name for column in schema.columns])
            copied = {name: find_kept(named, name) for name in keep}
        features = _read_columns(chunk, positions, form.columns, form)
        # What one chunk showed of its form holds for the next.
        form = replace(form, columns=tuple(feature.column for feature in features))
        yield as_rows(schema, features, kept={name: chunk.columns[index] for name, index in copied.items()})
    if totals := find_totals(chunk, expected.levels):
        console.note(str(totals))


def read_labelled(source: Any, schema: Schema, reading: Reading) -> Rows:
    """Read the rows that have a target, which is given apart or else is the column that training used."""
    source, labels = source if isinstance(source, tuple) else (source, None)
    if labels is None and schema.target is None:
        raise UserError("The model was trained with labels apart from its table, so it needs them here too.")
    table = read_whole(source, reading, _expected(schema))
    features, fields, rows = read_all(table, schema, labels)
    return as_rows(schema, features, rows, **fields)


def read_all(table: Table, schema: Schema, labels: Any = None) -> tuple[list[Feature], dict[str, Any], np.ndarray]:
    """Return the features, the other fields of `Rows`, and the rows that have a target."""
    if totals := find_totals(table, _expected(schema).levels):
        raise totals
    known = {column.name: column for column in (*schema.other_columns, *schema.columns)}
    wanted = [column.name for column in schema.columns] + [str(schema.target)] * (labels is None)
    table = _named(table, schema, wanted)
    positions = _positions(table, schema, wanted)
    if labels is None and schema.task == "regression":
        target = known.get(wanted[-1], Column(wanted[-1], "number"))
        *features, last = _read_columns(table, positions, [*schema.columns, target], schema)
        values, rows = present_numbers(last.values)
    else:
        features = _read_columns(table, positions, schema.columns, schema)
        cells = table.columns[positions[-1]]
        values, rows = present_labels(cells, schema.classes) if labels is None else given_labels(table, labels)
    if not len(rows):
        raise UserError(f"{table.title} has no row with a target to score against.")
    if len(rows) < len(table):
        console.note(f"{table.title}: left out {len(table) - len(rows):,} of {len(table):,} rows that have no target.")
    roles = {}
    for flag, kind in ROLES.items():
        if (name := getattr(schema, flag)) and (index := table.find(name)) is not None:
            column = known.get(name) or read_feature(table, index, "", kind).column
            roles[flag] = _read_columns(table, [index], [column], schema)[0]
    if schema.weights and "weights" not in roles:
        console.note(f"{table.title} has no column {schema.weights!r}, so its rows all have the same weight.")
    targets = encode_targets(values, schema.task, schema.classes, schema.target or "y")
    return features, {"targets": targets, **role_arrays(table, roles, rows, is_training=False)}, rows


def as_rows(schema: Schema, features: Sequence[Feature], rows: np.ndarray | None = None, **fields: Any) -> Rows:
    """Put the features side by side, in blocks of rows small enough to turn within the processor's cache."""
    columns = [f.values if rows is None or len(rows) == len(f.values) else f.values[rows] for f in features]
    matrix = np.empty((len(columns[0]), len(columns)))
    for start in range(0, len(matrix), 2048):
        matrix[start : start + 2048] = np.array([values[start : start + 2048] for values in columns], np.float64).T
    texts = {position: feature.texts for position, feature in enumerate(features) if feature.texts}
    return Rows.whole(schema, matrix, texts=texts, **fields)


def find_kept(table: Table, name: str) -> int:
    if (index := table.find(name)) is None:
        raise UserError(f"--keep names {name!r}, but {table.title} has no such column.{suggest(name, table.names)}")
    return index


def _expected(schema: Schema) -> Expected:
    levels = (level for column in schema.columns if column.kind == "category" for level in column.levels)
    return Expected(frozenset(fold(column.name) for column in schema.columns), frozenset(map(fold, levels)))


def _named(table: Table, schema: Schema, wanted: list[str]) -> Table:
    """Take unnamed columns to be the training table's, those without the target, or only those that are wanted."""
    if table.has_header:
        return table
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
                return replace(table, names=layout, columns=table.columns[:width])
    raise UserError(
        f"{table.title} has no header, so its {len(table.names):,} columns are matched by position, but the model "
        f"expects {' or '.join(map(str, sorted({len(layout) for layout in layouts})))}: {listing(layouts[-1], 20)}."
    )


def _positions(table: Table, schema: Schema, wanted: list[str]) -> list[int]:
    found = [table.find(name) for name in wanted]
    if absent := [name for name, index in zip(wanted, found, strict=True) if index is None]:
        hint = suggest(absent[0], [table.names[index] for index in sorted({*range(len(table.names))} - {*found})])
        if schema.file_columns == tuple(map(unnamed, range(len(schema.file_columns)))):
            hint = " The model was trained on a table with no header, so give this one none either."
        raise UserError(f"{table.title} has no column {listing(list(map(repr, absent)))}, which the model needs.{hint}")
    return [index for index in found if index is not None]


def _read_columns(table: Table, positions: list[int], columns: Sequence[Column], schema: Schema) -> list[Feature]:
    """Read columns as training did, unless the number columns that shared a decimal mark there show another here."""
    numbers = {i: column.decimal for i, column in zip(positions, columns, strict=False) if column.kind == "number"}
    assumed = {
        mark: assume_decimal(table, (i for i, own in numbers.items() if own in (mark, "")), mark, schema.delimiter)
        for mark in set(numbers.values())
    }
    features = []
    for index, column in zip(positions, columns, strict=False):
        changed = column.kind == "number" and assumed[column.decimal] != column.decimal
        features.append(
            read_known(table, index, replace(column, decimal=assumed[column.decimal]) if changed else column)
        )
    return features
