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
MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()  # noqa: SIM905
MONTH = rf"(?P<name>{'|'.join(MONTHS)})[a-z]*\.?"
YEAR = r"(?P<year>\d{4}|\d\d)"
CLOCK = r"(?P<hour>\d\d?)(?P<rest>:\d\d(?::\d\d(?:[.,]\d+)?)?|(?=\s?[ap]\.?m))\s?(?:(?P<half>[ap])\.?m\.?)?"
ZONE = r" ?(?P<utc>Z|UTC|GMT)?(?P<zone>[+-]\d\d(?::?\d\d)?)?"
FORMS = [
    re.compile(rf"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?{form}(?:(?:T|,? +){CLOCK}{ZONE})?", re.IGNORECASE)
    for form in (
        r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
        r"(?P<first>\d\d?)(?:/|-(?=\d+-\d{4}))(?P<second>\d\d?)[-/]" + YEAR,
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
LOCAL, SEVERAL = "local", "several"


def parse_date(text: str, order: str = "dmy", first_year: int = 1969) -> datetime | None:
    try:
        return datetime.fromisoformat(text if ISO.fullmatch(text) else _as_iso(text, order, first_year))
    except ValueError:
        return None


def is_date(text: str) -> bool:
    return parse_date(text, "dmy") is not None or parse_date(text, "mdy") is not None


def is_time(text: str) -> bool:
    return _parse_time(text) is not None


def read_times(table: Table, index: int, advice: str = "") -> np.ndarray:
    texts, codes = distinct(table.columns[index])
    shares = [np.nan if text.casefold() in NO_VALUE else _parse_time(text) for text in texts]
    if None in shares:
        problem = f"which is not a time of day. Write it like 14:30 or empty the cell{advice}."
        raise table.cell_error(index, (codes == shares.index(None)).argmax(), problem)
    return np.array(shares, np.float64)[codes]


def read_dates(table: Table, index: int, column: Column | None, advice: str = "") -> tuple[np.ndarray, Column]:
    """Return days in UTC, NaN where missing, and how they were read. `column` is training's, or None in training."""
    cells, is_new = table.columns[index], column is None
    column = column or Column(table.names[index], "date", first_year=0)
    if (days := _plain_dates(cells)) is not None:
        offsets = np.full(len(days), np.nan)
    else:
        texts, codes = distinct(cells)
        column = _settle_form(table, index, column, texts, codes)
        days, offsets = _parse_cells(table, index, column, texts, codes, advice)
    if is_new:
        zone = getattr(cells.type, "tz", None) or table.reading.time_zone or _shown_zone(offsets)
        column = replace(column, zone=zone)
    return _in_utc(table, index, column.zone, days, offsets), column


def read_stored_dates(table: Table, index: int, column: Column) -> np.ndarray:
    """Return days in UTC, NaN where missing, read in the order and century of `column` whatever the cells suggest."""
    cells = table.columns[index]
    if (days := _plain_dates(cells)) is not None:
        offsets = np.full(len(days), np.nan)
    else:
        days, offsets = _parse_cells(table, index, column, *distinct(cells))
    return _in_utc(table, index, column.zone, days, offsets)


def _parse_cells(
    table: Table, index: int, column: Column, texts: list[str], codes: np.ndarray, advice: str = ""
) -> tuple[np.ndarray, np.ndarray]:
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
    """Return a column of ISO dates with no offsets, which Arrow converts by itself."""
    if is_text(cells) or (pa.types.is_temporal(cells.type) and not getattr(cells.type, "tz", None)):
        with suppress(pa.ArrowInvalid):
            # A failing cast is slow, so try the first cells first.
            cells[:100].cast(pa.timestamp("us"), safe=False)
            return to_floats(cells.cast(pa.timestamp("us"), safe=False).cast(pa.int64())) / 86_400e6
    return None


def _settle_form(table: Table, index: int, column: Column, texts: list[str], codes: np.ndarray) -> Column:
    """Settle the order of day and month, by the flag, the cells or training, and the century of short years."""
    parts = {code: part for code, text in enumerate(texts) if not ISO.fullmatch(text) and (part := _parts(text))}
    pairs = {code: (int(part["first"]), int(part["second"])) for code, part in parts.items() if "first" in part}
    lead = sum((first > 12) - (second > 12) for first, second in pairs.values())
    order = "dmy" if lead > 0 else "mdy" if lead < 0 else column.date_order
    order = order if table.reading.date_order == "auto" else table.reading.date_order
    if not order and (unsure := [code for code, (first, second) in pairs.items() if first != second]):
        problem = "in which the day or the month may come first. Give --date_order=dmy or --date_order=mdy."
        raise table.cell_error(index, (codes == unsure[0]).argmax(), problem)
    years = sorted({int(part["year"]) for part in parts.values() if len(part["year"]) == 2})
    # A model that saw only whole years takes short ones to be near them.
    near = 1920 + round((column.low + column.high) / 2 / 365.25) if column.high else _first_year(years)
    return replace(column, date_order=order, first_year=column.first_year or near)


def _first_year(years: list[int]) -> int:
    """Return the start of the 100 years that keep two-digit `years` together and mostly out of the future."""
    if not years:
        return 0
    gaps, today = np.diff(years, append=years[0] + 100), date.today().year
    if gaps.max() == 1:
        return today - 99
    middle = years[gaps.argmax()] + int(gaps.max()) // 2 + 50
    return today + 10 - (today + 10 - middle) % 100 - 50


def _shown_zone(offsets: np.ndarray) -> str:
    minutes = [round(offset * 1440) for offset in np.unique(offsets[offsets == offsets])]
    if len(minutes) != 1:
        return SEVERAL if minutes else LOCAL
    return f"{'-' if minutes[0] < 0 else '+'}{abs(minutes[0]) // 60:02}:{abs(minutes[0]) % 60:02}"


def _in_utc(table: Table, index: int, trained: str, days: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Put times with and without offsets on the model's clock, which is UTC unless training gave no offsets."""
    zone, bare = table.reading.time_zone, np.isnan(offsets) & ~np.isnan(days)
    flag = "Give a zone such as --time_zone=Europe/Paris or --time_zone=+01:00."
    if trained == LOCAL:
        if not zone and (shifted := np.abs(offsets) > 0).any():
            raise table.cell_error(index, shifted.argmax(), f"but training's times had no offset from UTC. {flag}")
        instants = days - offsets
        return np.where(bare, days, instants + _offsets(instants, zone or "+00:00", from_utc=True))
    zone = zone or (_shown_zone(offsets) if trained == SEVERAL else trained)
    if not bare.any():
        return days - offsets
    if zone in (LOCAL, SEVERAL):
        raise table.cell_error(index, bare.argmax(), f"with no offset from UTC, where other times have several. {flag}")
    return days - np.where(bare, _offsets(days, zone, from_utc=False), offsets)


def _offsets(days: np.ndarray, name: str, from_utc: bool) -> np.ndarray:
    """Return a zone's offset at each time, in days. Clocks change only on a quarter of an hour."""
    try:
        zone: tzinfo | None = datetime.strptime(name, "%z").tzinfo if name[0] in "+-" else ZoneInfo(name)
    except (ValueError, KeyError, OSError):
        raise UserError(f"--time_zone takes a zone such as Europe/Paris, UTC or +01:00, not {name!r}.") from None
    quarters, codes = np.unique(np.floor(np.nan_to_num(days) * 96 + 1e-7), return_inverse=True)
    times = [(EPOCH + quarter * DAY / 96).replace(tzinfo=UTC if from_utc else zone) for quarter in quarters.tolist()]
    return np.array([(time.astimezone(zone).utcoffset() or 0 * DAY) / DAY for time in times])[codes]


def _parse_time(text: str) -> float | None:
    time = parse_date("1970-01-01 " + re.sub(r"^24(?=:00(:00)?$)", "00", text))
    return (time.replace(tzinfo=None) - EPOCH) / DAY if time else None


def _parts(text: str) -> dict[str, str]:
    if len(text) in (12, 14) and text.isdecimal():
        text = f"{text[:8]} {text[8:10]}:{text[10:12]}:{text[12:] or '00'}"
    return next((match.groupdict("") for form in FORMS if (match := form.fullmatch(text))), {})


def _as_iso(text: str, order: str, first_year: int) -> str:
    if not (part := _parts(text)):
        return ""
    if "first" in part:
        part["month"], part["day"] = (part["first"], part["second"])[:: 1 if order == "mdy" else -1]
    month = MONTHS.index(part["name"].lower()) + 1 if "name" in part else int(part["month"])
    year, hour = int(part["year"]), int(part["hour"] or 0)
    if len(part["year"]) == 2:
        year = first_year + (year - first_year) % 100
    if part["half"]:
        hour = hour % 12 + 12 * (part["half"].lower() == "p")
    zone = part["zone"] or "Z" * bool(part["utc"])
    return f"{year:04}-{month:02}-{int(part.get('day', 1)):02}T{hour:02}{part['rest']}{zone}"
