"""The account of a training table: what was read, in which way, and what was left out."""

from collections import Counter
from collections.abc import Sequence

from kerasmlp.data.tables.dates import LOCAL, SEVERAL
from kerasmlp.data.tables.kinds import Feature
from kerasmlp.data.tables.table import Table, fold
from kerasmlp.errors import listing
from kerasmlp.predictor.schema import Column, Label, Schema

TITLES = {"number": "Numbers", "date": "Dates", "time": "Times of day", "category": "Categories (levels)"}
ORDERS = {"dmy": "day first", "mdy": "month first"}
# Why a column is left out, and the way to use it.
OVERRIDES = {
    "row number": "; --numeric keeps it",
    "identifier": "; --categorical keeps it",
    "picture files": "; --ignore the other features to train on the pictures",
}


def describe_rows(table: Table, kept: int, duplicates: int, classes: Sequence[Label]) -> list[str]:
    header = "" if table.has_header else ", with no header"
    lines = {
        "Lines skipped above the table": table.skipped_lines,
        "Rows left out for having no target": len(table) - kept,
        "Duplicate rows": duplicates,
    }
    alike = _lookalikes(classes)
    return [
        f"Read {len(table):,} rows of {len(table.names):,} columns{header}.",
        *(f"{title}: {count:,}." for title, count in lines.items() if count),
        *[f"Separate classes that differ only in case or a full stop: {listing(alike)}."] * bool(alike),
    ]


def describe_columns(schema: Schema, features: Sequence[Feature], left_out: dict[str, str]) -> list[str]:
    groups: dict[str, list[str]] = {title: [] for title in (*TITLES.values(), "Free text")}

    def add(title: str, item: str) -> None:
        groups.setdefault(title, []).append(item)

    for feature in features:
        column = feature.column
        details = {"category": f" ({len(feature.texts):,})", "date": _date_form(column)}.get(column.kind, "")
        add(TITLES.get(column.kind, "Free text"), column.name + details)
    for column in (*schema.columns, *schema.other_columns):
        if column.decimal:
            add(f"Read with a decimal {column.decimal}", column.name)
    if "Read with a decimal comma" not in groups and groups.pop("Read with a decimal point", []):
        add("Decimal mark", "point")
    for feature in features:
        if feature.column.kind == "category" and (alike := _lookalikes(feature.texts)):
            add(
                "Separate levels that differ only in case or a full stop",
                f"{feature.column.name} ({listing(alike, 4)})",
            )
        if missing := feature.is_missing().sum():
            add("Missing values", f"{feature.column.name} ({missing:,})")
    for title, name in (("Weights", schema.weights), ("Groups", schema.group), ("Time", schema.time)):
        groups[title] = [name] if name else []
    for name, why in left_out.items():
        add(f"Left out ({why}{OVERRIDES.get(why, '')})", name)
    return [f"{title}: {listing(items, 12)}." for title, items in groups.items() if items]


def _date_form(column: Column) -> str:
    zone = {LOCAL: "", SEVERAL: "several offsets from UTC"}.get(column.zone, f"zone {column.zone}")
    years = column.first_year and f"two-digit years mean {column.first_year} to {column.first_year + 99}"
    form = "; ".join(str(part) for part in (ORDERS.get(column.date_order), zone, years) if part)
    return form and f" ({form})"


def _lookalikes(labels: Sequence[Label]) -> list[str]:
    keys = {label: fold(label).rstrip(".") for label in labels if isinstance(label, str) and len(label) > 1}
    uses = Counter(keys.values())
    return [repr(label) for label, key in keys.items() if uses[key] > 1]
