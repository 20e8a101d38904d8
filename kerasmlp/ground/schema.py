"""What a model takes in and gives out. It is stored in the run folder, so that prediction never guesses again."""

from dataclasses import dataclass
from typing import Any, Literal, Self

Task = Literal["regression", "binary", "multiclass"]
Label = str | int | float | bool


@dataclass(frozen=True)
class Column:
    """One feature of a table, and one column of the float32 matrix that stands for the table.

    A number is itself and a date is days since 1970, both NaN where missing. A category is 1 + its index in
    `levels`, or 0 for a level that training did not see. A missing category is the level "".
    """

    name: str
    kind: Literal["number", "date", "category"]
    levels: tuple[str, ...] = ()
    # The range of a number or date over the training rows.
    low: float = 0.0
    high: float = 0.0
    # "dmy" or "mdy", where training read dates such as 01/02/2024.
    date_order: str = ""
    # The kg of a column written as 12.5 kg.
    unit: str = ""


@dataclass(frozen=True)
class Strokes:
    """The form of training pictures that are centred strokes on a plain ground, as MNIST's are."""

    # Grey levels from 0 to 255.
    ground: float
    ink: float
    # In pixels: the longer side of the box around the strokes, and the width of a stroke.
    extent: float
    thickness: float


@dataclass(frozen=True)
class Schema:
    """The form of the features, and the meaning of the outputs.

    `pictures` are uint8 pixels from 0 to 255. An `array` holds float32 numbers of any shape, NaN where missing.
    A `table` has named `columns`. Targets are int32 indices into `classes`, or float64 in the target's own units.
    """

    source: Literal["pictures", "array", "table"]
    input_shape: tuple[int, ...]
    task: Task
    # For a binary task, the second class is the positive one.
    classes: tuple[Label, ...] = ()
    columns: tuple[Column, ...] = ()
    target: str | None = None
    # Every column of the training table in order, to match a file with no header by position.
    file_columns: tuple[str, ...] = ()
    strokes: Strokes | None = None
    # What was read and what was left out, a line each.
    account: tuple[str, ...] = ()
    # What a reader of the score must know, such as columns that give the target away.
    caveats: tuple[str, ...] = ()

    @property
    def outputs(self) -> int:
        return len(self.classes) if self.task == "multiclass" else 1

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """Invert `dataclasses.asdict` after a trip through JSON."""
        columns = tuple(Column(**_with_tuples(column)) for column in stored["columns"])
        strokes = Strokes(**stored["strokes"]) if stored["strokes"] else None
        return cls(**_with_tuples(stored | {"columns": columns, "strokes": strokes}))


def _with_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}
