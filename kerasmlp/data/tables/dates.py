"""ISO and local dates, with or without a time, as days since 1970."""

import re
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa

from kerasmlp.data.tables.table import NO_VALUE, Table, distinct

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
DAY = timedelta(days=1)
MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()  # noqa: SIM905
MONTH = rf"(?P<name>{'|'.join(MONTHS)})[a-z]*\.?"
YEAR = r"(?P<year>\d{4}|\d\d)"
TIME = (
    r"(?:(?:T|,? +)(?P<hour>\d\d?)(?P<rest>:\d\d(?::\d\d(?:[.,]\d+)?)?) ?(?P<half>[ap]m)?"
    r" ?(?:Z|UTC|GMT|(?P<zone>[+-]\d\d(?::?\d\d)?))?)?"
)
FORMS = [
    re.compile(form + TIME, re.IGNORECASE)
    for form in (
        r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
        r"(?P<first>\d\d?)(?:/|-(?=\d+-\d{4}))(?P<second>\d\d?)[-/]" + YEAR,
        r"(?P<day>\d\d?)\.(?P<month>\d\d?)\.(?P<year>\d{4})",
        rf"(?P<day>\d\d?)[ -]{MONTH},?[ -]{YEAR}",
        rf"{MONTH} (?P<day>\d\d?),? {YEAR}",
    )
]
ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:\d\d)?)?")


def parse_date(text: str, order: str) -> float | None:
    """Return days since 1970. A time with no zone is taken as UTC, so that the machine's zone never matters."""
    try:
        moment = datetime.fromisoformat(text if ISO.fullmatch(text) else _as_iso(text, order))
    except ValueError:
        return None
    return ((moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - EPOCH) / DAY


def parse_time(text: str) -> float | None:
    """Return a time of day as a share of the day."""
    return parse_date(f"1970-01-01 {text}", "") if ":" in text else None


def read_times(table: Table, index: int) -> np.ndarray:
    texts, codes = distinct(table.columns[index])
    shares = [np.nan if text.casefold() in NO_VALUE else parse_time(text) for text in texts]
    if None in shares:
        raise table.cell_error(index, (codes == shares.index(None)).argmax(), "which is not a time such as 14:30.")
    return np.array(shares, np.float64)[codes]


def is_date(text: str) -> bool:
    return parse_date(text, "dmy") is not None or parse_date(text, "mdy") is not None


def read_dates(table: Table, index: int, order: str = "", advice: str = "") -> tuple[np.ndarray, str]:
    """Return a column as days, NaN where missing, and the order of day and month if that had to be settled."""
    cells = table.columns[index]
    if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
        return (cells.to_numpy(zero_copy_only=False) - np.datetime64(0, "D")) / np.timedelta64(1, "D"), ""
    texts, codes = distinct(cells)
    order = table.reading.date_order if table.reading.date_order != "auto" else order
    order = order or _shown_order(table, index, texts, codes)
    days = [np.nan if text.casefold() in NO_VALUE else parse_date(text, order) for text in texts]
    if None in days:
        bad = days.index(None)
        which = f" in the order {order} (see --date_order)" if is_date(texts[bad]) else ""
        problem = f"which is not a date{which}. Write it like 2024-01-31 or empty the cell{advice}."
        raise table.cell_error(index, (codes == bad).argmax(), problem)
    return np.array(days, np.float64)[codes], order


def _shown_order(table: Table, index: int, texts: list[str], codes: np.ndarray) -> str:
    unsure = None
    for code, text in enumerate(texts):
        if FORMS[1].fullmatch(text) and (dmy := parse_date(text, "dmy")) != (mdy := parse_date(text, "mdy")):
            if dmy is None or mdy is None:
                return "mdy" if dmy is None else "dmy"
            unsure = code if unsure is None else unsure
    if unsure is not None:
        problem = "in which the day or the month may come first. Give --date_order=dmy or --date_order=mdy."
        raise table.cell_error(index, (codes == unsure).argmax(), problem)
    return ""


def _as_iso(text: str, order: str) -> str:
    match = next(filter(None, (form.fullmatch(text) for form in FORMS)), None)
    if match is None:
        return ""
    part = match.groupdict("")
    if "first" in part:
        part["month"], part["day"] = (part["first"], part["second"])[:: 1 if order == "mdy" else -1]
    month = MONTHS.index(part["name"].lower()) + 1 if "name" in part else int(part["month"])
    year, hour = int(part["year"]), int(part["hour"] or 0)
    if len(part["year"]) == 2:
        year += 1900 if year >= 69 else 2000
    if part["half"]:
        hour = hour % 12 + 12 * (part["half"].lower() == "pm")
    return f"{year:04}-{month:02}-{int(part['day']):02}T{hour:02}{part['rest']}{part['zone']}"
