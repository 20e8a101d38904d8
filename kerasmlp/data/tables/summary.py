"""The data summary of a training table, a line a fact: what was read, in which way, and what was left out.

It is stored as `Schema.data_summary`.
"""

from collections import Counter
from collections.abc import Sequence

from kerasmlp.data.tables.dates import LOCAL, SEVERAL
from kerasmlp.data.tables.kinds import Feature
from kerasmlp.data.tables.table import Table, normalize_name
from kerasmlp.errors import listing
from kerasmlp.predictor.schema import Column, Label, Schema

MAX_COLUMNS_PER_LINE = 12
MAX_LOOKALIKES_PER_COLUMN = 4
KIND_TITLES = {
    "number": "Numbers",
    "date": "Dates",
    "time": "Times of day",
    "category": "Categories (levels)",
    "text": "Free text",
}
DATE_ORDERS = {"dmy": "day first", "mdy": "month first"}
# By the reason that a column is left out: how to use it all the same.
OVERRIDES = {
    "row number": "--numeric keeps it",
    "identifier": "--categorical keeps it",
    "picture files": "--ignore the other features to train on the pictures",
}

# A line's title, and one of the items that it lists.
Entry = tuple[str, str]


def describe_rows(table: Table, kept_rows: int, duplicate_rows: int, classes: Sequence[Label]) -> list[str]:
    """Return the lines about the table's size, the rows left out, and classes that may be typing mistakes."""
    header = "" if table.has_header else ", with no header"
    lines = [f"Read {len(table):,} rows of {len(table.names):,} columns{header}."]
    counts = {
        "Lines skipped above the table": table.skipped_lines,
        "Rows left out for having no target": len(table) - kept_rows,
        "Duplicate rows": duplicate_rows,
    }
    lines += [f"{title}: {count:,}." for title, count in counts.items() if count]
    if lookalikes := _lookalikes(classes):
        lines.append(f"Separate classes that differ only in case or a full stop: {listing(lookalikes)}.")
    return lines


def describe_columns(schema: Schema, features: Sequence[Feature], left_out: dict[str, str]) -> list[str]:
    """Return the lines about the columns. `left_out` gives the reason for each column that is not used."""
    entries = [(KIND_TITLES[feature.column.kind], _name_with_details(feature)) for feature in features]
    entries += _decimal_entries(schema)
    for feature in features:
        entries += _quality_entries(feature)
    roles = {"Weights": schema.weights, "Groups": schema.group, "Time": schema.time}
    entries += [(title, name) for title, name in roles.items() if name]
    for name, reason in left_out.items():
        explanation = f"{reason}; {OVERRIDES[reason]}" if reason in OVERRIDES else reason
        entries.append((f"Left out ({explanation})", name))

    items_by_title: dict[str, list[str]] = {title: [] for title in KIND_TITLES.values()}
    for title, item in entries:
        items_by_title.setdefault(title, []).append(item)
    return [f"{title}: {listing(items, MAX_COLUMNS_PER_LINE)}." for title, items in items_by_title.items() if items]


def _name_with_details(feature: Feature) -> str:
    column = feature.column
    if column.kind == "category":
        return f"{column.name} ({len(feature.texts):,})"
    if column.kind == "date" and (details := _date_details(column)):
        return f"{column.name} ({'; '.join(details)})"
    return column.name


def _date_details(column: Column) -> list[str]:
    details = []
    if column.date_order:
        details.append(DATE_ORDERS[column.date_order])
    if column.zone == SEVERAL:
        details.append("several offsets from UTC")
    elif column.zone != LOCAL:
        details.append(f"zone {column.zone}")
    if column.first_year:
        details.append(f"two-digit years mean {column.first_year} to {column.first_year + 99}")
    return details


def _decimal_entries(schema: Schema) -> list[Entry]:
    """Name each column's decimal mark, unless all have the point."""
    marked = [column for column in (*schema.columns, *schema.other_columns) if column.decimal]
    if {column.decimal for column in marked} == {"point"}:
        return [("Decimal mark", "point")]
    return [(f"Read with a decimal {column.decimal}", column.name) for column in marked]


def _quality_entries(feature: Feature) -> list[Entry]:
    name = feature.column.name
    entries = []
    if feature.column.kind == "category" and (lookalikes := _lookalikes(feature.texts)):
        item = f"{name} ({listing(lookalikes, MAX_LOOKALIKES_PER_COLUMN)})"
        entries.append(("Separate levels that differ only in case or a full stop", item))
    if missing := feature.is_missing().sum():
        entries.append(("Missing values", f"{name} ({missing:,})"))
    return entries


def _lookalikes(labels: Sequence[Label]) -> list[str]:
    """Return, in quotes, the labels that differ from another only in case, spacing or a final full stop."""
    keys = {label: normalize_name(label).rstrip(".") for label in labels if isinstance(label, str) and len(label) > 1}
    uses = Counter(keys.values())
    return [repr(label) for label, key in keys.items() if uses[key] > 1]
