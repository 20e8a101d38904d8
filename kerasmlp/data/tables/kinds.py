"""Deciding whether a training column holds numbers, dates or categories, or nothing to learn from."""

import re
import unicodedata
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from kerasmlp.data.tables.dates import is_date, parse_time, read_dates, read_times
from kerasmlp.data.tables.numbers import SAMPLE, finite, is_number, plain_numbers, read_numbers
from kerasmlp.data.tables.table import MISSING, NO_VALUE, Table, distinct, is_text
from kerasmlp.data.targets import LEADING_ZERO
from kerasmlp.model.schema import Column

ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|zip|zip_?code|post_?code)$)|[a-z](Id|ID)$|^Unnamed: 0$")
WITH_UNIT = re.compile(r"(.*[0-9])\s*([^\W\d_]{1,8}[²³23]?(?:/[a-z]+)?|°[CF]?)")


@dataclass(frozen=True)
class Feature:
    """A column and its values, which for a category or a text are positions in `texts`."""

    column: Column
    values: np.ndarray
    texts: tuple[str, ...] = ()

    @property
    def missing(self) -> int:
        if not self.texts:
            return int(np.isnan(self.values).sum())
        return int((self.values == 0).sum()) if self.texts[0] == "" else 0


def as_level(text: str) -> str:
    return "" if text.casefold() in MISSING else unicodedata.normalize("NFC", text).replace("\xa0", " ")


def read_feature(table: Table, index: int, forced: str = "") -> Feature:
    """Read a column as the `forced` kind, or as what it looks like. Numbers are left in float64."""
    name, cells = table.names[index], table.columns[index]
    advice = f", or give --categorical={name} or --ignore={name}"
    if forced == "category" or (not forced and (pa.types.is_boolean(cells.type) or pa.types.is_dictionary(cells.type))):
        return _category(name, *distinct(cells))
    if pa.types.is_temporal(cells.type):
        return Feature(Column(name, "date"), read_dates(table, index)[0])
    if not forced and is_text(cells) and _are_codes(distinct(cells[: 5 * SAMPLE])[0]):
        return _category(name, *distinct(cells))
    if (numbers := plain_numbers(table, index)) is not None:
        return Feature(Column(name, "number"), finite(table, index, numbers))
    # A column of numbers shows itself early, which saves listing a million different texts.
    early = [text for text in distinct(cells[:SAMPLE])[0] if text.casefold() not in NO_VALUE]
    if len(early) > SAMPLE / 2 and all(map(is_number, early)):
        return Feature(Column(name, "number"), read_numbers(table, index, "", advice))
    texts, codes = distinct(cells)
    counted = zip(texts[:SAMPLE], np.bincount(codes)[:SAMPLE].tolist(), strict=True)
    counts = {text: count for text, count in counted if text.casefold() not in NO_VALUE}
    unit = _shared_unit(list(counts))
    if forced or unit or _mostly(counts, set(filter(is_number, counts))):
        return Feature(Column(name, "number", unit=unit), read_numbers(table, index, unit, advice))
    if _mostly(counts, set(filter(is_date, counts))):
        days, order = read_dates(table, index, "", advice)
        return Feature(Column(name, "date", date_order=order), days)
    if _mostly(counts, {text for text in counts if parse_time(text) is not None}):
        return Feature(Column(name, "time"), read_times(table, index))
    feature = _category(name, texts, codes)
    levels = [level for level in feature.texts if level]
    wordy = bool(levels) and np.mean([level.count(" ") for level in levels[:SAMPLE]]) >= 3
    is_prose = wordy and len(levels) > max(5, (len(codes) - feature.missing) / 10)
    return replace(feature, column=Column(name, "text")) if is_prose else feature


def read_as_code(table: Table, index: int, feature: Feature) -> Feature:
    """Whole numbers under a name such as store_id name things; their size means nothing."""
    if feature.column.kind == "number" and ID_NAME.search(feature.column.name) and not (feature.values % 1 > 0).any():
        return read_feature(table, index, "category")
    return feature


def why_useless(feature: Feature) -> str:
    """Return why a column says nothing about new rows, or "" if it may."""
    values, levels = feature.values, [level for level in feature.texts if level]
    if feature.column.kind != "category":
        return "row number" if feature.column.kind == "number" and _counts_rows(values) else ""
    present = len(values) - feature.missing
    unique = len(levels) == present and (present >= 8 or ID_NAME.search(feature.column.name))
    return "identifier" if levels and (unique or len(levels) > max(20, present / 2)) else ""


def why_constant(values: np.ndarray) -> str:
    return "empty" if np.isnan(values).all() else "constant" if values.min() == values.max() else ""


def _category(name: str, texts: list[str], codes: np.ndarray) -> Feature:
    spelled = [as_level(text) for text in texts]
    code_of = {level: code for code, level in enumerate(sorted(set(spelled)))}
    return Feature(Column(name, "category"), np.array([code_of[s] for s in spelled], np.int32)[codes], tuple(code_of))


def _are_codes(texts: list[str]) -> bool:
    """Leading zeros mark codes such as 01067, unless the column holds fractions too."""
    return any(re.fullmatch(LEADING_ZERO, text) for text in texts if text[:1] == "0") and not any(
        "." in text or "," in text for text in texts
    )


def _shared_unit(texts: list[str]) -> str:
    """Return the kg of a column of many values such as 12.5 kg."""
    matches = [WITH_UNIT.fullmatch(text) for text in texts]
    units = [match[2] for match in matches if match and is_number(match[1])]
    return units[0] if len(units) > max(10, len(texts) / 2) and len(set(units)) == 1 else ""


def _mostly(counts: dict[str, int], good: set[str]) -> bool:
    """Whether the texts that are not `good` are slips to report, rather than levels as in 1, 2, 3+."""
    bad = [count for text, count in counts.items() if text not in good]
    rows = sum(counts.values())
    if not bad or not good:
        return bool(good)
    if len(good) > 10:
        return len(bad) <= 3 or sum(bad) <= rows / 10
    return max(bad) == 1 and len(bad) <= max(rows >= 4, rows / 20)


def _counts_rows(values: np.ndarray) -> bool:
    """Whether the values go up by one with few breaks, or are 1 to n in any order. Years are spared."""
    low, span = values.min(), np.ptp(values)
    if len(values) < 8 or not span >= len(values) / 3 or 1800 <= low <= low + span <= 2100 or (values % 1).any():
        return False
    shuffled = low in (0, 1) and span == len(values) - 1 >= 30 and len(np.unique(values)) == len(values)
    return bool(shuffled or np.mean(np.diff(values) == 1) >= 0.9)
