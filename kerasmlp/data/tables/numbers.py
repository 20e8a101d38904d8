"""Numbers as people write them: either decimal mark, grouped thousands, currency signs and accountants' negatives."""

import re
from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kerasmlp.data.tables.table import NO_VALUE, Table, distinct, is_text, to_numpy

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
SAMPLE = 1000


def parse_number(text: str, decimal: str) -> float | None:
    text = SIGNS.sub("", text.translate(TO_ASCII))
    if negative := NEGATIVE.fullmatch(text):
        text = "-" + (negative[1] or negative[2])
    if not SPELLINGS[decimal].fullmatch(text):
        return float(text) if re.fullmatch(r"[+-]?inf(inity)?", text.lower()) else None
    return float(re.sub(f"[^0-9eE+{MARKS[decimal]}-]", "", text).replace(",", "."))


def is_number(text: str) -> bool:
    return any(parse_number(text, decimal) is not None for decimal in MARKS)


def shown_decimal(texts: Iterable[str]) -> str:
    """Return the decimal mark that most of the texts need, or "" if they can be read either way."""
    marked = (text for text in texts if "." in text or "," in text)
    votes = sum((parse_number(text, "comma") is None) - (parse_number(text, "point") is None) for text in marked)
    return "point" if votes > 0 else "comma" if votes < 0 else ""


def plain_numbers(table: Table, index: int) -> np.ndarray | None:
    """Return a column that Arrow can convert by itself, which is the common case and by far the fastest."""
    cells = table.columns[index]
    if is_text(cells) and (table.decimal or ("point" if table.delimiter == "," else "")) != "point":
        return None
    with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        # A failing cast is slow, so try the first cells first.
        cells[:20].cast(pa.float64(), safe=False)
        numbers = cells.cast(pa.float64(), safe=False)
        return to_numpy(numbers.fill_null(np.nan) if numbers.null_count else numbers)
    return None


def read_numbers(table: Table, index: int, unit: str = "", advice: str = "") -> np.ndarray:
    """Return a column as float64, NaN where missing, or name the first cell that is no number."""
    numbers = plain_numbers(table, index)
    return finite(table, index, _spelled_numbers(table, index, unit, advice) if numbers is None else numbers)


def finite(table: Table, index: int, numbers: np.ndarray) -> np.ndarray:
    if (too_large := np.isinf(numbers)).any():
        raise table.cell_error(index, too_large.argmax(), "which is infinite or too large. Correct or empty the cell.")
    return numbers


def _spelled_numbers(table: Table, index: int, unit: str, advice: str) -> np.ndarray:
    cells = table.columns[index].cast(pa.large_string())
    cells = pc.utf8_trim_whitespace(cells.fill_null("") if cells.null_count else cells)
    if unit:
        cells = pc.replace_substring_regex(cells, rf"\s*\Q{unit}\E$", "")
    decimal = _decimal(table, index, cells)
    simple = pc.match_substring_regex(cells, f"^{PLAIN.format(MARKS[decimal])}$")
    numbers = np.empty(len(cells))
    numbers[to_numpy(simple)] = to_numpy(pc.replace_substring(cells.filter(simple), ",", ".").cast(pa.float64()))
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


def _decimal(table: Table, index: int, cells: pa.Array) -> str:
    """Take the decimal mark from the flag, the column or the rest of the file, and never guess at 1,234."""
    if table.reading.decimal != "auto":
        return table.reading.decimal
    if decimal := shown_decimal(distinct(cells[:SAMPLE])[0]) or table.decimal:
        return decimal
    texts, codes = distinct(cells)
    if decimal := shown_decimal(texts):
        return decimal
    for code, text in enumerate(texts):
        if ("," in text or ("." in text and table.delimiter not in ", ")) and is_number(text):
            problem = "whose mark may stand for decimals or for thousands. Give --decimal=point or --decimal=comma."
            raise table.cell_error(index, (codes == code).argmax(), problem)
    return "point"
