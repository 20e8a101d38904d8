"""The settings of a sweep: which flags it searches, over which values, and for how long."""

import dataclasses
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from kerasmlp.errors import UserError, require_extra, suggest
from kerasmlp.settings.config import POSITIVE, RUNTIME_SETTINGS, TABLE_SETTINGS, Config
from kerasmlp.settings.hyperparameters import Recipe
from kerasmlp.settings.spec import as_text, setting

DEFAULT_TRIALS = 20
# These change the data or its splits. They cannot be searched, since scores compare only on the same validation rows.
DATA_SETTINGS = (
    "dataset",
    "train_data",
    "validation_data",
    "test_data",
    "picture_size",
    "backbone",
    "task",
    "positive",
    "init_from",
    "validation_split",
    "test_split",
    "seed",
    "split_seed",
    *TABLE_SETTINGS,
)
# Iterating over a range of whole numbers gives at most this many between its ends.
MAX_INNER_GRID_POINTS = 1000


@dataclass(frozen=True)
class Range:
    """The numbers from `low` to `high`, both included. A range above zero is searched on a log scale."""

    low: Any
    high: Any

    @property
    def is_integer(self) -> bool:
        """Whether the range holds only whole numbers."""
        return isinstance(self.low, int)

    def __str__(self) -> str:
        return f"{self.low}..{self.high}"

    def __iter__(self) -> Iterator[str]:
        """Iterate over grid points, as text: the two ends, and then any whole numbers of an integer range."""
        points = [self.low, self.high]
        if self.is_integer:
            points.extend(range(self.low + 1, self.high)[:MAX_INNER_GRID_POINTS])
        return map(as_text, points)


# One flag's range, or its list of values as they are written after `--name=`.
Dimension = Range | tuple[str, ...]
# The dimension of each searched flag, by the flag's name.
Space = dict[str, Dimension]


@dataclass(frozen=True)
class SweepOptions(Config):
    """The settings of `sweep`: those of training, with a search space and a budget."""

    search: tuple[str, ...] = setting(
        (),
        str,
        "A flag and its range or list: learning_rate=0.001..0.1, activation=relu,gelu or hidden=64/128,64. Give it "
        "once for each flag. By default, a space that suits the model and the data.",
        many=True,
    )
    trials: int | None = setting(
        None, int, f"Trials in all: {DEFAULT_TRIALS} unless --budget_secs is given.", valid=POSITIVE
    )
    budget_secs: float | None = setting(
        None, float, "Start no further trial once the trials have taken this many seconds.", valid=POSITIVE
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.validation_split == 0 and not self.validation_data:
            raise UserError("A sweep chooses on validation rows: raise --validation_split above 0.")
        # Building each variant refuses a bad value before any data is read.
        list(variants(self.training(), parse_space(self.search)))
        require_extra("sweep", "optuna")

    def training(self) -> Config:
        """Return the settings of the first trial, which the others vary."""
        return Config(**{name: getattr(self, name) for name in Config.specs()})

    def is_spent(self, trials: int, seconds: float) -> bool:
        """Return whether `trials` trials that took `seconds` in all have used up the budget."""
        if self.budget_secs is None:
            return trials >= (self.trials or DEFAULT_TRIALS)
        return seconds >= self.budget_secs or (self.trials is not None and trials >= self.trials)


def parse_space(entries: Sequence[str]) -> Space:
    """Parse the values of `--search`, such as "dropout=0..0.5" or "activation=relu,gelu", sorted by flag."""
    space: Space = {}
    for entry in entries:
        name, _, values = entry.removeprefix("--").partition("=")
        if name not in Config.specs():
            raise UserError(f"--search={entry} names no training flag.{suggest(name, Config.specs())}")
        if name in DATA_SETTINGS:
            raise UserError(f"--{name} cannot be searched: it changes the data or its splits, which all trials share.")
        if name in RUNTIME_SETTINGS:
            raise UserError(f"--{name} cannot be searched: it does not change what a run learns.")
        if name in space:
            raise UserError(f"--search names {name} twice.")
        space[name] = _parse_dimension(name, values)
    return dict(sorted(space.items()))


def _parse_dimension(name: str, text: str) -> Dimension:
    spec = Config.specs()[name]
    if ".." in text and spec.kind in (int, float) and not spec.many:
        low, high = (spec.convert(name, end) for end in text.split("..", 1))
        if low >= high:
            raise UserError(f"The range in --search={name}={text} must go from low to high.")
        return Range(low, high)
    # Where one value is itself a list, such as hidden=128,64, only a slash can separate the values.
    separator = "/" if spec.many else "[/,]"
    items = re.split(separator, text) if text else []
    spellings = [as_text(spec.convert(name, item.strip())) for item in items]
    values = tuple(dict.fromkeys(spellings))
    if len(values) < 2:
        raise UserError(
            f"--search={name}={text} needs two or more values, as in activation=relu,gelu or hidden=64/128,64, or a "
            "range, as in dropout=0..0.5."
        )
    return values


def variants(config: Config, space: Space) -> Iterator[Config]:
    """Yield `config` with one flag changed, for each grid point of each dimension of `space`.

    Raises:
        UserError: If a value could never take effect with the rest of `config`.
    """
    for name, dimension in space.items():
        for value in dimension:
            yield varied(config, {name: value})


def varied(config: Config, values: dict[str, Any]) -> Config:
    """Return a copy of `config` with some settings replaced. The new values may be given as text."""
    return dataclasses.replace(config, **values)


def default_space(config: Config, recipe: Recipe, is_compiled: bool = False) -> Space:
    """Return the space to search when there is no `--search`.

    Args:
        config: The user's settings. A flag that is given there is not searched.
        recipe: What those settings resolve into. The space lies around the values of its first preset.
        is_compiled: Whether the model is the user's own, and has its own optimizer.
    """
    preset = recipe.presets[0]
    learning_rate = preset.learning_rate
    space: Space = {
        "learning_rate": Range(rounded(learning_rate / 5), rounded(learning_rate * 4)),
        # Each step shrinks the weights by the product of the decay and the learning rate, so that product is bounded.
        "weight_decay": Range(rounded(1e-6 / learning_rate), rounded(1e-2 / learning_rate)),
    }
    if is_compiled:
        space = {
            "batch_size": Range(max(1, preset.batch_size // 4), preset.batch_size * 4),
            "epochs": Range(max(1, preset.epochs // 3), preset.epochs * 2),
        }
    elif preset.hidden:
        space["dropout"] = Range(0.0, 0.4)
        # A run that starts from another's weights must keep that run's architecture.
        if not config.init_from:
            space["hidden"] = _nearby_hidden_widths(preset.hidden)
            space["activation"] = ("relu", "gelu", "silu")
    else:
        space["schedule"] = ("constant", "linear", "cosine")
    left_open = {name: space[name] for name in sorted(space) if getattr(config, name) is None}
    if not left_open:
        raise UserError(f"All that a sweep searches by default is fixed: {', '.join(space)}. Give --search.")
    return left_open


def _nearby_hidden_widths(hidden: tuple[int, ...]) -> tuple[str, ...]:
    narrower = tuple(max(1, width // 2) for width in hidden)
    wider = tuple(2 * width for width in hidden)
    shallower = hidden[:-1] or hidden
    deeper = (hidden[0], *hidden)
    spellings = [as_text(widths) for widths in (narrower, hidden, wider, shallower, deeper)]
    return tuple(dict.fromkeys(spellings))


def rounded(value: float) -> float:
    """Round to three significant digits, which are as many as matter and read well in a flagfile."""
    return float(f"{value:.3g}")


def spelled(space: Space) -> str:
    """Spell a space as the entries that `parse_space` reads, with spaces between them."""
    entries = []
    for name, dimension in space.items():
        values = str(dimension) if isinstance(dimension, Range) else "/".join(dimension)
        entries.append(f"{name}={values}")
    return " ".join(entries)
