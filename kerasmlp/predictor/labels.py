"""When two labels or levels are the same, however they were written."""

import re
import unicodedata
from decimal import Decimal

from kerasmlp.predictor.schema import Label

NUMBER = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,4})?"


def as_number(label: Label) -> Decimal | None:
    text = str(int(label) if isinstance(label, bool) else label).strip()
    return Decimal(text) if re.fullmatch(NUMBER, text) else None


def spelling(label: Label) -> str:
    """1 and 1.0 are one class, but 01 and 1, or 1.1 and 1.10, may be different codes."""
    return re.sub(r"^(-?[0-9]+)\.0+$", r"\1", unicodedata.normalize("NFKC", str(label)).strip())


def meaning(label: Label) -> Decimal | int | str:
    """Return what is left of a label when its case and the spelling of a number are set aside."""
    number, text = as_number(label), spelling(label).casefold()
    return {"false": 0, "true": 1}.get(text, text) if number is None else number
