"""Numbers as people write them: either decimal mark, grouped thousands, currency signs and accountants' negatives.

A decimal mark is "point" or "comma", or "" where nothing shows which.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kerasmlp.data.tables.cells import (
    NAN,
    NO_VALUE,
    count_values,
    distinct,
    from_texts,
    is_text,
    to_floats,
    to_numpy,
    to_text,
)
from kerasmlp.data.tables.table import Table
from kerasmlp.predictor.schema import Column

MARKS = {"point": ".", "comma": ","}
# Patterns for 1234.5, for 1,234.5 and for the Indian 1,23,456.7. The first two are templates for either mark.
PLAIN = r"[+-]?(?:[0-9]+(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][+-]?[0-9]+)?"
GROUPED = r"[+-]?[1-9][0-9]{{0,2}}(?:[{thousands} '’][0-9]{{3}})+(?:[{mark}][0-9]*)?"
LAKHS = r"[+-]?[1-9][0-9]?(?:,[0-9][0-9])+,[0-9]{3}(?:\.[0-9]*)?"
SPELLINGS = {
    "point": re.compile(f"{PLAIN}|{GROUPED}".format(mark=".", thousands=",") + f"|{LAKHS}"),
    "comma": re.compile(f"{PLAIN}|{GROUPED}".format(mark=",", thousands=".")),
}
# Unicode's NFKC form is not used for this, since it would turn 10² into 102.
TO_ASCII = str.maketrans("０１２３４５６７８９．，＋－−\xa0\u202f\u2009", "0123456789.,+--   ")
CURRENCY_OR_PERCENT = re.compile(r" ?[$€£¥₹%] ?")
NEGATIVE = re.compile(r"\((.+)\)|(.+)-")
# The mark that usually goes with a delimiter.
USUAL_MARKS = {",": "point", " ": "point", ";": "comma"}
# This stands for the mark of a file whose columns contradict its delimiter or the model.
DISPUTED = "disputed"
MISSING_CELLS = from_texts({spelled for marker in NO_VALUE for spelled in (marker, marker.upper(), marker.title())})
# The decimal mark is inferred from samples of these sizes.
MAX_VOTING_COLUMNS = 100
MAX_VOTING_CELLS = 5
SAMPLE_ROWS = 100
FLAG_SAMPLE_ROWS = 1000
# With no other evidence, a column of so few different texts may be a list of choices, such as 1,2.
FEW_TEXTS = 10
# A failing cast is slow, so a column longer than this is first tried on a sample.
MAX_UNSAMPLED_ROWS = 2000


def parse_number(text: str, decimal: str) -> float | None:
    """Return the number that `text` spells with this decimal mark, or None if it spells none."""
    text = CURRENCY_OR_PERCENT.sub("", text.translate(TO_ASCII))
    if negative := NEGATIVE.fullmatch(text):
        text = "-" + (negative[1] or negative[2])
    if not SPELLINGS[decimal].fullmatch(text):
        return float(text) if re.fullmatch(r"[+-]?inf(inity)?", text.lower()) else None
    return float(re.sub(f"[^0-9eE+{MARKS[decimal]}-]", "", text).replace(",", "."))


def is_number(text: str) -> bool:
    """Whether `text` spells a number with either decimal mark."""
    return any(parse_number(text, decimal) is not None for decimal in MARKS)


def assume_decimal(table: Table, indices: Iterable[int], trained: str = "", trained_delimiter: str | None = "") -> str:
    """Return the mark for cells such as 1,234 in a column whose own cells do not show it.

    The number columns at `indices` only ever confirm what the delimiter or training suggests, since a version such as
    2.1, or a choice such as 1,2, looks like a number too.

    Args:
        table: The table being read.
        indices: The positions of the columns that may hold numbers.
        trained: The mark that these columns had in training, if this is a later table.
        trained_delimiter: The training file's delimiter, or None if the model does not record its file's spelling.

    Returns:
        A decimal mark, or `DISPUTED` if the evidence conflicts.
    """
    if table.reading.decimal != "auto":
        return table.reading.decimal
    # A model that does not record its file's spelling goes by the columns alone.
    columns_alone = trained_delimiter is None
    usual = "" if columns_alone else USUAL_MARKS.get(table.delimiter, "")
    votes = []
    for cells in islice(filter(is_text, (table.columns[index] for index in indices)), MAX_VOTING_COLUMNS):
        texts = list(count_values(cells[:SAMPLE_ROWS]))
        may_vote = usual or trained or columns_alone or len(texts) > FEW_TEXTS
        if may_vote and all(map(is_number, texts)):
            votes.append(_shown_decimal(texts))
    if shown := _majority(votes):
        return shown if shown == trained or usual in ("", shown) else DISPUTED
    if not trained or table.delimiter == trained_delimiter or usual in ("", trained):
        return trained
    return DISPUTED


def plain_numbers(table: Table, index: int, assumed: str) -> np.ndarray | None:
    """Return float64 if Arrow can convert the column by itself, which is common and by far the fastest; else None."""
    cells = table.columns[index]
    if is_text(cells):
        if not _implies_point(table, assumed):
            return None
        missing = pc.is_in(cells, MISSING_CELLS)
        if missing.true_count:
            cells = pc.if_else(missing, NAN, cells)
    with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        if len(cells) > MAX_UNSAMPLED_ROWS:
            to_floats(cells[:SAMPLE_ROWS])
        return to_floats(cells)
    return None


def read_numbers(
    table: Table, index: int, column: Column, advice: str = "", plain: np.ndarray | None = None
) -> tuple[np.ndarray, Column]:
    """Read a column of numbers, or name a cell that is not one.

    Args:
        table: The table being read.
        index: The column's position.
        column: Its unit, and the decimal mark to assume if its cells show none.
        advice: The end of the error message for a cell that is not a number.
        plain: The result of `plain_numbers`, if the caller has it already.

    Returns:
        float64 of shape (rows,) with NaN where missing, and `column` with the mark that was used.
    """
    numbers = plain_numbers(table, index, column.decimal) if plain is None else plain
    decimal = column.decimal
    if numbers is None:
        cells = _trimmed(table, index, column.unit)
        decimal = _infer_decimal(table, index, cells, decimal)
        numbers = _parse_cells(table, index, cells, decimal or "point", advice)
    elif not decimal and (numbers > np.floor(numbers)).any():
        decimal = "point"
    if np.isinf(numbers).any():
        raise table.cell_error(index, np.isinf(numbers).argmax(), "which is infinite. Correct or empty the cell.")
    decimal = decimal if decimal in MARKS else ""
    return numbers, column if decimal == column.decimal else replace(column, decimal=decimal)


def read_stored_numbers(table: Table, index: int, column: Column) -> np.ndarray:
    """Return float64, NaN where missing, read with the decimal mark of `column` whatever the cells suggest."""
    numbers = plain_numbers(table, index, column.decimal)
    if numbers is None:
        numbers = _parse_cells(table, index, _trimmed(table, index, column.unit), column.decimal or "point")
    return numbers


def _trimmed(table: Table, index: int, unit: str) -> pa.Array:
    cells = pc.utf8_trim_whitespace(to_text(table.columns[index]))
    return pc.replace_substring_regex(cells, rf"\s*\Q{unit}\E$", "") if unit else cells


def _implies_point(table: Table, assumed: str) -> bool:
    """Whether a full stop may be taken for the decimal mark with no look at the cells."""
    return assumed == "point" or (not assumed and table.delimiter in ("", ",", " "))


def _parse_cells(table: Table, index: int, cells: pa.Array, decimal: str, advice: str = "") -> np.ndarray:
    """Have Arrow convert the plainly written cells, and parse each different one of the rest in Python."""
    is_plain = pc.match_substring_regex(cells, f"^{PLAIN.format(mark=MARKS[decimal])}$")
    numbers = np.empty(len(cells))
    numbers[to_numpy(is_plain)] = to_floats(pc.replace_substring(cells.filter(is_plain), ",", "."))
    rest = np.flatnonzero(~to_numpy(is_plain))
    texts, codes = distinct(cells.filter(pc.invert(is_plain)))
    parsed = [np.nan if text.casefold() in NO_VALUE else parse_number(text, decimal) for text in texts]
    if None in parsed:
        bad = parsed.index(None)
        mark = f" with a decimal {decimal} (see --decimal)" if is_number(texts[bad]) else ""
        problem = f"which is not a number{mark}. Correct or empty the cell{advice}."
        raise table.cell_error(index, rest[(codes == bad).argmax()], problem)
    numbers[rest] = np.array(parsed, np.float64)[codes]
    return numbers


def _infer_decimal(table: Table, index: int, cells: pa.Array, assumed: str) -> str:
    """Take the mark from the flag, else the column's own cells, else what is `assumed`. 1,234 alone is refused."""
    flag = table.reading.decimal
    if flag != "auto":
        # The flag gives way only to a column in which no cell fits it, such as versions in a German file.
        sample, _ = distinct(cells[:FLAG_SAMPLE_ROWS])
        marked = [text for text in sample if "." in text or "," in text]
        if any(parse_number(text, flag) is not None for text in marked):
            return flag
        return _shown_decimal(marked) or flag
    if shown := _shown_decimal(cells[:SAMPLE_ROWS].to_pylist()):
        return shown
    texts, codes = distinct(cells)
    if shown := _shown_decimal(texts):
        return shown
    if assumed in MARKS:
        return assumed
    for code, text in enumerate(texts):
        if ("," in text or "." in text) and is_number(text):
            if "." in text and _implies_point(table, assumed):
                return "point"
            problem = "whose mark may stand for decimals or for thousands. Give --decimal=point or --decimal=comma."
            raise table.cell_error(index, (codes == code).argmax(), problem)
    return ""


def _shown_decimal(texts: Iterable[str]) -> str:
    """Return the mark that the first few unambiguous texts need, or "" if all can be read either way."""
    votes = []
    for text in texts:
        if "." in text or "," in text:
            fitting = [decimal for decimal in MARKS if parse_number(text, decimal) is not None]
            if len(fitting) == 1:
                votes += fitting
            if len(votes) == MAX_VOTING_CELLS:
                break
    return _majority(votes)


def _majority(votes: list[str]) -> str:
    points, commas = votes.count("point"), votes.count("comma")
    if points == commas:
        return ""
    return "point" if points > commas else "comma"
