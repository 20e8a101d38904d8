"""The columns that are not features: the target, and those named by --weights, --group and --time."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from kerasmlp.data.hashes import label_hashes
from kerasmlp.data.tables.cells import MISSING, distinct, from_numpy, is_text, to_floats, to_numpy
from kerasmlp.data.tables.frames import to_arrow
from kerasmlp.data.tables.kinds import Feature
from kerasmlp.data.tables.table import Table
from kerasmlp.errors import UserError
from kerasmlp.predictor.schema import Label

TOTAL = re.compile(r"((grand |sub)?totals?|sum):?", re.IGNORECASE)
# A label such as Total is looked for in this many columns from the left.
TOTAL_LABEL_COLUMNS = 3
# Each flag, and the kind that its column is read as. That of --time is inferred, as a date or a number.
ROLES = {"weights": "number", "group": "category", "time": ""}


def totals_error(table: Table, levels: frozenset[str] = frozenset()) -> UserError | None:
    """Return the error for a last row that alone is labelled Total, unless that is one of the model's `levels`."""
    for index, cells in enumerate(table.columns[:TOTAL_LABEL_COLUMNS]):
        if not is_text(cells):
            continue
        last_cell = cells[-1].as_py()
        label = (last_cell or "").strip()
        if TOTAL.fullmatch(label) and label.casefold() not in levels and cells.to_pylist().count(last_cell) == 1:
            return table.cell_error(index, len(table) - 1, "so this seems to be a row of totals. Remove it.")
    return None


def given_labels(table: Table, labels: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the labels that came apart from the table and are not missing, and their rows."""
    shape = tuple(labels.shape) if hasattr(labels, "shape") else np.shape(np.asarray(labels, object))
    if shape not in ((len(table),), (len(table), 1)):
        raise UserError(f"{table.title} has {len(table):,} rows, but the labels have shape {shape}.")
    if len(shape) == 2:
        labels = labels.iloc[:, 0] if hasattr(labels, "iloc") else np.asarray(labels)[:, 0]
    cells = to_arrow(labels)
    # Labels from Python are meant as they are, so NA is a class. Only the texts of None, NaN and pandas.NA are missing.
    return present_labels(cells, sorted(MISSING - {"", "nan", "<na>"}))


def present_labels(cells: pa.Array, classes: Sequence[Label] = ()) -> tuple[np.ndarray, np.ndarray]:
    """Return the labels that are not missing, as written, and their rows. NA is a label if it is in `classes`."""
    cells = cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells
    if not is_text(cells) and not pa.types.is_temporal(cells.type):
        present = ~np.isnan(to_floats(cells))
        return to_numpy(cells.filter(from_numpy(present))), np.flatnonzero(present)
    texts, codes = distinct(cells)
    markers = MISSING - {str(label).casefold() for label in classes}
    rows = np.flatnonzero(np.array([text.casefold() not in markers for text in texts])[codes])
    return np.array(texts, object)[codes[rows]], rows


def present_numbers(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the numbers that are not NaN, and their rows."""
    rows = np.flatnonzero(~np.isnan(values))
    return values[rows], rows


def role_arrays(table: Table, features: Mapping[str, Feature], rows: np.ndarray, must_vary: bool) -> dict[str, Any]:
    """Check the columns of --weights, --group and --time, and return them as keyword arguments for `Rows`.

    Args:
        table: The table that they come from.
        features: By flag, each whole column.
        rows: The positions of the rows that have a target. Only these are checked and returned.
        must_vary: Whether to refuse a constant group or time, by which a new run's rows could not be split.
    """
    fields: dict[str, Any] = {"source_rows": rows if len(rows) < len(table) else None}
    for flag, feature in features.items():
        name = feature.column.name
        index = table.find(name) or 0
        values = feature.values[rows]
        missing = feature.is_missing()[rows]
        if missing.any():
            raise table.cell_error(index, rows[missing.argmax()], f"but --{flag} needs a value in every row.")
        if flag == "time" and feature.texts:
            raise table.cell_error(index, rows[0], "but --time takes a column of dates or numbers.")
        if flag == "weights" and (values < 0).any():
            raise table.cell_error(index, rows[values.argmin()], "but a weight cannot be negative.")
        if flag == "weights" and not values.any():
            raise UserError(f"The weights in column {name!r} of {table.title} are all 0.")
        if flag != "weights" and must_vary and values.min() == values.max():
            raise UserError(f"--{flag} names {name!r}, which is constant, so the rows cannot be split by it.")
        fields["groups" if flag == "group" else flag] = values
        if flag == "group":
            fields["group_hashes"] = label_hashes(feature.texts)[values]
    return fields
