"""Reading a table for a trained model: its columns are matched to the schema, and no type is guessed again."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from kerasmlp.data.dataset import Examples, Inputs
from kerasmlp.data.tables.dates import read_dates
from kerasmlp.data.tables.kinds import as_level
from kerasmlp.data.tables.layout import Expected
from kerasmlp.data.tables.numbers import read_numbers
from kerasmlp.data.tables.opening import read_pieces, read_whole
from kerasmlp.data.tables.table import MISSING, Table, distinct, fold, is_text, listing, unnamed
from kerasmlp.data.targets import encode_targets, meaning
from kerasmlp import console
from kerasmlp.settings.config import Reading
from kerasmlp.errors import UserError, suggest
from kerasmlp.model.schema import Column, Label, Schema


def read_inputs(source: Any, schema: Schema, reading: Reading) -> Iterator[Inputs]:
    """Yield the features of every row in order, a piece at a time."""
    surprises: Counter[Column] = Counter()
    positions = None
    for piece in read_pieces(source, reading, _expected(schema)):
        positions = positions or _positions(piece, schema, [column.name for column in schema.columns])
        yield Inputs(_features(piece, positions, schema, surprises))
    _note(surprises)


def read_examples(source: Any, schema: Schema, reading: Reading, labels: np.ndarray | None = None) -> Examples:
    """Read the rows that have a target, which is `labels` or else the column that training used."""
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
    surprises: Counter[Column] = Counter()
    features = _features(table, positions, schema, surprises)
    _note(surprises)
    return Examples.whole(features if len(rows) == len(table) else features[rows], targets)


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
    matrix = np.empty((len(columns[0]), len(columns)), np.float32)
    for start in range(0, len(matrix), 2048):
        matrix[start : start + 2048] = np.array([values[start : start + 2048] for values in columns], np.float32).T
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


def _features(table: Table, positions: list[int], schema: Schema, surprises: Counter[Column]) -> np.ndarray:
    """Build the matrix, and count in `surprises` the values that are unlike anything in training."""
    columns = []
    for index, column in zip(positions, schema.columns, strict=False):
        if column.kind == "category":
            values = _codes(table, index, column)
            unlike = values == 0
        else:
            is_date = column.kind == "date"
            values = (
                read_dates(table, index, column.date_order)[0] if is_date else read_numbers(table, index, column.unit)
            )
            span = column.high - column.low
            unlike = (values.astype(np.float32) < column.low - span) | (values.astype(np.float32) > column.high + span)
        surprises[column] += int(unlike.sum())
        columns.append(values.astype(np.float32))
    return stack(columns)


def _codes(table: Table, index: int, column: Column) -> np.ndarray:
    texts, codes = distinct(table.columns[index])
    exact = {level: code for code, level in enumerate(column.levels, 1)}
    # Spreadsheets and pandas turn 01067 into 1067, and true into TRUE.
    loose = {meaning(level): code for level, code in exact.items()}
    return np.array([exact.get(level) or loose.get(meaning(level), 0) for level in map(as_level, texts)])[codes]


def _note(surprises: Counter[Column]) -> None:
    for categories, what in ((True, "Categories unseen or rare in"), (False, "Values far outside the range of")):
        counts = [
            f"{n:,} in {c.name}" for c, n in surprises.most_common() if n and (c.kind == "category") == categories
        ]
        if counts:
            console.note(f"{what} training: {listing(counts)}.")
