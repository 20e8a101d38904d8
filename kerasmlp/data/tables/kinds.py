"""Deciding what a training column holds, and reading a column of a known kind."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import pyarrow as pa

from kerasmlp.data.tables.cells import MISSING, count_values, distinct, is_text
from kerasmlp.data.tables.dates import is_date, is_time, read_dates, read_times
from kerasmlp.data.tables.numbers import is_number, plain_numbers, read_numbers
from kerasmlp.data.tables.table import Table, flag_for
from kerasmlp.data.targets import are_padded_codes
from kerasmlp.predictor.schema import Column

SAMPLE = 1000
ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|zip|zip_?code|post_?code)$)|[a-z](Id|ID)$|^Unnamed: 0$")
WITH_UNIT = re.compile(r"(.*[0-9])\s*([^\W\d_]{1,8}[²³23]?(?:/[a-z]+)?|°[CF]?)")


@dataclass(frozen=True)
class Feature:
    """A column and its values, which for a category or a text are positions in the sorted `texts`."""

    column: Column
    values: np.ndarray
    texts: Sequence[str] = ()

    def is_missing(self) -> np.ndarray:
        return (self.values == 0) & (self.texts[0] == "") if self.texts else np.isnan(self.values)


def read_known(table: Table, index: int, column: Column, advice: str = "") -> Feature:
    """Read a column whose kind is settled."""
    if column.kind == "time":
        return Feature(column, read_times(table, index, advice))
    if column.kind in ("number", "date"):
        values, column = (read_dates if column.kind == "date" else read_numbers)(table, index, column, advice)
        return Feature(column, values)
    texts, codes = distinct(table.columns[index])
    levels = ["" if t.casefold() in MISSING else unicodedata.normalize("NFC", t).replace("\xa0", " ") for t in texts]
    position = {level: index for index, level in enumerate(sorted(set(levels)))}
    return Feature(column, np.array([position[level] for level in levels], np.int32)[codes], list(position))


def read_feature(table: Table, index: int, decimal: str, forced: str = "") -> Feature:
    """Read a column as a `forced` "number" or "category", or else as what its cells look like."""
    name, cells = table.names[index], table.columns[index]
    number, category = Column(name, "number", decimal=decimal), Column(name, "category")
    if forced == "category" or (not forced and (pa.types.is_boolean(cells.type) or pa.types.is_dictionary(cells.type))):
        return read_known(table, index, category)
    if (plain := plain_numbers(table, index, decimal)) is not None:
        values, number = read_numbers(table, index, number, plain=plain)
        # Only whole numbers can be codes or dates.
        if forced or (values > np.floor(values)).any() or not _may_be_spelled(cells, values):
            return Feature(number, values)
    advice = f", or give {flag_for('categorical', name)} or {flag_for('ignore', name)}"
    # A long column shows its kind early, which saves listing a million different texts.
    counts = count_values(cells[: 5 * SAMPLE])
    counts = counts if len(counts) > 10 else count_values(cells)
    if not forced and are_padded_codes(counts):
        return read_known(table, index, category)
    counts = dict(islice(counts.items(), SAMPLE))
    if not forced and (pa.types.is_temporal(cells.type) or _mostly(counts, is_date)):
        values, column = read_dates(table, index, None, advice)
        return Feature(column, values)
    if not forced and _mostly(counts, is_time):
        return read_known(table, index, Column(name, "time"), advice)
    if (unit := _shared_unit(list(counts))) or forced or _mostly(counts, is_number):
        return read_known(table, index, replace(number, unit=unit), advice)
    return read_known(table, index, category)


def refine(table: Table, index: int, feature: Feature) -> Feature:
    """Tell codes from quantities, and free text from categories."""
    column = feature.column
    if column.kind == "number" and _are_codes(column.name, feature.values):
        return read_known(table, index, Column(column.name, "category"))
    if column.kind == "category" and (levels := len(feature.texts)) > 5:
        words = np.mean([len(text.split()) for text in feature.texts[:: 1 + levels // SAMPLE] if text])
        if (words >= 4 and levels > (~feature.is_missing()).sum() / 10) or (words >= 2 and _identifies(feature)):
            return replace(feature, column=Column(column.name, "text"))
    return feature


def why_useless(feature: Feature) -> str:
    """Return why a column says nothing about new rows, or "" if it may."""
    if feature.column.kind == "number" and _counts_rows(feature.values):
        return "row number"
    return "identifier" if feature.column.kind == "category" and _identifies(feature) else ""


def _may_be_spelled(cells: pa.Array, whole: np.ndarray) -> bool:
    """Whether whole numbers need a look at their text, for leading zeros or for dates such as 20240131."""
    if (whole > 19e6).any() and any((abs(whole / scale - 20e6) < 1e6).any() for scale in (1, 1e4, 1e6)):
        return True
    return is_text(cells) and any(text[:1] == "0" != text for text in distinct(cells[: 5 * SAMPLE])[0])


def _are_codes(name: str, values: np.ndarray) -> bool:
    """Whole numbers name things if they are called so, or if they are long, of one length, and repeat."""
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    if not (named := ID_NAME.search(name)) and not low >= 1e7:
        return False
    if (values > np.floor(values)).any():
        return False
    is_timestamp = any(6e8 * unit <= low and high <= 2.2e9 * unit for unit in (1, 1e3, 1e6, 1e9))
    if named or is_timestamp or len(f"{low:.0f}") != len(f"{high:.0f}"):
        return bool(named)
    # Round figures are amounts, unless float64 rounded them.
    return bool(len(np.unique(values)) * 3 <= len(values) and (high > 2**53 or (values % 1000 > 0).any()))


def _identifies(feature: Feature) -> bool:
    levels, present = len(feature.texts) - (feature.texts[0] == ""), (~feature.is_missing()).sum()
    is_unique = levels == present > 0 and (present >= 8 or ID_NAME.search(feature.column.name))
    return bool(is_unique or levels > max(20, present / 2))


def _shared_unit(texts: list[str]) -> str:
    """Return the kg of a column of many values such as 12.5 kg."""
    matches = [WITH_UNIT.fullmatch(text) for text in texts if len(text) < 40]
    units = [match[2] for match in matches if match and is_number(match[1])]
    return units[0] if len(units) > max(10, len(texts) / 2) and len(set(units)) == 1 else ""


def _mostly(counts: dict[str, int], fits: Callable[[str], bool]) -> bool:
    """Whether the texts that do not fit are slips to report, rather than levels as in 1, 2, 3+."""
    bad = [count for text, count in counts.items() if len(text) > 60 or not fits(text)]
    good, rows = len(counts) - len(bad), sum(counts.values())
    if not bad or not good:
        return bool(good)
    if good > 10:
        return len(bad) <= max(3, good / 5) or sum(bad) <= rows / 10
    return max(bad) == 1 and len(bad) <= max(rows >= 4, rows / 20)


def _counts_rows(values: np.ndarray) -> bool:
    """Whether the values go up by one with few breaks, or are 1 to n in any order. Years are spared."""
    low, high = float(values.min()), float(values.max())
    if len(values) < 8 or not high - low >= len(values) / 3 or 1800 <= low <= high <= 2100 or (values % 1).any():
        return False
    shuffled = low in (0, 1) and high - low == len(values) - 1 >= 30 and len(np.unique(values)) == len(values)
    return bool(shuffled or np.mean(values[1:] == values[:-1] + 1) >= 0.9)
