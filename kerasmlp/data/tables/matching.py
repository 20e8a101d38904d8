"""Reading a table for a trained model: its columns are matched to the schema, and no kind is guessed again."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kerasmlp import console
from kerasmlp.data.tables.kinds import Feature, infer_feature, read_known
from kerasmlp.data.tables.layout import Expected
from kerasmlp.data.tables.numbers import assume_decimal
from kerasmlp.data.tables.opening import read_chunks, read_whole
from kerasmlp.data.tables.roles import ROLES, given_labels, present_labels, present_numbers, role_arrays, totals_error
from kerasmlp.data.tables.table import Table, normalize_name, unnamed
from kerasmlp.data.targets import encode_targets
from kerasmlp.errors import UserError, listing, suggest
from kerasmlp.predictor.rows import Rows
from kerasmlp.predictor.schema import Column, Schema
from kerasmlp.settings.config import Reading

MAX_COLUMNS_IN_MESSAGE = 20
# A block of this many rows can be transposed within the processor's cache.
TRANSPOSE_BLOCK_ROWS = 2048


def read_inputs(source: Any, schema: Schema, reading: Reading, keep: Sequence[str] = ()) -> Iterator[Rows]:
    """Yield the features of every row in order, a chunk at a time, with the columns named in `keep` as typed."""
    expected = _expected(schema)
    columns = schema.columns
    positions: list[int] = []
    kept_positions: dict[str, int] = {}
    for chunk in read_chunks(source, reading, expected):
        if not positions:
            wanted = [column.name for column in columns]
            named = _with_names(chunk, schema, wanted)
            positions = _find_positions(named, schema, wanted)
            kept_positions = {name: find_kept(named, name) for name in keep}
        features = _read_columns(chunk, positions, columns, schema)
        # A decimal mark or a date order that one chunk shows holds for the next.
        columns = tuple(feature.column for feature in features)
        yield as_rows(schema, features, kept={name: chunk.columns[index] for name, index in kept_positions.items()})
    if error := totals_error(chunk, expected.levels):
        console.note(str(error))


def read_labelled(source: Any, schema: Schema, reading: Reading) -> Rows:
    """Read the rows that have a target, which is given apart or else is the column that training used."""
    source, labels = source if isinstance(source, tuple) else (source, None)
    if labels is None and schema.target is None:
        raise UserError("The model was trained with labels apart from its table, so it needs them here too.")
    table = read_whole(source, reading, _expected(schema))
    features, fields, rows = read_features_and_roles(table, schema, labels)
    return as_rows(schema, features, rows, **fields)


def read_features_and_roles(
    table: Table, schema: Schema, labels: Any = None
) -> tuple[list[Feature], dict[str, Any], np.ndarray]:
    """Read the features and the target, and any weights, groups and time.

    Returns:
        The features of every row, the other fields of `Rows` for the rows that have a target, and those rows'
        positions.
    """
    if error := totals_error(table, _expected(schema).levels):
        raise error
    known = {column.name: column for column in (*schema.other_columns, *schema.columns)}
    wanted = [column.name for column in schema.columns]
    target_name = str(schema.target)
    if labels is None:
        wanted.append(target_name)
    table = _with_names(table, schema, wanted)
    positions = _find_positions(table, schema, wanted)

    if labels is not None:
        features = _read_columns(table, positions, schema.columns, schema)
        values, rows = given_labels(table, labels)
    elif schema.task == "regression":
        # The target is read with the features, so that it shares their evidence about the decimal mark.
        target_column = known.get(target_name, Column(target_name, "number"))
        *features, target = _read_columns(table, positions, [*schema.columns, target_column], schema)
        values, rows = present_numbers(target.values)
    else:
        features = _read_columns(table, positions[:-1], schema.columns, schema)
        values, rows = present_labels(table.columns[positions[-1]], schema.classes)
    if not len(rows):
        raise UserError(f"{table.title} has no row with a target to score against.")
    if len(rows) < len(table):
        console.note(f"{table.title}: left out {len(table) - len(rows):,} of {len(table):,} rows that have no target.")

    roles = _read_roles(table, schema, known)
    targets = encode_targets(values, schema.task, schema.classes, schema.target or "y")
    return features, {"targets": targets, **role_arrays(table, roles, rows, must_vary=False)}, rows


def as_rows(schema: Schema, features: Sequence[Feature], rows: np.ndarray | None = None, **fields: Any) -> Rows:
    """Put the features side by side, as float64 of shape (rows, features).

    Args:
        schema: The schema that the result carries.
        features: One for each of the schema's columns.
        rows: The positions of the rows to take, or None for all.
        **fields: Other attributes of `Rows`, which hold those rows alone.
    """
    columns = [feature.values for feature in features]
    if rows is not None and len(rows) < len(columns[0]):
        columns = [values[rows] for values in columns]
    matrix = np.empty((len(columns[0]), len(columns)))
    for start in range(0, len(matrix), TRANSPOSE_BLOCK_ROWS):
        block = slice(start, start + TRANSPOSE_BLOCK_ROWS)
        matrix[block] = np.array([values[block] for values in columns], np.float64).T
    texts = {position: feature.texts for position, feature in enumerate(features) if feature.texts}
    return Rows.whole(schema, matrix, texts=texts, **fields)


def find_kept(table: Table, name: str) -> int:
    """Return the position of a column that --keep names."""
    index = table.find(name)
    if index is None:
        raise UserError(f"--keep names {name!r}, but {table.title} has no such column.{suggest(name, table.names)}")
    return index


def _expected(schema: Schema) -> Expected:
    names = (column.name for column in schema.columns)
    levels = (level for column in schema.columns if column.kind == "category" for level in column.levels)
    return Expected(frozenset(map(normalize_name, names)), frozenset(map(normalize_name, levels)))


def _with_names(table: Table, schema: Schema, wanted: list[str]) -> Table:
    """Name the columns of a table that has no header, by how many there are.

    They may be all of the training table's columns, those without the target, or only those that are `wanted`.
    """
    if table.has_header:
        return table
    needed = set(wanted)
    layouts = [
        schema.file_columns,
        tuple(name for name in schema.file_columns if name != schema.target),
        tuple(name for name in schema.file_columns if name in needed),
    ]
    layouts = [layout for layout in layouts if needed <= set(layout)]
    for width in (len(table.names), len(table.without_empty_end().names)):
        for layout in layouts:
            if len(layout) == width:
                return replace(table, names=layout, columns=table.columns[:width])
    widths = " or ".join(map(str, sorted({len(layout) for layout in layouts})))
    raise UserError(
        f"{table.title} has no header, so its {len(table.names):,} columns are matched by position, but the model "
        f"expects {widths}: {listing(layouts[-1], MAX_COLUMNS_IN_MESSAGE)}."
    )


def _find_positions(table: Table, schema: Schema, wanted: list[str]) -> list[int]:
    found = [table.find(name) for name in wanted]
    positions = [index for index in found if index is not None]
    absent = [name for name, index in zip(wanted, found, strict=True) if index is None]
    if not absent:
        return positions
    if all(name == unnamed(index) for index, name in enumerate(schema.file_columns)):
        hint = " The model was trained on a table with no header, so give this one none either."
    else:
        unmatched = sorted(set(range(len(table.names))) - set(positions))
        hint = suggest(absent[0], [table.names[index] for index in unmatched])
    raise UserError(f"{table.title} has no column {listing(list(map(repr, absent)))}, which the model needs.{hint}")


def _read_roles(table: Table, schema: Schema, known: dict[str, Column]) -> dict[str, Feature]:
    """Read those of the model's weights, group and time columns that this table has."""
    roles = {}
    for flag, kind in ROLES.items():
        name = getattr(schema, flag)
        index = table.find(name) if name else None
        if index is not None:
            column = known.get(name) or infer_feature(table, index, "", kind).column
            [roles[flag]] = _read_columns(table, [index], [column], schema)
    if schema.weights and "weights" not in roles:
        console.note(f"{table.title} has no column {schema.weights!r}, so its rows all have the same weight.")
    return roles


def _read_columns(table: Table, positions: list[int], columns: Sequence[Column], schema: Schema) -> list[Feature]:
    """Read columns as training did, unless the number columns that shared a decimal mark there show another here."""
    placed = list(zip(positions, columns, strict=True))
    trained_marks = {index: column.decimal for index, column in placed if column.kind == "number"}
    assumed_marks = {}
    for mark in set(trained_marks.values()):
        sharing = (index for index, trained in trained_marks.items() if trained in (mark, ""))
        assumed_marks[mark] = assume_decimal(table, sharing, mark, schema.delimiter)
    features = []
    for index, column in placed:
        if column.kind == "number" and assumed_marks[column.decimal] != column.decimal:
            column = replace(column, decimal=assumed_marks[column.decimal])
        features.append(read_known(table, index, column))
    return features
