"""What a model takes in and gives out. It is stored with the model, so that prediction never guesses again."""

import math
from dataclasses import dataclass
from typing import Literal

Task = Literal["regression", "binary", "multiclass"]
Label = str | int | float | bool


@dataclass(frozen=True)
class Column:
    """One column of a table, and how its cells are read.

    In `Rows.values` a number is itself, a date is days since 1970 in UTC, and a time of day is a share of a day; all
    are NaN where missing. A category or a text is its position in `Rows.texts`, where "" is missing.
    """

    name: str
    kind: Literal["number", "date", "time", "category", "text"]
    # "dmy" or "mdy", where training read dates such as 01/02/2024.
    date_order: str = ""
    # The kg of a column written as 12.5 kg.
    unit: str = ""
    # "point" or "comma", where training's file showed its decimal mark.
    decimal: str = ""
    # The zone of times with no offset: +01:00 or Europe/Paris; "local" if none had an offset; "several" if they varied.
    zone: str = "UTC"
    # The first of the hundred years that two-digit years stand for, or 0 if training had none.
    first_year: int = 1969

    # The rest is fitted on the training rows: a category's levels or a text's vocabulary, and a number's range.
    levels: tuple[str, ...] = ()
    commonest: str = ""
    low: float = 0.0
    high: float = 0.0


@dataclass(frozen=True)
class Strokes:
    """The form of training pictures that are centred strokes on a plain ground, as MNIST's are."""

    # Grey levels from 0 to 255.
    ground: float
    ink: float
    # In pixels: the longer side of the box around the strokes, and the width of a stroke.
    extent: float
    thickness: float
    # Whether pictures of several separate marks are usual, and so are no sign of a page of characters.
    many_marks: bool = False


@dataclass(frozen=True)
class Schema:
    """The form of the features, and the meaning of the outputs.

    `pictures` are uint8 pixels from 0 to 255. An `array` holds numbers of any shape, NaN where missing, and `sparse`
    ones are a SciPy CSR matrix. A `table` has named `columns`. Targets are int32 indices into `classes`, or float64
    in the target's own units.
    """

    source: Literal["pictures", "array", "sparse", "table"]
    input_shape: tuple[int, ...]
    task: Task
    # For a binary task, the second class is the positive one.
    classes: tuple[Label, ...] = ()
    columns: tuple[Column, ...] = ()
    target: str | None = None
    # Every column of the training table in order, to match a file with no header by position.
    file_columns: tuple[str, ...] = ()
    # The training file's delimiter, and how it spelled the columns that are not features, such as the target.
    delimiter: str | None = None
    other_columns: tuple[Column, ...] = ()
    # The names of the columns behind `Rows.weights`, `Rows.groups` and `Rows.time`.
    weights: str | None = None
    group: str | None = None
    time: str | None = None

    strokes: Strokes | None = None
    # The levels of 16-bit and float pictures that become 0 and 255. None stands for the whole range of their depth.
    pixel_range: tuple[float, float] | None = None

    # What was read and what was left out, a line each.
    data_summary: tuple[str, ...] = ()
    # What a reader of the score must know, such as columns that give the target away.
    caveats: tuple[str, ...] = ()

    @property
    def width(self) -> int:
        """The number of columns, or of values in a row. A sparse matrix counts as one."""
        return 1 if self.source == "sparse" else math.prod(self.input_shape)

    @property
    def has_dates_as_time(self) -> bool:
        """Whether the --time column holds dates, and not plain numbers."""
        return any(column.name == self.time and column.kind == "date" for column in self.other_columns)

    @property
    def has_pictures(self) -> bool:
        """Whether the rows have a height and a width, and so can be drawn and warped."""
        return self.source == "pictures" and len(self.input_shape) > 1
