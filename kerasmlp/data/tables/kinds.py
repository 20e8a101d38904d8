"""Inferring a training column's kind (number, date, time, category or text), and reading a column of a known kind."""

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

# A column's kind is inferred from at most this many of its first rows and of its different texts.
SAMPLE_ROWS = 5000
SAMPLE_TEXTS = 1000
# So few different texts are too little evidence, and may well be the levels of a category.
FEW_TEXTS = 10
# Longer texts are not tried as numbers, dates or times, or as numbers with a unit.
MAX_VALUE_LENGTH = 60
MAX_LENGTH_WITH_UNIT = 39
# Unless its name says so, a whole number is taken for a code only from eight digits up.
MIN_CODE = 1e7
# Seconds since 1970, from the year 1989 to 2039.
MIN_TIMESTAMP = 6e8
MAX_TIMESTAMP = 2.2e9
# In a shorter column, values may count up or all differ by chance.
MIN_IDENTIFIER_ROWS = 8
ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|zip|zip_?code|post_?code)$)|[a-z](Id|ID)$|^Unnamed: 0$")
WITH_UNIT = re.compile(r"(?P<number>.*[0-9])\s*(?P<unit>[^\W\d_]{1,8}[²³23]?(?:/[a-z]+)?|°[CF]?)")


@dataclass(frozen=True)
class Feature:
    """A column that has been read.

    Attributes:
        column: Its name and kind, and how it was spelled.
        values: Of shape (rows,): float64 with NaN where missing, or for a category or a text int32 codes into `texts`.
        texts: The different texts of a category or a text column, sorted, so that any "" for missing comes first.
    """

    column: Column
    values: np.ndarray
    texts: Sequence[str] = ()

    def is_missing(self) -> np.ndarray:
        """Return a boolean mask of shape (rows,)."""
        if self.texts:
            return (self.values == 0) & (self.texts[0] == "")
        return np.isnan(self.values)


def read_known(table: Table, index: int, column: Column, advice: str = "") -> Feature:
    """Read the column at `index` as the kind that `column` gives. `advice` ends the error for a cell that is not."""
    if column.kind == "time":
        return Feature(column, read_times(table, index, advice))
    if column.kind == "date":
        values, column = read_dates(table, index, column, advice)
        return Feature(column, values)
    if column.kind == "number":
        values, column = read_numbers(table, index, column, advice)
        return Feature(column, values)
    texts, codes = distinct(table.columns[index])
    levels = [
        "" if text.casefold() in MISSING else unicodedata.normalize("NFC", text).replace("\xa0", " ") for text in texts
    ]
    code_by_level = {level: code for code, level in enumerate(sorted(set(levels)))}
    sorted_codes = np.array([code_by_level[level] for level in levels], np.int32)
    return Feature(column, sorted_codes[codes], list(code_by_level))


def infer_feature(table: Table, index: int, decimal: str, forced_kind: str = "") -> Feature:
    """Read a training column as a number, a date, a time or a category, by what its cells look like.

    Args:
        table: The training table.
        index: The column's position.
        decimal: The mark from `assume_decimal`, for a column whose own cells do not show one.
        forced_kind: "number" or "category" if the user has said which it is.
    """
    name = table.names[index]
    cells = table.columns[index]
    number = Column(name, "number", decimal=decimal)
    category = Column(name, "category")
    is_declared_category = pa.types.is_boolean(cells.type) or pa.types.is_dictionary(cells.type)
    if forced_kind == "category" or (not forced_kind and is_declared_category):
        return read_known(table, index, category)

    plain = plain_numbers(table, index, decimal)
    if plain is not None:
        values, number = read_numbers(table, index, number, plain=plain)
        if forced_kind or _has_fractions(values) or not _may_be_dates_or_padded(cells, values):
            return Feature(number, values)

    advice = f", or give {flag_for('categorical', name)} or {flag_for('ignore', name)}"
    # A long column shows its kind early, which saves listing a million different texts.
    counts = count_values(cells[:SAMPLE_ROWS])
    if len(counts) <= FEW_TEXTS:
        counts = count_values(cells)
    sample = dict(islice(counts.items(), SAMPLE_TEXTS))
    if not forced_kind:
        if are_padded_codes(counts):
            return read_known(table, index, category)
        if pa.types.is_temporal(cells.type) or _mostly(sample, is_date):
            values, column = read_dates(table, index, None, advice)
            return Feature(column, values)
        if _mostly(sample, is_time):
            return read_known(table, index, Column(name, "time"), advice)
    unit = _shared_unit(list(sample))
    if unit or forced_kind or _mostly(sample, is_number):
        return read_known(table, index, replace(number, unit=unit), advice)
    return read_known(table, index, category)


def refine_kind(table: Table, index: int, feature: Feature) -> Feature:
    """Turn numbers that are codes into a category, and a category of sentences into free text."""
    column = feature.column
    if column.kind == "number" and _are_codes(column.name, feature.values):
        return read_known(table, index, Column(column.name, "category"))
    if column.kind == "category" and _is_free_text(feature):
        return replace(feature, column=Column(column.name, "text"))
    return feature


def why_useless(feature: Feature) -> str:
    """Return why a column says nothing about new rows, "row number" or "identifier", or "" if it may be of use."""
    if feature.column.kind == "number" and _counts_rows(feature.values):
        return "row number"
    if feature.column.kind == "category" and _is_identifier(feature):
        return "identifier"
    return ""


def _has_fractions(values: np.ndarray) -> bool:
    return bool((values > np.floor(values)).any())


def _may_be_dates_or_padded(cells: pa.Array, whole_numbers: np.ndarray) -> bool:
    """Whether whole numbers need a look at their text, for dates such as 20240131 or for leading zeros."""
    # A date from 1900 to 2099 may be followed by four or six digits of time.
    if (whole_numbers > 19e6).any() and any((abs(whole_numbers / scale - 20e6) < 1e6).any() for scale in (1, 1e4, 1e6)):
        return True
    if not is_text(cells):
        return False
    texts, _ = distinct(cells[:SAMPLE_ROWS])
    return any(text.startswith("0") and text != "0" for text in texts)


def _are_codes(name: str, values: np.ndarray) -> bool:
    """Whether whole numbers name things: the column is called so, or they are long, of one length, and repeat."""
    if ID_NAME.search(name):
        return not _has_fractions(values)
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    if np.isnan(low) or low < MIN_CODE or _has_fractions(values):
        return False
    are_timestamps = any(MIN_TIMESTAMP * scale <= low and high <= MAX_TIMESTAMP * scale for scale in (1, 1e3, 1e6, 1e9))
    if are_timestamps or len(f"{low:.0f}") != len(f"{high:.0f}"):
        return False
    if len(np.unique(values)) * 3 > len(values):
        return False
    # Whole thousands are amounts, unless the numbers are so large that float64 has rounded them.
    return bool(high > 2**53 or (values % 1000 > 0).any())


def _is_free_text(feature: Feature) -> bool:
    """Whether the levels are varied sentences, or are phrases that hardly ever repeat."""
    levels = len(feature.texts)
    if levels <= 5:
        return False
    sample = feature.texts[:: 1 + levels // SAMPLE_TEXTS]
    mean_words = np.mean([len(text.split()) for text in sample if text])
    if mean_words >= 4 and levels > (~feature.is_missing()).sum() / 10:
        return True
    return bool(mean_words >= 2 and _is_identifier(feature))


def _is_identifier(feature: Feature) -> bool:
    """Whether every row has a level of its own, or the levels are many and most occur once."""
    levels = len(feature.texts) - 1 if feature.texts[0] == "" else len(feature.texts)
    filled_rows = int((~feature.is_missing()).sum())
    all_differ = filled_rows > 0 and levels == filled_rows
    if all_differ and (filled_rows >= MIN_IDENTIFIER_ROWS or ID_NAME.search(feature.column.name)):
        return True
    return levels > max(20, filled_rows / 2)


def _shared_unit(texts: list[str]) -> str:
    """Return the kg of a column of many values such as 12.5 kg, or "" if they share no unit."""
    matches = [WITH_UNIT.fullmatch(text) for text in texts if len(text) <= MAX_LENGTH_WITH_UNIT]
    units = [match["unit"] for match in matches if match and is_number(match["number"])]
    return units[0] if len(units) > max(FEW_TEXTS, len(texts) / 2) and len(set(units)) == 1 else ""


def _mostly(counts: dict[str, int], fits: Callable[[str], bool]) -> bool:
    """Whether the texts fit, but for typing mistakes to report. In 1, 2, 3+ the odd one is a level, not a mistake.

    Args:
        counts: The number of rows that hold each text.
        fits: Whether a text is of the kind in question.
    """
    misfit_counts = [count for text, count in counts.items() if len(text) > MAX_VALUE_LENGTH or not fits(text)]
    misfits = len(misfit_counts)
    fitting = len(counts) - misfits
    rows = sum(counts.values())
    if not fitting:
        return False
    if not misfits:
        return True
    if fitting > FEW_TEXTS:
        return misfits <= max(3, fitting / 5) or sum(misfit_counts) <= rows / 10
    # Among few different texts, one that repeats is a level.
    return rows >= 4 and max(misfit_counts) == 1 and misfits <= max(1, rows / 20)


def _counts_rows(values: np.ndarray) -> bool:
    """Whether the values go up by one with few breaks, or are 1 to n in any order. Years do not count."""
    low, high = float(values.min()), float(values.max())
    # This is false where a value is missing, since the ends are then NaN.
    spans_the_rows = high - low >= len(values) / 3
    are_years = 1800 <= low <= high <= 2100
    if len(values) < MIN_IDENTIFIER_ROWS or not spans_the_rows or are_years or (values % 1).any():
        return False
    fills_its_range = low in (0, 1) and high - low == len(values) - 1
    if fills_its_range and len(values) > 30 and len(np.unique(values)) == len(values):
        return True
    return bool(np.mean(values[1:] == values[:-1] + 1) >= 0.9)
