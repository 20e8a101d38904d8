"""ISO and local dates, with or without a time, as days since 1970; and times of day, as shares of a day."""

import re
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from kerasmlp.data.tables.cells import NO_VALUE, distinct, is_text, to_floats
from kerasmlp.data.tables.table import Table
from kerasmlp.errors import UserError
from kerasmlp.predictor.schema import Column

EPOCH = datetime(1970, 1, 1)
DAY = timedelta(days=1)
MINUTES_PER_DAY = 1440
QUARTER_HOURS_PER_DAY = 96
MICROSECONDS_PER_DAY = 86_400e6
# A failing cast is slow, so each is first tried on this many rows.
SAMPLE_ROWS = 100
MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()  # noqa: SIM905
MONTH = rf"(?P<month_name>{'|'.join(MONTHS)})[a-z]*\.?"
YEAR = r"(?P<year>\d{4}|\d\d)"
CLOCK = r"(?P<hour>\d\d?)(?P<after_hour>:\d\d(?::\d\d(?:[.,]\d+)?)?|(?=\s?[ap]\.?m))\s?(?:(?P<am_pm>[ap])\.?m\.?)?"
ZONE = r" ?(?P<utc>Z|UTC|GMT)?(?P<zone>[+-]\d\d(?::?\d\d)?)?"
# Each form of date may have a weekday before it and a time after it. In 01/02/2024, the groups `left` and `right` are
# the day and the month in either order.
FORMS = [
    re.compile(rf"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?{form}(?:(?:T|,? +){CLOCK}{ZONE})?", re.IGNORECASE)
    for form in (
        r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
        r"(?P<left>\d\d?)(?:/|-(?=\d+-\d{4}))(?P<right>\d\d?)[-/]" + YEAR,
        # With a short year, only 01.02.24 is a date, since 1.2.24 may be a version.
        r"(?=\d\d\.\d\d\.|.*\.\d{4})(?P<day>\d\d?)\.(?P<month>\d\d?)\." + YEAR,
        rf"(?P<day>\d\d?)[ -]{MONTH},?[ -]{YEAR}",
        rf"{MONTH} (?P<day>\d\d?),? {YEAR}",
        r"(?P<year>(?:19|20)\d\d)(?P<month>\d\d)(?P<day>\d\d)(?:\.0)?",
        r"(?P<year>(?:19|20)\d\d)-(?P<month>\d\d)",
        rf"{MONTH}[ -](?P<year>\d{{4}})",
    )
]
ISO = re.compile(
    r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:?\d\d)?)?|(?:19|20)\d{6}T\d{4}(?:\d\d)?Z?"
)
# `Column.zone` where training's times had no offset from UTC, and where they had several.
LOCAL = "local"
SEVERAL = "several"


def parse_date(text: str, order: str = "dmy", first_year: int = 1969) -> datetime | None:
    """Return the date and time that `text` spells, or None.

    Args:
        text: A trimmed cell.
        order: "dmy" or "mdy", for a date such as 01/02/2024.
        first_year: The first of the hundred years that two-digit years stand for.
    """
    try:
        return datetime.fromisoformat(text if ISO.fullmatch(text) else _as_iso(text, order, first_year))
    except ValueError:
        return None


def is_date(text: str) -> bool:
    """Whether `text` spells a date, with the day or the month first."""
    return parse_date(text, "dmy") is not None or parse_date(text, "mdy") is not None


def is_time(text: str) -> bool:
    """Whether `text` spells a time of day, such as 14:30 or 2:30 PM."""
    return _parse_time(text) is not None


def read_times(table: Table, index: int, advice: str = "") -> np.ndarray:
    """Return times of day as float64 shares of a day, NaN where missing, or name a cell that is not one."""
    texts, codes = distinct(table.columns[index])
    shares = [np.nan if text.casefold() in NO_VALUE else _parse_time(text) for text in texts]
    if None in shares:
        problem = f"which is not a time of day. Write it like 14:30 or empty the cell{advice}."
        raise table.cell_error(index, (codes == shares.index(None)).argmax(), problem)
    return np.array(shares, np.float64)[codes]


def read_dates(table: Table, index: int, column: Column | None, advice: str = "") -> tuple[np.ndarray, Column]:
    """Read a column of dates, or name a cell that is not one.

    Args:
        table: The table being read.
        index: The column's position.
        column: How training read the column, or None if this is training.
        advice: The end of the error message for a cell that is not a date.

    Returns:
        float64 days since 1970 in UTC, of shape (rows,) and NaN where missing, and how they were read.
    """
    cells = table.columns[index]
    is_training = column is None
    column = column or Column(table.names[index], "date", first_year=0)
    days = _plain_dates(cells)
    if days is not None:
        offsets = np.full(len(days), np.nan)
    else:
        texts, codes = distinct(cells)
        column = _infer_order_and_century(table, index, column, texts, codes)
        days, offsets = _parse_cells(table, index, column, texts, codes, advice)
    if is_training:
        zone = getattr(cells.type, "tz", None) or table.reading.time_zone or _shown_zone(offsets)
        column = replace(column, zone=zone)
    return _in_utc(table, index, column.zone, days, offsets), column


def read_stored_dates(table: Table, index: int, column: Column) -> np.ndarray:
    """Return days in UTC, NaN where missing, read in the order and century of `column` whatever the cells suggest."""
    cells = table.columns[index]
    days = _plain_dates(cells)
    if days is not None:
        offsets = np.full(len(days), np.nan)
    else:
        days, offsets = _parse_cells(table, index, column, *distinct(cells))
    return _in_utc(table, index, column.zone, days, offsets)


def _parse_cells(
    table: Table, index: int, column: Column, texts: list[str], codes: np.ndarray, advice: str = ""
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's local time in days since 1970, and its offset from UTC in days, NaN where it has none."""
    parsed = [parse_date(text, column.date_order, column.first_year) for text in texts]
    for code, text in enumerate(texts):
        if parsed[code] is None and text.casefold() not in NO_VALUE:
            which = f" in the order {column.date_order} (see --date_order)" if is_date(text) else ""
            problem = f"which is not a date{which}. Write it like 2024-01-31 or empty the cell{advice}."
            raise table.cell_error(index, (codes == code).argmax(), problem)
    days = np.array([(time.replace(tzinfo=None) - EPOCH) / DAY if time else np.nan for time in parsed])[codes]
    shifts = [time.utcoffset() if time else None for time in parsed]
    offsets = np.array([np.nan if shift is None else shift / DAY for shift in shifts])[codes]
    return days, offsets


def _plain_dates(cells: pa.Array) -> np.ndarray | None:
    """Return days since 1970 if the dates are ISO with no offsets, which Arrow converts by itself; else None."""
    if is_text(cells) or (pa.types.is_temporal(cells.type) and not getattr(cells.type, "tz", None)):
        with suppress(pa.ArrowInvalid):
            cells[:SAMPLE_ROWS].cast(pa.timestamp("us"), safe=False)
            return to_floats(cells.cast(pa.timestamp("us"), safe=False).cast(pa.int64())) / MICROSECONDS_PER_DAY
    return None


def _infer_order_and_century(table: Table, index: int, column: Column, texts: list[str], codes: np.ndarray) -> Column:
    """Settle the order of day and month, by the flag, else the cells, else training; and the century of short years."""
    parts_by_code = {code: _parts(text) for code, text in enumerate(texts) if not ISO.fullmatch(text)}
    pairs = {
        code: (int(parts["left"]), int(parts["right"])) for code, parts in parts_by_code.items() if "left" in parts
    }
    day_first = sum(left > 12 for left, _ in pairs.values())
    month_first = sum(right > 12 for _, right in pairs.values())
    if table.reading.date_order != "auto":
        order = table.reading.date_order
    elif day_first != month_first:
        order = "dmy" if day_first > month_first else "mdy"
    else:
        order = column.date_order
    if not order and (ambiguous := [code for code, (left, right) in pairs.items() if left != right]):
        problem = "in which the day or the month may come first. Give --date_order=dmy or --date_order=mdy."
        raise table.cell_error(index, (codes == ambiguous[0]).argmax(), problem)

    if column.first_year:
        first_year = column.first_year
    elif column.high:
        # A model that saw only four-digit years takes short ones to be within 50 years of the middle of those.
        middle_year = EPOCH.year + round((column.low + column.high) / 2 / 365.25)
        first_year = middle_year - 50
    else:
        years = {parts["year"] for parts in parts_by_code.values() if parts}
        first_year = _first_year(sorted({int(year) for year in years if len(year) == 2}))
    return replace(column, date_order=order, first_year=first_year)


def _first_year(years: list[int]) -> int:
    """Return the start of the 100 years that keep sorted two-digit `years` together and mostly out of the future."""
    if not years:
        return 0
    this_year = date.today().year
    gaps = np.diff(years, append=years[0] + 100)
    if gaps.max() == 1:
        return this_year - 99
    # The century is cut in the widest gap between the years, so its middle lies 50 years from there.
    short_middle = years[gaps.argmax()] + int(gaps.max()) // 2 + 50
    latest_middle = this_year + 10
    middle = latest_middle - (latest_middle - short_middle) % 100
    return middle - 50


def _shown_zone(offsets: np.ndarray) -> str:
    """Return the one offset that the times have, such as +01:00, or else `LOCAL` or `SEVERAL`."""
    different = np.unique(offsets[~np.isnan(offsets)])
    if len(different) != 1:
        return SEVERAL if len(different) else LOCAL
    total_minutes = round(different[0] * MINUTES_PER_DAY)
    hours, minutes = divmod(abs(total_minutes), 60)
    return f"{'-' if total_minutes < 0 else '+'}{hours:02}:{minutes:02}"


def _in_utc(table: Table, index: int, trained_zone: str, days: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Put times with and without offsets on the model's clock, which is UTC unless training gave no offsets."""
    zone = table.reading.time_zone
    lacks_offset = np.isnan(offsets) & ~np.isnan(days)
    advice = "Give a zone such as --time_zone=Europe/Paris or --time_zone=+01:00."
    if trained_zone == LOCAL:
        is_shifted = np.abs(offsets) > 0
        if not zone and is_shifted.any():
            raise table.cell_error(index, is_shifted.argmax(), f"but training's times had no offset from UTC. {advice}")
        instants = days - offsets
        return np.where(lacks_offset, days, instants + _zone_offsets(instants, zone or "+00:00", from_utc=True))
    if not lacks_offset.any():
        return days - offsets
    if not zone:
        zone = _shown_zone(offsets) if trained_zone == SEVERAL else trained_zone
    if zone in (LOCAL, SEVERAL):
        problem = f"with no offset from UTC, where other times have several. {advice}"
        raise table.cell_error(index, lacks_offset.argmax(), problem)
    return days - np.where(lacks_offset, _zone_offsets(days, zone, from_utc=False), offsets)


def _zone_offsets(days: np.ndarray, name: str, from_utc: bool) -> np.ndarray:
    """Return a zone's offset at each time, in days. `from_utc` says whether the times are in UTC or in that zone."""
    try:
        zone: tzinfo | None = datetime.strptime(name, "%z").tzinfo if name[0] in "+-" else ZoneInfo(name)
    except (ValueError, KeyError, OSError):
        raise UserError(f"--time_zone takes a zone such as Europe/Paris, UTC or +01:00, not {name!r}.") from None
    # Clocks change only on a quarter of an hour, so each quarter is looked up once. The small term undoes rounding.
    quarters, codes = np.unique(np.floor(np.nan_to_num(days) * QUARTER_HOURS_PER_DAY + 1e-7), return_inverse=True)
    offsets = []
    for quarter in quarters.tolist():
        time = (EPOCH + quarter * DAY / QUARTER_HOURS_PER_DAY).replace(tzinfo=UTC if from_utc else zone)
        offsets.append((time.astimezone(zone).utcoffset() or timedelta()) / DAY)
    return np.array(offsets)[codes]


def _parse_time(text: str) -> float | None:
    # Python does not take 24:00 for midnight.
    time = parse_date("1970-01-01 " + re.sub(r"^24(?=:00(:00)?$)", "00", text))
    return (time.replace(tzinfo=None) - EPOCH) / DAY if time else None


def _parts(text: str) -> dict[str, str]:
    """Return the named groups of the first of `FORMS` that matches, or none."""
    if len(text) in (12, 14) and text.isdecimal():
        # The time in 202401311430 needs separators in order to match.
        text = f"{text[:8]} {text[8:10]}:{text[10:12]}:{text[12:] or '00'}"
    for form in FORMS:
        if match := form.fullmatch(text):
            return match.groupdict("")
    return {}


def _as_iso(text: str, order: str, first_year: int) -> str:
    """Rewrite a date for `datetime.fromisoformat`. A text in none of `FORMS` gives ""."""
    parts = _parts(text)
    if not parts:
        return ""
    if "left" in parts:
        left, right = int(parts["left"]), int(parts["right"])
        month, day = (left, right) if order == "mdy" else (right, left)
    else:
        month = MONTHS.index(parts["month_name"].lower()) + 1 if "month_name" in parts else int(parts["month"])
        day = int(parts.get("day", 1))
    year = int(parts["year"])
    if len(parts["year"]) == 2:
        year = first_year + (year - first_year) % 100
    hour = int(parts["hour"] or 0)
    if parts["am_pm"]:
        hour %= 12
        if parts["am_pm"].lower() == "p":
            hour += 12
    zone = parts["zone"] or ("Z" if parts["utc"] else "")
    return f"{year:04}-{month:02}-{day:02}T{hour:02}{parts['after_hour']}{zone}"
