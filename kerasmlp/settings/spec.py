"""How a setting is declared, checked, read from text and written back as text."""

import csv
import dataclasses
import io
import math
import numbers
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

from kerasmlp.errors import UserError, suggest


@dataclasses.dataclass(frozen=True)
class Spec:
    """What a setting accepts. `kind` is the type of the value, or of each item where `many` is set."""

    help: str
    kind: type
    many: bool = False
    choices: Sequence[str] = ()
    valid: tuple[Callable[[Any], bool], str] | None = None

    def convert(self, name: str, value: Any) -> Any:
        """Return `value`, given as text or as a Python object, in the setting's own type."""
        if not self.many:
            return self._convert_one(name, value)
        if isinstance(value, str):
            value = split_list(value)
        elif isinstance(value, numbers.Number):
            value = [value]
        return tuple(self._convert_one(name, item) for item in value)

    def _convert_one(self, name: str, given: Any) -> Any:
        text = os.fspath(given) if isinstance(given, os.PathLike) else str(given)
        expected = {int: "a whole number", float: "a number", bool: "true or false", str: "one line of text"}
        try:
            value = {"true": True, "false": False}[text.lower()] if self.kind is bool else self.kind(text)
            # A line break would end the setting's line in a flagfile and start another.
            if "\n" in text or "\r" in text or (self.kind is float and not math.isfinite(value)):
                raise ValueError
        except (ValueError, KeyError):
            raise UserError(f"--{name} takes {expected[self.kind]}, not {text!r}.") from None
        if self.choices and value not in self.choices:
            raise UserError(
                f"--{name} must be one of {', '.join(self.choices)}, not {value!r}.{suggest(text, self.choices)}"
            )
        if self.valid and not self.valid[0](value):
            raise UserError(f"--{name} must be {self.valid[1]}, not {text}.")
        return value


def setting(default: Any, kind: type, help: str, **rules: Any) -> Any:
    return dataclasses.field(default=default, metadata={"spec": Spec(help, kind, **rules)})


def split_list(text: str) -> list[str]:
    """Split at commas; an item that holds a comma is quoted as in a CSV file."""
    return [item.strip() for item in next(csv.reader([text], skipinitialspace=True), [])]


def as_text(value: Any) -> str:
    """Spell a setting's value as it is written after `--name=`."""
    if isinstance(value, tuple):
        line = io.StringIO()
        csv.writer(line, lineterminator="").writerow(value)
        return line.getvalue()
    return str(value).lower() if isinstance(value, bool) else str(value)


@dataclasses.dataclass(frozen=True)
class Settings:
    """A group of settings, converted and checked on construction. None means "follow the other choices"."""

    def __post_init__(self) -> None:
        for name, spec in self.specs().items():
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, spec.convert(name, value))

    @classmethod
    def specs(cls) -> dict[str, Spec]:
        return {field.name: field.metadata["spec"] for field in dataclasses.fields(cls)}

    def differs_from_default(self, name: str) -> bool:
        return bool(getattr(self, name) != getattr(type(self), name))

    @classmethod
    def from_names(cls, values: Mapping[str, Any]) -> Self:
        """Build from keyword values, refusing an unknown name and taking None as "not given"."""
        known = cls.specs()
        for name in values:
            if name not in known:
                raise UserError(f"There is no setting {name!r}.{suggest(name, known)}")
        return cls(**{name: value for name, value in values.items() if value is not None})
