"""Turning a training table into `Rows`, and inferring the schema by which later tables are read."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from kerasmlp.console import quiet
from kerasmlp.data import structure
from kerasmlp.data.hashes import MULTIPLIER
from kerasmlp.data.tables import picture_lists
from kerasmlp.data.tables.cells import MISSING, distinct
from kerasmlp.data.tables.column_flags import ColumnFlags, find_column_flags
from kerasmlp.data.tables.kinds import Feature, infer_feature, read_known, refine_kind, why_useless
from kerasmlp.data.tables.layout import Expected
from kerasmlp.data.tables.leaks import find_leaks
from kerasmlp.data.tables.matching import as_rows
from kerasmlp.data.tables.numbers import assume_decimal
from kerasmlp.data.tables.opening import read_whole
from kerasmlp.data.tables.roles import ROLES, given_labels, present_labels, present_numbers, role_arrays, totals_error
from kerasmlp.data.tables.summary import describe_columns, describe_rows
from kerasmlp.data.tables.table import POSITION, Table, normalize_name
from kerasmlp.data.targets import encode_targets, infer_task
from kerasmlp.errors import UserError, listing
from kerasmlp.predictor.rows import Rows, sample_of
from kerasmlp.predictor.schema import Column, Label, Schema, Task
from kerasmlp.settings.config import Config

MAX_NUMBERED_COLUMNS = 200


class Target(NamedTuple):
    """A table's target.

    Attributes:
        task: What kind of prediction it calls for.
        classes: Its classes, in the order of the model's outputs.
        values: Class indices or numbers, one for each of `rows`.
        rows: The positions of the table's rows that have a target.
        column: How a column of quantities was spelled. None for classes, and for labels given apart.
    """

    task: Task
    classes: tuple[Label, ...]
    values: np.ndarray
    rows: np.ndarray
    column: Column | None


def read_training(source: Any, config: Config) -> tuple[Rows, None]:
    """Read a table and infer its schema. A table never brings test rows of its own.

    Args:
        source: A path or a frame that has the column `config.target`, or a pair (table, labels).
        config: The run's settings.
    """
    source, labels = source if isinstance(source, tuple) else (source, None)
    table = _open(source, config)
    flags = find_column_flags(table, config, labels is not None)
    if error := totals_error(table):
        raise error
    may_be_numbers = (index for index in range(len(table.names)) if flags.forced_kinds.get(index) in (None, "number"))
    decimal = assume_decimal(table, may_be_numbers)

    target = _read_target(table, flags, labels, config, decimal)
    roles = _read_roles(table, flags, decimal)
    fields = {"targets": target.values, **role_arrays(table, roles, target.rows, must_vary=not config.init_from)}
    features, left_out = _read_features(table, flags, decimal, target.rows)
    features = _with_numbered_levels(table, flags, features, target)
    schema = _make_schema(table, flags, target, roles, features)

    if not features:
        picture_columns = [name for name, reason in left_out.items() if reason == "picture files"]
        if picture_columns:
            listed = Rows.whole(schema, target.rows, **fields)
            return picture_lists.as_pictures(source, table, table.names.index(picture_columns[0]), listed, config), None
        reasons = listing([f"{name} ({reason})" for name, reason in left_out.items()]) or "it has only the target"
        raise UserError(f"The table has no column to learn from: {reasons}. --numeric or --categorical keeps a column.")
    if config.picture_size:
        raise UserError("--picture_size has no effect on tables.")

    unused = {} if schema.group or schema.time else _read_unused(table, left_out, decimal, target.rows)
    distinct_rows = _first_copies([target.values, *(feature.values for feature in features)])
    # Rows can be equal in every column only if they are equal in the features, so that is checked first.
    duplicates = _count_duplicates(table, target) if len(distinct_rows) < len(target.rows) else 0
    summary = describe_rows(table, len(target.rows), duplicates, schema.classes)
    summary += describe_columns(schema, features, left_out)
    # The cells are freed before the matrix is made, to lower the peak of memory.
    del table
    pa.default_memory_pool().release_unused()
    rows = as_rows(schema, features, **fields, unused=unused)
    schema = replace(schema, data_summary=tuple(summary), caveats=find_leaks(rows[distinct_rows]))
    return replace(rows, schema=schema), None


def _open(source: Any, config: Config) -> Table:
    expected = Expected()
    if config.target and not POSITION.fullmatch(config.target):
        expected = Expected(frozenset({normalize_name(config.target)}))
    table = read_whole(source, config, expected).without_empty_end()
    table.require_distinct_names()
    return table


def _read_target(table: Table, flags: ColumnFlags, labels: Any, config: Config, decimal: str) -> Target:
    name, task, column = "y", config.task, None
    if "target" not in flags.roles:
        values, rows = given_labels(table, labels)
    else:
        index = flags.roles["target"]
        name = table.names[index]
        forced_kind = flags.forced_kinds.get(index, "")
        if quantities := _read_quantities(table, index, task, forced_kind, decimal):
            task, column = "regression", quantities.column
            values, rows = present_numbers(quantities.values)
        else:
            task = "classes" if task == "auto" else task
            # Under --categorical, a marker such as NA is a class like any other.
            markers = sorted(MISSING - {""}) if forced_kind == "category" else []
            values, rows = present_labels(table.columns[index], markers)
    inferred, classes = infer_task(values, task, name, config.positive)
    return Target(inferred, classes, encode_targets(values, inferred, classes, name), rows, column)


def _read_quantities(table: Table, index: int, task: str, forced_kind: str, decimal: str) -> Feature | None:
    """Return the target column as numbers if the task is regression, by the flags or by its values, and else None."""
    if task == "regression" or (task == "auto" and forced_kind == "number"):
        return infer_feature(table, index, decimal, "number")
    if task != "auto" or forced_kind:
        return None
    name = table.names[index]
    feature = infer_feature(table, index, decimal)
    if feature.column.kind == "date":
        raise UserError(
            f"The target {name!r} holds dates. Predict a number instead, such as the days until then, or give "
            "--task to take it as it is."
        )
    if feature.column.kind != "number":
        return None
    values, _ = present_numbers(feature.values)
    inferred, _ = infer_task(values, "auto", name)
    return feature if inferred == "regression" else None


def _read_roles(table: Table, flags: ColumnFlags, decimal: str) -> dict[str, Feature]:
    """Read the columns that --weights, --group and --time name."""
    roles = {}
    for flag, kind in ROLES.items():
        if flag in flags.roles:
            index = flags.roles[flag]
            if not kind and flags.forced_kinds.get(index) == "number":
                kind = "number"
            roles[flag] = infer_feature(table, index, decimal, kind)
    return roles


def _read_features(
    table: Table, flags: ColumnFlags, decimal: str, rows: np.ndarray
) -> tuple[list[Feature], dict[str, str]]:
    """Return the usable columns at `rows`, and by name the reason that each of the others is left out."""
    features = []
    left_out = {}
    row_number = None
    # The --time column is also a feature, unlike the other columns with a role.
    not_features = {index for flag, index in flags.roles.items() if flag != "time"}
    for index, name in enumerate(table.names):
        if index in not_features:
            continue
        forced_kind = flags.forced_kinds.get(index, "")
        if forced_kind == "ignored":
            left_out[name] = "--ignore"
            continue

        feature = infer_feature(table, index, decimal, forced_kind)
        reason = ""
        if not forced_kind and index != flags.roles.get("time"):
            if feature.texts and picture_lists.lists_pictures(table, index):
                reason = "picture files"
            else:
                feature = refine_kind(table, index, feature)
                reason = why_useless(feature)
        if len(rows) < len(table):
            feature = replace(feature, values=feature.values[rows])
        if feature.is_missing().all():
            reason = "empty"
        elif not reason and feature.values.min() == feature.values.max():
            reason = "constant"

        if reason:
            left_out[name] = reason
        else:
            features.append(feature)
        if reason == "row number":
            row_number = feature

    if row_number and not features and "picture files" not in left_out.values():
        # With nothing else to learn from, a column of 1 to n is taken to be the x of a curve.
        del left_out[row_number.column.name]
        return [row_number], left_out
    return features, left_out


def _with_numbered_levels(table: Table, flags: ColumnFlags, features: list[Feature], target: Target) -> list[Feature]:
    """Turn into categories the columns of numbers that name things, unless a flag has said what they are."""
    # Under --group, a measurement of the groups would pass for their names. A very wide table holds measurements.
    if "group" in flags.roles or len(features) > MAX_NUMBERED_COLUMNS:
        return features
    sample = sample_of(np.arange(len(target.rows)), structure.MAX_SAMPLE_ROWS)
    targets = structure.target_columns(target.values[sample], bool(target.classes))
    result = []
    for feature in features:
        name = feature.column.name
        index = table.names.index(name)
        is_free = (
            feature.column.kind == "number" and index not in flags.forced_kinds and index != flags.roles.get("time")
        )
        if is_free and structure.are_numbered_levels(feature.values[sample], targets):
            levels = read_known(table, index, Column(name, "category"))
            feature = replace(levels, values=levels.values[target.rows])
        result.append(feature)
    return result


def _read_unused(
    table: Table, left_out: dict[str, str], decimal: str, rows: np.ndarray
) -> dict[str, tuple[str, np.ndarray]]:
    """Read the columns that the model does not get, since one may still tell a row's subject or its date."""
    unused: dict[str, tuple[str, np.ndarray]] = {}
    for index, name in enumerate(table.names):
        if left_out.get(name) not in ("--ignore", "identifier"):
            continue
        if left_out[name] == "identifier" and len(table.columns[index].unique()) == len(table):
            continue
        try:
            with quiet():
                feature = refine_kind(table, index, infer_feature(table, index, decimal))
        except UserError:
            # A column may have been ignored just because its cells are of mixed kinds.
            feature = infer_feature(table, index, decimal, "category")
        unused[name] = feature.column.kind, np.where(feature.is_missing(), np.nan, feature.values)[rows]
    return unused


def _make_schema(
    table: Table, flags: ColumnFlags, target: Target, roles: dict[str, Feature], features: list[Feature]
) -> Schema:
    names = {flag: table.names[index] for flag, index in flags.roles.items()}
    other_columns = [target.column] if target.column else []
    other_columns += [feature.column for feature in roles.values()]
    return Schema(
        source="table",
        input_shape=(len(features),),
        task=target.task,
        classes=target.classes,
        columns=tuple(feature.column for feature in features),
        target=names.get("target"),
        file_columns=table.names,
        delimiter=table.delimiter,
        other_columns=tuple(other_columns),
        weights=names.get("weights"),
        group=names.get("group"),
        time=names.get("time"),
    )


def _count_duplicates(table: Table, target: Target) -> int:
    """Count the rows that equal an earlier one in every column, including the columns that are left out."""

    def columns() -> Iterator[np.ndarray]:
        yield target.values
        for cells in table.columns:
            _, codes = distinct(cells)
            yield codes[target.rows]

    return len(target.rows) - len(_first_copies(columns()))


def _first_copies(columns: Iterable[np.ndarray]) -> np.ndarray:
    """Return the positions of the rows that equal no earlier one."""
    hashes = np.zeros(1, np.uint64)
    for values in columns:
        bits = values.view(f"u{values.itemsize}")
        hashes = (hashes ^ (hashes >> 29) ^ bits) * MULTIPLIER
    _, first_rows = np.unique(hashes, return_index=True)
    return np.sort(first_rows)
