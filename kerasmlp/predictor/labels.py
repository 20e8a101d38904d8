"""When two labels or levels are the same, however they were written."""

import re
import unicodedata
from decimal import Decimal

from kerasmlp.predictor.schema import Label

NUMBER = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,4})?"


def as_number(label: Label) -> Decimal | None:
    """Return the exact number that a label spells, or None. False and True are 0 and 1."""
    text = str(int(label) if isinstance(label, bool) else label).strip()
    return Decimal(text) if re.fullmatch(NUMBER, text) else None


def spelling(label: Label) -> str:
    """Return the text by which classes are told apart.

    1 and 1.0 get the same text. 01 and 1, or 1.1 and 1.10, do not, since they may be different codes.
    """
    return re.sub(r"^(-?[0-9]+)\.0+$", r"\1", unicodedata.normalize("NFKC", str(label)).strip())


def meaning(label: Label) -> Decimal | int | str:
    """Return a looser key than `spelling`, which ignores case and the way that a number or a flag is written."""
    number = as_number(label)
    if number is not None:
        return number
    text = spelling(label).casefold()
    return {"false": 0, "true": 1}.get(text, text)
