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
# Scores can be compared only on the same validation rows.
DATA_SETTINGS = (
    *("dataset", "train_data", "validation_data", "test_data", "picture_size", "task", "positive", "init_from"),
    *("validation_split", "test_split", "seed", "split_seed", *TABLE_SETTINGS),
)


@dataclass(frozen=True)
class Range:
    """Both ends count. A range above zero is searched on a log scale, and one of ints gives ints."""

    low: Any
    high: Any

    def __str__(self) -> str:
        return f"{self.low}..{self.high}"

    def __iter__(self) -> Iterator[str]:
        """Its ends, and for whole numbers the first thousand between them."""
        between = range(self.low + 1, self.high)[:1000] if isinstance(self.low, int) else ()
        return map(as_text, (self.low, self.high, *between))


# Each flag's range, or its list of values as they are written after --name=.
Space = dict[str, Range | tuple[str, ...]]


@dataclass(frozen=True)
class SweepOptions(Config):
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
        list(variants(self.training(), parse_space(self.search)))
        require_extra("sweep", "optuna")

    def training(self) -> Config:
        """The settings of the first trial, which the others vary."""
        return Config(**{name: getattr(self, name) for name in Config.specs()})

    def is_spent(self, trials: int, seconds: float) -> bool:
        if self.budget_secs is None:
            return trials >= (self.trials or DEFAULT_TRIALS)
        return seconds >= self.budget_secs or (self.trials is not None and trials >= self.trials)


def parse_space(entries: Sequence[str]) -> Space:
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
        space[name] = _parse_values(name, values)
    return dict(sorted(space.items()))


def _parse_values(name: str, text: str) -> Range | tuple[str, ...]:
    spec = Config.specs()[name]
    if ".." in text and spec.kind in (int, float) and not spec.many:
        low, high = (spec.convert(name, end) for end in text.split("..", 1))
        if low >= high:
            raise UserError(f"The range in --search={name}={text} must go from low to high.")
        return Range(low, high)
    items = re.split("/" if spec.many else "[/,]", text) if text else []
    values = tuple(dict.fromkeys(as_text(spec.convert(name, item.strip())) for item in items))
    if len(values) < 2:
        raise UserError(
            f"--search={name}={text} needs two or more values, as in activation=relu,gelu or hidden=64/128,64, or a "
            "range, as in dropout=0..0.5."
        )
    return values


def variants(config: Config, space: Space) -> Iterator[Config]:
    """`config` with each value of `space` in turn. Building them refuses a value that could never take effect."""
    for name, values in space.items():
        for value in values:
            yield varied(config, {name: value})


def varied(config: Config, values: dict[str, Any]) -> Config:
    return dataclasses.replace(config, **values)


def default_space(config: Config, recipe: Recipe) -> Space:
    """Values around those of the `recipe`'s first kind of member, for the flags that `config` leaves open."""
    rate, hidden = recipe.networks[0].learning_rate, recipe.networks[0].hidden
    space: Space = {
        "learning_rate": Range(rounded(rate / 5), rounded(rate * 4)),
        # Each step shrinks the weights by the product of the decay and the learning rate.
        "weight_decay": Range(rounded(1e-6 / rate), rounded(1e-2 / rate)),
    }
    if hidden:
        scaled = [tuple(max(1, int(width * factor)) for width in hidden) for factor in (0.5, 1, 2)]
        shapes = dict.fromkeys(map(as_text, [*scaled, hidden[:-1] or hidden, (hidden[0], *hidden)]))
        space["dropout"] = Range(0.0, 0.4)
        space |= {} if config.init_from else {"hidden": tuple(shapes), "activation": ("relu", "gelu", "silu")}
    else:
        space["schedule"] = ("constant", "linear", "cosine")
    if left_open := {name: space[name] for name in sorted(space) if getattr(config, name) is None}:
        return left_open
    raise UserError(f"All that a sweep searches by default is fixed: {', '.join(space)}. Give --search.")


def rounded(value: float) -> float:
    """Three digits are as many as matter, and they read well in a flagfile."""
    return float(f"{value:.3g}")


def spelled(space: Space) -> str:
    return " ".join(
        f"{name}={values if isinstance(values, Range) else '/'.join(values)}" for name, values in space.items()
    )
