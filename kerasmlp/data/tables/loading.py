"""Turning a training table into `Rows`, and settling the schema by which later tables are read."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from kerasmlp.data.tables import picture_lists
from kerasmlp.data.tables.account import describe_columns, describe_rows
from kerasmlp.data.tables.cells import MISSING, distinct
from kerasmlp.data.tables.kinds import Feature, read_feature, refine, why_useless
from kerasmlp.data.tables.layout import Expected
from kerasmlp.data.tables.leaks import find_leaks
from kerasmlp.data.tables.matching import as_rows
from kerasmlp.data.tables.numbers import assume_decimal
from kerasmlp.data.tables.opening import read_whole
from kerasmlp.data.tables.roles import ROLES, find_totals, given_labels, present_labels, present_numbers, role_arrays
from kerasmlp.data.tables.table import Table, fold
from kerasmlp.data.targets import encode_targets, infer_task
from kerasmlp.errors import UserError, listing, suggest
from kerasmlp.predictor.rows import Rows
from kerasmlp.predictor.schema import Schema
from kerasmlp.settings.config import Config

POSITION = re.compile(r"-?[0-9]+")


def read_training(source: Any, config: Config) -> tuple[Rows, None]:
    """Read a table, whose target is given apart or is the column `config.target`."""
    source, labels = source if isinstance(source, tuple) else (source, None)
    named = [config.target] if config.target and not POSITION.fullmatch(config.target) else []
    table = read_whole(source, config, Expected(frozenset(map(fold, named)))).without_empty_end()
    roles, forced = _find_columns(table, config, labels is not None)
    if totals := find_totals(table):
        raise totals
    decimal = assume_decimal(table, (i for i in range(len(table.names)) if forced.get(i, "number") == "number"))
    schema, targets, rows = _read_target(table, roles.get("target"), labels, config, forced, decimal)
    special = {
        flag: read_feature(table, index, decimal, ROLES[flag] or "number" * (forced.get(index) == "number"))
        for flag, index in roles.items()
        if flag in ROLES
    }
    fields = {"targets": targets, **role_arrays(table, special, rows, is_training=True)}
    features, left_out = _read_features(table, roles, forced, decimal, rows)
    names: dict[str, Any] = {flag: feature.column.name for flag, feature in special.items()}
    schema = replace(
        schema,
        input_shape=(len(features),),
        columns=tuple(feature.column for feature in features),
        other_columns=schema.other_columns + tuple(feature.column for feature in special.values()),
        **names,
    )
    if not features:
        if listed := [name for name, why in left_out.items() if why == "picture files"]:
            read = Rows.whole(schema, rows, **fields)
            return picture_lists.as_pictures(source, table, table.names.index(listed[0]), read, config), None
        reasons = listing([f"{name} ({why})" for name, why in left_out.items()]) or "it has only the target"
        raise UserError(f"The table has no column to learn from: {reasons}. --numeric or --categorical keeps a column.")
    if config.picture_size:
        raise UserError("--picture_size has no effect on tables.")

    different = _first_copies([targets, *(feature.values for feature in features)])
    duplicates = len(rows) - len(different) and len(rows) - len(_first_copies(_all_codes(table, rows, targets)))
    account = describe_rows(table, len(rows), duplicates, schema.classes) + describe_columns(schema, features, left_out)
    del table
    pa.default_memory_pool().release_unused()
    read = as_rows(schema, features, **fields)
    return replace(read, schema=replace(schema, account=tuple(account), caveats=find_leaks(read[different]))), None


def _find_columns(table: Table, config: Config, has_labels: bool) -> tuple[dict[str, int], dict[int, str]]:
    """Return the position that each of --target and ROLES names, and the kind that the user forced on columns."""
    for name in table.names:
        table.find(name)
    width = len(table.names)
    known = f"Its columns are {listing(table.names, 30)}."
    if not table.has_header:
        known = f"It seems to have no header, so give a position from 0 to {width - 1} or -1, or else --header=yes."

    def find(flag: str, typed: str) -> int:
        if (index := table.find(typed)) is not None:
            return index
        if POSITION.fullmatch(typed) and -width <= int(typed) < width:
            return int(typed) % width
        hint = suggest(typed, table.names) or f" {known}"
        raise UserError(f"--{flag} names {typed!r}, but {table.title} has no such column.{hint}")

    if has_labels and config.target is not None:
        raise UserError("Give labels or a target column, not both.")
    if not has_labels and config.target is None:
        raise UserError(f"Name the column of {table.title} to predict with --target. {known}")
    roles: dict[str, int] = {}
    for flag in ("target", *ROLES):
        if (typed := getattr(config, flag)) is not None:
            if same := [other for other, index in roles.items() if index == find(flag, typed)]:
                raise UserError(f"Give column {typed!r} to only one of --{same[0]} and --{flag}.")
            roles[flag] = find(flag, typed)
    forced: dict[int, str] = {}
    for flag, kind in (("ignore", "ignored"), ("categorical", "category"), ("numeric", "number")):
        for typed in getattr(config, flag):
            if forced.setdefault(find(flag, typed), kind) != kind:
                raise UserError(f"Give column {typed!r} to only one of --ignore, --categorical and --numeric.")
    if forced.get(roles.get("target", -1)) == "ignored":
        raise UserError(f"Column {table.names[roles['target']]!r} is the target, so it cannot be in --ignore.")
    return roles, forced


def _read_target(
    table: Table, index: int | None, labels: Any, config: Config, forced: dict[int, str], decimal: str
) -> tuple[Schema, np.ndarray, np.ndarray]:
    """Return a schema with no features yet, the targets that are present, and their rows."""
    name, asked, number = "y", config.task, None
    if index is None:
        values, rows = given_labels(table, labels)
    else:
        name, kind = table.names[index], forced.get(index, "")
        asked = "regression" if (asked, kind) == ("auto", "number") else asked
        if asked == "regression" or (asked, kind) == ("auto", ""):
            number = read_feature(table, index, decimal, "number" * (asked == "regression"))
            if number.column.kind == "date":
                raise UserError(
                    f"The target {name!r} holds dates. Predict a number instead, such as the days until then, or give "
                    "--task to take it as it is."
                )
        if number and number.column.kind == "number":
            values, rows = present_numbers(number.values)
            asked = "regression" if infer_task(values, asked, name)[0] == "regression" else asked
        if asked != "regression":
            values, rows = present_labels(table.columns[index], sorted(MISSING - {""}) if kind == "category" else ())
            asked = "classes" if asked == "auto" else asked
    task, classes = infer_task(values, asked, name, config.positive)
    schema = Schema("table", (), task, classes, target=None if index is None else name, file_columns=table.names)
    others = (number.column,) if number and task == "regression" else ()
    schema = replace(schema, other_columns=others, delimiter=table.delimiter)
    return schema, encode_targets(values, task, classes, name), rows


def _read_features(
    table: Table, roles: dict[str, int], forced: dict[int, str], decimal: str, rows: np.ndarray
) -> tuple[list[Feature], dict[str, str]]:
    """Return the usable columns at `rows`, and why each of the others is left out."""
    left_out: dict[str, str] = {}
    features, counter = [], None
    taken = {index for flag, index in roles.items() if flag != "time"}
    for index, name in enumerate(table.names):
        kind = forced.get(index, "")
        if index in taken or kind == "ignored":
            left_out |= {} if index in taken else {name: "--ignore"}
            continue
        feature, why = read_feature(table, index, decimal, kind), ""
        if not kind and index != roles.get("time"):
            is_list = feature.texts and picture_lists.lists_pictures(table, index)
            why = "picture files" if is_list else why_useless(feature := refine(table, index, feature))
        feature = feature if len(rows) == len(table) else replace(feature, values=feature.values[rows])
        is_constant = feature.values.min() == feature.values.max()
        if why := "empty" if feature.is_missing().all() else why or "constant" * bool(is_constant):
            left_out[name] = why
            counter = feature if why == "row number" else counter
        else:
            features.append(feature)
    if counter and not features and "picture files" not in left_out.values():
        # With nothing else to learn from, 1 to n is the x of a curve.
        del left_out[counter.column.name]
        return [counter], left_out
    return features, left_out


def _all_codes(table: Table, rows: np.ndarray, targets: np.ndarray) -> Iterable[np.ndarray]:
    yield targets
    yield from (distinct(cells)[1][rows] for cells in table.columns)


def _first_copies(columns: Iterable[np.ndarray]) -> np.ndarray:
    """Return the positions of the rows that equal no earlier one."""
    hashes = np.zeros(1, np.uint64)
    for values in columns:
        hashes = (hashes ^ (hashes >> 29) ^ values.view(f"u{values.itemsize}")) * np.uint64(0x9E3779B97F4A7C15)
    return np.sort(np.unique(hashes, return_index=True)[1])
