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

TYPE_DESCRIPTIONS = {int: "a whole number", float: "a number", bool: "true or false", str: "one line of text"}


@dataclasses.dataclass(frozen=True)
class Spec:
    """What a setting accepts.

    Attributes:
        help: The setting's explanation in `--help` and in the docs.
        kind: The type of a value: int, float, bool or str.
        many: Whether the setting is a tuple of such values, written with commas between them.
        choices: The only values allowed, if there is such a list.
        valid: A test that each value must pass, and the words that complete "--name must be ...".
    """

    help: str
    kind: type
    many: bool = False
    choices: Sequence[str] = ()
    valid: tuple[Callable[[Any], bool], str] | None = None

    def convert(self, name: str, value: Any) -> Any:
        """Return `value`, given as text or as a Python object, in the setting's own type.

        Raises:
            UserError: If the value is not allowed. The message calls the setting `--name`.
        """
        if not self.many:
            return self._convert_one(name, value)
        if isinstance(value, str):
            value = split_list(value)
        elif isinstance(value, numbers.Number):
            value = [value]
        return tuple(self._convert_one(name, item) for item in value)

    def _convert_one(self, name: str, given: Any) -> Any:
        text = os.fspath(given) if isinstance(given, os.PathLike) else str(given)
        try:
            value = _parse(text, self.kind)
        except ValueError:
            raise UserError(f"--{name} takes {TYPE_DESCRIPTIONS[self.kind]}, not {text!r}.") from None
        if self.choices and value not in self.choices:
            raise UserError(
                f"--{name} must be one of {', '.join(self.choices)}, not {value!r}.{suggest(text, self.choices)}"
            )
        if self.valid:
            is_valid, requirement = self.valid
            if not is_valid(value):
                raise UserError(f"--{name} must be {requirement}, not {text}.")
        return value


def _parse(text: str, value_type: type) -> Any:
    if "\n" in text or "\r" in text:
        raise ValueError("A line break would end the setting's line in a flagfile and start another.")
    if value_type is bool:
        if text.lower() not in ("true", "false"):
            raise ValueError("The text is neither true nor false.")
        return text.lower() == "true"
    value = value_type(text)
    if value_type is float and not math.isfinite(value):
        raise ValueError("The number is not finite.")
    return value


def setting(default: Any, kind: type, help: str, **rules: Any) -> Any:
    """Declare a field of a `Settings` class, which is both a flag and a keyword argument.

    Args:
        default: The value if none is given.
        kind: The type of a value: int, float, bool or str.
        help: The setting's explanation in `--help` and in the docs.
        **rules: `many`, `choices` or `valid`, as in `Spec`.

    Example:
        epochs: int = setting(10, int, "Passes over the training rows.", valid=(lambda n: n > 0, "above 0"))
    """
    return dataclasses.field(default=default, metadata={"spec": Spec(help, kind, **rules)})


def split_list(text: str) -> list[str]:
    """Split at commas. An item that holds a comma is quoted as in a CSV file."""
    items = next(csv.reader([text], skipinitialspace=True), [])
    return [item.strip() for item in items]


def as_text(value: Any) -> str:
    """Spell a setting's value as it is written after `--name=`."""
    if isinstance(value, tuple):
        line = io.StringIO()
        csv.writer(line, lineterminator="").writerow(value)
        return line.getvalue()
    if isinstance(value, bool):
        return "true" if value else "false"
    return str(value)


@dataclasses.dataclass(frozen=True)
class Settings:
    """A group of settings, converted and checked on construction. None means "follow the other choices"."""

    def __post_init__(self) -> None:
        for name, spec in self.specs().items():
            value = getattr(self, name)
            if value is not None:
                # The dataclass is frozen, so plain assignment is refused.
                object.__setattr__(self, name, spec.convert(name, value))

    @classmethod
    def specs(cls) -> dict[str, Spec]:
        """Return each setting's `Spec` by name, in the order of declaration."""
        return {field.name: field.metadata["spec"] for field in dataclasses.fields(cls)}

    def differs_from_default(self, name: str) -> bool:
        """Return whether the setting `name` has another value than its declared default."""
        return bool(getattr(self, name) != getattr(type(self), name))

    @classmethod
    def from_names(cls, values: Mapping[str, Any]) -> Self:
        """Build from keyword values, refusing an unknown name and taking None as "not given"."""
        known = cls.specs()
        for name in values:
            if name not in known:
                raise UserError(f"There is no setting {name!r}.{suggest(name, known)}")
        return cls(**{name: value for name, value in values.items() if value is not None})
