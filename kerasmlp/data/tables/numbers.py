"""Numbers as people write them: either decimal mark, grouped thousands, currency signs and accountants' negatives."""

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
PLAIN = r"[+-]?(?:[0-9]+(?:[{0}][0-9]*)?|[{0}][0-9]+)(?:[eE][+-]?[0-9]+)?"
GROUPED = r"[+-]?[1-9][0-9]{{0,2}}(?:[{1} '’][0-9]{{3}})+(?:[{0}][0-9]*)?"
LAKHS = r"[+-]?[1-9][0-9]?(?:,[0-9][0-9])+,[0-9]{3}(?:\.[0-9]*)?"
SPELLINGS = {
    "point": re.compile(f"{PLAIN}|{GROUPED}".format(".", ",") + f"|{LAKHS}"),
    "comma": re.compile(f"{PLAIN}|{GROUPED}".format(",", ".")),
}
# Not NFKC, which would turn 10² into 102.
TO_ASCII = str.maketrans("０１２３４５６７８９．，＋－−\xa0\u202f\u2009", "0123456789.,+--   ")
SIGNS = re.compile(r" ?[$€£¥₹%] ?")
NEGATIVE = re.compile(r"\((.+)\)|(.+)-")
# The mark that usually goes with a delimiter.
USUAL = {",": "point", " ": "point", ";": "comma"}
# Stands for the mark of a file whose columns contradict its delimiter or the model.
DISPUTED = "disputed"
MARKERS = from_texts({spelled for marker in NO_VALUE for spelled in (marker, marker.upper(), marker.title())})


def parse_number(text: str, decimal: str) -> float | None:
    text = SIGNS.sub("", text.translate(TO_ASCII))
    if negative := NEGATIVE.fullmatch(text):
        text = "-" + (negative[1] or negative[2])
    if not SPELLINGS[decimal].fullmatch(text):
        return float(text) if re.fullmatch(r"[+-]?inf(inity)?", text.lower()) else None
    return float(re.sub(f"[^0-9eE+{MARKS[decimal]}-]", "", text).replace(",", "."))


def is_number(text: str) -> bool:
    return any(parse_number(text, decimal) is not None for decimal in MARKS)


def assume_decimal(table: Table, indices: Iterable[int], trained: str = "", trained_delimiter: str | None = "") -> str:
    """Return the mark for cells such as 1,234 in a column whose own cells do not show it.

    The number columns at `indices` only ever confirm what the delimiter or training suggests, since a version such as
    2.1, or a choice such as 1,2, looks like a number too.
    """
    if table.reading.decimal != "auto":
        return table.reading.decimal
    # A model from before marks were stored goes by the other columns alone, as it always did.
    usual, votes = "" if trained_delimiter is None else USUAL.get(table.delimiter, ""), []
    for cells in islice(filter(is_text, (table.columns[index] for index in indices)), 100):
        texts = list(count_values(cells[:100]))
        if (usual or trained or trained_delimiter is None or len(texts) > 10) and all(map(is_number, texts)):
            votes.append(_shown_decimal(texts))
    if shown := _majority(votes):
        return shown if shown == trained or usual in ("", shown) else DISPUTED
    return trained if not trained or table.delimiter == trained_delimiter or usual in ("", trained) else DISPUTED


def plain_numbers(table: Table, index: int, assumed: str) -> np.ndarray | None:
    """Return a column that Arrow can convert by itself, which is the common case and by far the fastest."""
    cells = table.columns[index]
    if is_text(cells):
        if assumed != "point" and (assumed or table.delimiter not in ", "):
            return None
        if (missing := pc.is_in(cells, MARKERS)).true_count:
            cells = pc.if_else(missing, NAN, cells)
    with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        # A failing cast is slow, so try a long column's first cells first.
        if len(cells) > 2000:
            to_floats(cells[:100])
        return to_floats(cells)
    return None


def read_numbers(
    table: Table, index: int, column: Column, advice: str = "", plain: np.ndarray | None = None
) -> tuple[np.ndarray, Column]:
    """Return float64, NaN where missing, and `column` with the mark that was used; or name a cell that is no number."""
    numbers = plain_numbers(table, index, column.decimal) if plain is None else plain
    if numbers is None:
        numbers, decimal = _spelled_numbers(table, index, column, advice)
    else:
        decimal = column.decimal or ("point" if (numbers > np.floor(numbers)).any() else "")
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


def _spelled_numbers(table: Table, index: int, column: Column, advice: str) -> tuple[np.ndarray, str]:
    cells = _trimmed(table, index, column.unit)
    decimal = _decimal(table, index, cells, column.decimal)
    return _parse_cells(table, index, cells, decimal or "point", advice), decimal


def _parse_cells(table: Table, index: int, cells: pa.Array, decimal: str, advice: str = "") -> np.ndarray:
    simple = pc.match_substring_regex(cells, f"^{PLAIN.format(MARKS[decimal])}$")
    numbers = np.empty(len(cells))
    numbers[to_numpy(simple)] = to_floats(pc.replace_substring(cells.filter(simple), ",", "."))
    rest = np.flatnonzero(~to_numpy(simple))
    texts, codes = distinct(cells.filter(pc.invert(simple)))
    parsed = [np.nan if text.casefold() in NO_VALUE else parse_number(text, decimal) for text in texts]
    if None in parsed:
        bad = parsed.index(None)
        mark = f" with a decimal {decimal} (see --decimal)" if is_number(texts[bad]) else ""
        problem = f"which is not a number{mark}. Correct or empty the cell{advice}."
        raise table.cell_error(index, rest[(codes == bad).argmax()], problem)
    numbers[rest] = np.array(parsed, np.float64)[codes]
    return numbers


def _decimal(table: Table, index: int, cells: pa.Array, assumed: str) -> str:
    """Take the mark from the flag, the column's own cells or what is `assumed`, and never guess at 1,234."""
    if (flag := table.reading.decimal) != "auto":
        # The flag gives way only to a column in which no cell fits it, such as versions in a German file.
        marked = [text for text in distinct(cells[:1000])[0] if "." in text or "," in text]
        return flag if any(parse_number(text, flag) is not None for text in marked) else _shown_decimal(marked) or flag
    if shown := _shown_decimal(cells[:100].to_pylist()):
        return shown
    texts, codes = distinct(cells)
    if decimal := _shown_decimal(texts) or (assumed if assumed in MARKS else ""):
        return decimal
    for code, text in enumerate(texts):
        if ("," in text or "." in text) and is_number(text):
            if "." in text and not assumed and table.delimiter in ", ":
                return "point"
            problem = "whose mark may stand for decimals or for thousands. Give --decimal=point or --decimal=comma."
            raise table.cell_error(index, (codes == code).argmax(), problem)
    return ""


def _shown_decimal(texts: Iterable[str]) -> str:
    """Return the mark that the first few telling texts need, or "" if all can be read either way."""
    marked = (text for text in texts if "." in text or "," in text)
    fitting = ([decimal for decimal in MARKS if parse_number(text, decimal) is not None] for text in marked)
    return _majority(list(islice((marks[0] for marks in fitting if len(marks) == 1), 5)))


def _majority(marks: list[str]) -> str:
    lead = marks.count("point") - marks.count("comma")
    return "point" if lead > 0 else "comma" if lead < 0 else ""
