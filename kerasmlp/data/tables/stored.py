"""Reading a run's own training table again, with every choice about its layout and spelling taken from the schema.

This differs from `matching`, which reads other files: those may have a decimal mark or a date order of their own.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from kerasmlp.data.tables import matching
from kerasmlp.data.tables.dates import read_stored_dates
from kerasmlp.data.tables.kinds import Feature, read_known
from kerasmlp.data.tables.layout import Expected
from kerasmlp.data.tables.numbers import read_stored_numbers
from kerasmlp.data.tables.opening import read_whole
from kerasmlp.data.tables.roles import ROLES, given_labels, present_labels, present_numbers, role_arrays
from kerasmlp.data.tables.table import Table, normalize_name, unnamed
from kerasmlp.data.targets import encode_targets
from kerasmlp.errors import UserError
from kerasmlp.predictor.rows import Rows
from kerasmlp.predictor.schema import Column, Schema
from kerasmlp.settings.config import Reading


def read_stored(source: Any, schema: Schema, reading: Reading) -> tuple[Rows, None]:
    """Return the rows that `loading.read_training` gave when it inferred `schema` from this source."""
    if schema.delimiter is None:
        # This schema does not say how its file was spelled.
        return matching.read_labelled(source, schema, reading), None
    source, labels = source if isinstance(source, tuple) else (source, None)
    table = open_stored(source, schema, reading)
    fields, rows = read_stored_roles(table, schema, labels)
    features = [_read_column(table, column) for column in schema.columns]
    return matching.as_rows(schema, features, rows, **fields), None


def open_stored(source: Any, schema: Schema, reading: Reading) -> Table:
    """Read the cells, with training's delimiter and header."""
    written_names = {name for index, name in enumerate(schema.file_columns) if name != unnamed(index)}
    # Only the columns in use are looked for, so that one which training left out may since have been deleted.
    used_names = {schema.target, *(column.name for column in (*schema.columns, *schema.other_columns))}
    expected = Expected(frozenset(map(normalize_name, written_names & used_names)), delimiter=schema.delimiter or "")
    return read_whole(source, replace(reading, header="yes" if written_names else "no"), expected)


def read_stored_roles(table: Table, schema: Schema, labels: Any) -> tuple[dict[str, Any], np.ndarray]:
    """Read the target, the weights, the groups and the time.

    Returns:
        Those as keyword arguments for `Rows`, and the positions of the rows that have a target.
    """
    columns = {column.name: column for column in schema.other_columns}
    if labels is not None:
        values, rows = given_labels(table, labels)
    elif schema.target is None:
        raise UserError("The model was trained with labels apart from its table, so it needs them here too.")
    elif schema.task == "regression":
        values, rows = present_numbers(_read_column(table, columns[schema.target]).values)
    else:
        values, rows = present_labels(table.columns[_find(table, schema.target)], schema.classes)
    if not len(rows):
        raise UserError(f"The run's data has changed since training: {table.title} has no row with a target.")
    roles = {flag: _read_column(table, columns[name]) for flag in ROLES if (name := getattr(schema, flag))}
    targets = encode_targets(values, schema.task, schema.classes, schema.target or "y")
    return {"targets": targets, **role_arrays(table, roles, rows, must_vary=False)}, rows


def _read_column(table: Table, column: Column) -> Feature:
    index = _find(table, column.name)
    if column.kind == "number":
        return Feature(column, read_stored_numbers(table, index, column))
    if column.kind == "date":
        return Feature(column, read_stored_dates(table, index, column))
    return read_known(table, index, column)


def _find(table: Table, name: str) -> int:
    index = table.find(name)
    if index is None:
        raise UserError(f"The run's data has changed since training: {table.title} has no column {name!r}.")
    return index
