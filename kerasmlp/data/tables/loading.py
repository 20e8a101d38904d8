"""Turning a training table into `Rows`, with an account of what was read."""

import re
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from kerasmlp.data.tables.kinds import Feature, read_as_code, read_feature, why_constant, why_useless
from kerasmlp.data.tables.layout import Expected
from kerasmlp.data.tables.leaks import find_leaks
from kerasmlp.data.tables.matching import as_rows, column_labels, find_column, given_labels, name_finder, read_roles
from kerasmlp.data.tables.opening import read_whole
from kerasmlp.data.tables.table import MISSING, Table, distinct, fold, is_text
from kerasmlp.data.targets import encode_targets, infer_task
from kerasmlp.errors import UserError, listing, suggest
from kerasmlp.model.rows import Rows
from kerasmlp.model.schema import Label, Schema, Task
from kerasmlp.settings.config import Config

POSITION = re.compile(r"-?[0-9]+")
TOTAL = re.compile(r"((grand |sub)?totals?|sum):?", re.IGNORECASE)
# Why a column is left out, and the flag that brings it back.
OVERRIDES = {"row number": "--numeric", "identifier": "--categorical"}


def read_training(source: Any, config: Config) -> tuple[Rows, None]:
    """Read a table, whose target is given apart or is the column `config.target`."""
    train, labels = source if isinstance(source, tuple) else (source, None)
    named = [config.target] if config.target and not POSITION.fullmatch(config.target) else []
    table = read_whole(train, config, Expected(frozenset(map(fold, named)))).without_empty_end()
    target, roles, special = _roles(table, config, labels is not None)
    _refuse_totals(table)
    name = "y" if target is None else table.names[target]
    if target is None:
        values, rows = given_labels(table, np.asarray(labels))
        task, classes = infer_task(values, config.task, name, config.positive)
    else:
        values, rows, task, classes = _read_target(table, target, config, roles.get(target, ""))
    targets = encode_targets(values, task, classes, name)
    features, left_out = _read_features(table, target, roles, rows)
    account = _describe_rows(table, len(rows), classes)
    schema = Schema("table", (), task, classes, (), None if target is None else name, table.names)
    if not features:
        reasons = listing([f"{name} ({why})" for name, why in left_out.items()]) or "it has only the target"
        raise UserError(f"The table has no column to learn from: {reasons}. --numeric or --categorical keeps a column.")
    account += _describe_columns(features, left_out)
    columns = tuple(feature.column for feature in features)
    schema = replace(schema, input_shape=(len(columns),), columns=columns, account=tuple(account), **special)
    read = as_rows(schema, features, targets=targets, **read_roles(table, schema, rows))
    caveats = find_leaks(read[_first_copies(features, targets)])
    return replace(read, schema=replace(schema, caveats=caveats)), None


def _roles(table: Table, config: Config, has_labels: bool) -> tuple[int | None, dict[int, str], dict[str, Any]]:
    """Return the target's position, and what the user asked for other columns."""
    finder = name_finder(table)
    for name in table.names:
        find_column(table, finder, name)
    width = len(table.names)
    known = f"Its columns are {listing(table.names, 30)}."
    if not table.has_header:
        known = f"It seems to have no header, so give a position from 0 to {width - 1} or -1, or else --header=yes."

    def find(flag: str, typed: str) -> int:
        if (index := find_column(table, finder, typed)) is not None:
            return index
        if POSITION.fullmatch(typed) and -width <= int(typed) < width:
            return int(typed) % width
        hint = suggest(typed, table.names) or f" {known}"
        raise UserError(f"--{flag} names {typed!r}, but {table.title} has no such column.{hint}")

    if has_labels and config.target is not None:
        raise UserError("Give labels or a target column, not both.")
    if not has_labels and config.target is None:
        raise UserError(f"Name the column of {table.title} to predict with --target. {known}")
    target = None if config.target is None else find("target", config.target)
    roles: dict[int, str] = {}
    for flag, role in (("ignore", "ignored"), ("categorical", "category"), ("numeric", "number")):
        for typed in getattr(config, flag):
            if roles.setdefault(find(flag, typed), role) != role:
                raise UserError(f"Give column {typed!r} to only one of --ignore, --categorical and --numeric.")
    if target is not None and roles.get(target) == "ignored":
        raise UserError(f"Column {table.names[target]!r} is the target, so it cannot be in --ignore.")
    special = {flag: find(flag, typed) for flag in ("group", "time", "weights") if (typed := getattr(config, flag))}
    for flag, index in special.items():
        roles[index] = roles.get(index, "time") if flag == "time" else "ignored"
    return target, roles, {flag: table.names[index] for flag, index in special.items()}


def _refuse_totals(table: Table) -> None:
    for index, cells in enumerate(table.columns[:3]):
        if is_text(cells) and TOTAL.fullmatch((cells[-1].as_py() or "").strip()):
            codes = distinct(cells)[1]
            if (codes == codes[-1]).sum() == 1:
                raise table.cell_error(index, len(table) - 1, "so this seems to be a row of totals. Remove it.")


def _read_target(table: Table, index: int, config: Config, role: str) -> tuple[np.ndarray, np.ndarray, Task, tuple]:
    """Return the values that are present, their rows, the task and the classes."""
    name, asked = table.names[index], config.task
    if asked == "auto" and role == "number":
        asked = "regression"
    as_classes = asked in ("binary", "multiclass") or (asked == "auto" and role == "category")
    if not as_classes:
        feature = read_feature(table, index, "number" if asked == "regression" else "")
        if feature.column.kind == "date":
            raise UserError(f"The target {name!r} holds dates. Predict a number instead, such as the days until then.")
        if feature.column.kind == "number":
            values, rows = given_labels(table, feature.values)
            if infer_task(values, asked, name, config.positive)[0] == "regression":
                return values, rows, "regression", ()
    values, rows = column_labels(table, index, sorted(MISSING - {""}) if role == "category" else ())
    task, classes = infer_task(values, "binary" if asked == "binary" else "multiclass", name, config.positive)
    return values, rows, "binary" if len(classes) == 2 and asked != "multiclass" else task, classes


def _read_features(
    table: Table, target: int | None, roles: dict[int, str], rows: np.ndarray
) -> tuple[list[Feature], dict[str, str]]:
    """Return the usable columns at `rows`, and why each of the others is left out."""
    left_out: dict[str, str] = {}
    features, counter = [], None
    for index, name in enumerate(table.names):
        role = roles.get(index, "")
        if index == target or role == "ignored":
            left_out |= {} if index == target else {name: "--ignore"}
            continue
        feature = read_feature(table, index, "" if role == "time" else role)
        why = "" if role else why_useless(feature := read_as_code(table, index, feature))
        why = "empty" if feature.missing == len(table) else why or why_constant(feature.values)
        feature = replace(feature, values=feature.values[rows])
        if why:
            left_out[name] = why
            counter = feature if why == "row number" else counter
        else:
            features.append(feature)
    if counter and not features:
        # With nothing else to learn from, 1 to n is the x of a curve.
        del left_out[counter.column.name]
        return [counter], left_out
    return features, left_out


def _first_copies(features: list[Feature], targets: np.ndarray) -> np.ndarray:
    hashes = np.zeros(len(targets), np.uint64)
    for values in (targets, *(feature.values for feature in features)):
        hashes = (hashes ^ (hashes >> 29) ^ values.view(f"u{values.itemsize}")) * np.uint64(0x9E3779B97F4A7C15)
    return np.sort(np.unique(hashes, return_index=True)[1])


def _describe_rows(table: Table, kept: int, classes: tuple[Label, ...]) -> list[str]:
    lines = [
        f"Read {len(table):,} rows of {len(table.names):,} columns{'' if table.has_header else ', with no header'}."
    ]
    if table.skipped_lines:
        lines.append(f"Lines skipped above the table: {table.skipped_lines}.")
    if kept < len(table):
        lines.append(f"Rows left out for having no target: {len(table) - kept:,}.")
    if alike := _lookalikes(classes):
        lines.append(f"Separate classes that differ only in case or a full stop: {listing(alike)}.")
    return lines


def _lookalikes(labels: tuple[Label, ...]) -> list[str]:
    keys = {label: fold(label).rstrip(".") for label in labels if isinstance(label, str) and len(label) > 1}
    uses = Counter(keys.values())
    return [repr(label) for label, key in keys.items() if uses[key] > 1]


def _describe_columns(features: list[Feature], left_out: dict[str, str]) -> list[str]:
    def names(kind: str) -> list[str]:
        return [f.column.name + f" ({len(f.texts):,})" * bool(f.texts) for f in features if f.column.kind == kind]

    groups = {
        "Numbers": names("number"),
        "Dates": names("date"),
        "Categories (levels)": names("category"),
        "Times of day": names("time"),
        "Free text": names("text"),
        "Separate levels that differ only in case or a full stop": [
            f"{f.column.name} ({listing(alike, 4)})" for f in features if (alike := _lookalikes(f.texts))
        ],
        "Missing values": [f"{f.column.name} ({missing:,})" for f in features if (missing := f.missing)],
    }
    for name, why in left_out.items():
        keep = f"; {OVERRIDES[why]} keeps it" if why in OVERRIDES else ""
        groups.setdefault(f"Left out ({why}{keep})", []).append(name)
    return [f"{title}: {listing(items, 12)}." for title, items in groups.items() if items]
