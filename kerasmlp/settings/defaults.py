"""The default recipes: the settings that a user left open follow the model, the optimizer and the data."""

import math
from dataclasses import dataclass, fields, replace
from itertools import pairwise
from typing import Any

from kerasmlp.errors import UserError
from kerasmlp.settings.config import Config
from kerasmlp.settings.hyperparameters import FROM_THE_DATA, Hyperparameters, Recipe

NETWORK_SETTINGS = tuple(
    field.name for field in fields(Hyperparameters) if field.name in Config.specs() and field.name != "time"
)
VALIDATION_SPLIT = 0.1
MIN_ROWS_FOR_FOLDS = 30
Values = dict[str, Any]
# A table's kinds of member, the most useful first. `layers` and `steps` stand for `hidden` and `epochs`.
TABLE_KINDS: dict[str, Values] = {
    "bins": {"layers": 2, "steps": 600, "learning_rate": 0.08, "first_decay": 0.9, "bins": 48, "bin_factor": 1.2},
    "smooth": {"layers": 3, "steps": 1000, "muon_first": True, "first_decay": 0.5, "scale_rate": 0.0}
    | {"value_factor": 1.5, "waves": 8, "frequency": 0.15, "wave_rate": 3.0},
    "periodic": {"layers": 3, "steps": 600, "activation": "silu", "weight_decay": 0.05, "first_decay": 0.5}
    | {"adam_share": 0.15, "first_rate": 3.0, "relevance": 0.4, "bins": 8, "bin_factor": 0.6}
    | {"value_factor": 1.5, "waves": 8, "frequency": 0.7},
    # It weighs all columns alike, for tables whose columns tell only together.
    "deep": {"layers": 4, "steps": 2000, "activation": "silu", "muon_first": True, "scale_rate": 0.0, "relevance": 0.0},
}
# For rows that are nothing but words or sparse entries.
BAG_KIND: Values = {
    "layers": 1,
    "steps": 450,
    "activation": "silu",
    "dropout": 0.4,
    "label_smoothing": 0.03,
    "weight_decay": 0.0,
}


@dataclass(frozen=True)
class Shape:
    """All that the defaults know of the data."""

    # A `Schema.source`.
    source: str
    task: str
    outputs: int
    # Rows that one member trains on.
    rows: int
    folds: int
    # A sparse matrix counts as one column, which like a text is a bag of entries.
    columns: int
    bags: int = 0
    can_warp: bool = False


def count_folds(config: Config, source: str, rows: int, columns: int) -> int:
    """Return how many folds the rows that are not test rows form, or 0 for one plain split."""
    explicit = config.validation_split is not None or config.validation_data
    if explicit or not _is_ensemble(config, source) or rows < MIN_ROWS_FOR_FOLDS:
        return 0
    return (10, 5, 3, 3)[_size(rows, columns)] if config.effort == "high" else (5, 5, 3, 0)[_size(rows, columns)]


def _size(rows: int, columns: int) -> int:
    """From 0 for most tables to 3 for the largest, which can afford fewer members."""
    cells = rows * columns
    return (rows > 40_000 or columns > 200) + (rows > 150_000 or cells > 10**7) + (rows > 2_000_000 or columns > 2000)


def _is_ensemble(config: Config, source: str) -> bool:
    return config.model == "mlp" and source != "pictures" and config.effort != "low"


def resolve(config: Config, shape: Shape) -> Recipe:
    _refuse_what_cannot_take_effect(config, shape)
    given = {name: value for name in NETWORK_SETTINGS if (value := getattr(config, name)) is not None}
    if config.model == "linear":
        kinds = [(_linear_on_pictures if shape.source == "pictures" else _linear_on_table)(config, shape)]
    elif shape.source == "pictures":
        kinds = [_mlp_on_pictures(config, shape.rows)]
    else:
        kinds = _mlps_on_table(config, shape)
    neutral: Values = {}
    if not shape.folds or shape.task == "regression":
        # Smoothing biases the probabilities, and only a temperature fitted on validation rows repairs that.
        neutral["label_smoothing"] = 0.0
    if not shape.folds:
        neutral["patience"] = 0
    return Recipe(tuple(Hyperparameters(**kind | neutral | given) for kind in kinds), config.seed, checks_transfer=True)


def filled_in(config: Config, recipe: Recipe, shape: Shape) -> Config:
    """`config` with each setting on which all kinds of member agree. It resolves to the same recipe."""
    values = {name: {getattr(network, name) for network in recipe.networks} for name in NETWORK_SETTINGS}
    common: Values = {name: found.pop() for name, found in values.items() if len(found) == 1}
    if common.get("directions") == FROM_THE_DATA:
        del common["directions"]
    if shape.folds < 2 and config.validation_split is None and not config.validation_data:
        common["validation_split"] = VALIDATION_SPLIT
    if config.model == "mlp" and shape.source != "pictures":
        common["effort"] = config.effort or "medium"
    return replace(config, task=shape.task, **common)


def _refuse_what_cannot_take_effect(config: Config, shape: Shape) -> None:
    pictures, regression = shape.source == "pictures", shape.task == "regression"
    for conflict, message in (
        (config.warp and not shape.can_warp, "--warp moves pixels, so it needs pictures with a height and a width."),
        (config.directions and not pictures, "--directions is for pictures."),
        (pictures and config.effort not in (None, "low"), "--effort is for tables; pictures get one network."),
        (config.label_smoothing and regression, "--label_smoothing has no effect on regression."),
        (config.patience and not shape.folds, "--patience needs validation rows, and too few rows can be held out."),
    ):
        if conflict:
            raise UserError(message)


def _epochs_for(steps: int, rows: int, batch_size: int, least: int, most: int) -> int:
    return min(most, max(least, round(steps / math.ceil(rows / batch_size))))


def _batch_for(rows: int, steps_per_epoch: int, least: int, most: int) -> int:
    """The power of two that gives about `steps_per_epoch`."""
    return min(most, max(least, 2 ** round(math.log2(max(1, rows / steps_per_epoch)))))


def _optimizer(config: Config, batch_size: int) -> str:
    """Muon's cost grows with the cube of the width, and small batches do not repay it. A given rate is Muon's."""
    side = max(map(min, pairwise(config.hidden or ())), default=0)
    return config.optimizer or ("adam" if side > max(256, 2 * batch_size) and not config.learning_rate else "muon")


def _linear_on_pictures(config: Config, shape: Shape) -> Values:
    batch_size = config.batch_size or _batch_for(shape.rows, 32, 16, 128)
    return {
        "name": "linear",
        "optimizer": "adam",
        "adam_beta_2": 0.999,
        "learning_rate": 0.1 if config.optimizer == "sgd" else 0.001,
        "schedule": "constant",
        "batch_size": batch_size,
        "epochs": _epochs_for(2000, shape.rows, batch_size, 5, 50),
    }


def _mlp_on_pictures(config: Config, rows: int) -> Values:
    optimizer = _optimizer(config, config.batch_size or _batch_for(rows, 32, 32, 1024))
    batch_size = config.batch_size or _batch_for(rows, 32, 32, 1024 if optimizer == "muon" else 128)
    # Smaller batches give noisier directions, which Muon would follow just as far.
    muon_rate = round(0.17 * math.sqrt(min(1, batch_size / 1024)), 3)
    return {
        "name": "mlp",
        "hidden": (256, 128),
        "activation": "relu",
        # Pictures do best when what is learned soon outweighs the first weights.
        "initial_variance": 1 / 3,
        "directions": FROM_THE_DATA if optimizer == "muon" else 0,
        "optimizer": optimizer,
        "adam_beta_2": 0.999 if optimizer == "adam" else 0.95,
        "learning_rate": {"muon": muon_rate, "adam": 0.002, "sgd": 0.1}[optimizer],
        "schedule": "linear",
        "label_smoothing": 0.1,
        "batch_size": batch_size,
        "epochs": _epochs_for(260, rows, batch_size, 5, 40),
    }


def _linear_on_table(config: Config, shape: Shape) -> Values:
    batch_size = config.batch_size or min(shape.rows, 256 if shape.bags else 4096)
    epochs = config.epochs or _epochs_for(1500, shape.rows, batch_size, 10, 300)
    return {
        "name": "linear",
        "optimizer": "adam",
        "learning_rate": 0.05 if shape.bags else 0.3,
        "schedule": "cosine",
        "batch_size": batch_size,
        "epochs": epochs,
        # With a weight for every word, a linear model can fit its rows exactly.
        "patience": epochs if shape.bags else 0,
    }


def _mlps_on_table(config: Config, shape: Shape) -> list[Values]:
    rows, size = shape.rows, _size(shape.rows, shape.columns)
    batch_size = config.batch_size or _batch_for(rows, 16, 16, max(256, _batch_for(rows, 128, 256, 1024)))
    optimizer = _optimizer(config, batch_size)
    count = (4, 3, 2, 1)[size] if config.effort == "high" else 1 if shape.bags else (3, 2, 1, 1)[size]
    if config.effort == "low" or not shape.folds or rows < MIN_ROWS_FOR_FOLDS / 2:
        count = 1
    base = {
        "activation": "relu",
        "initial_variance": 1.0,
        "dropout": 0.0 if shape.task == "regression" else 0.1,
        "label_smoothing": 0.01,
        "optimizer": optimizer,
        "learning_rate": 0.06,
        "weight_decay": 0.1,
        "muon_first": False,
        "schedule": "linear",
        "averaging": 0.1,
        "batch_size": batch_size,
        "scale_rate": 10.0,
        "embedding_rate": 0.3,
        "table_rate": 3.0,
        "relevance": 0.3,
        "most_one_hot": 16,
        "embedding": 8,
        "lookup_dropout": 0.3,
    }
    kinds = []
    for name, kind in list(({"bag": BAG_KIND} if shape.bags == shape.columns else TABLE_KINDS).items())[:count]:
        values: Values = base | {"name": name} | kind
        steps, many_classes = values.pop("steps"), shape.outputs >= 10 and not shape.bags
        if name == "bins" and not shape.bags and (many_classes or count == 1):
            steps = 1500
        # A handful of rows makes so few steps an epoch that it needs more epochs.
        most = _epochs_for(400, rows, batch_size, max(64, steps // 10), 200)
        epochs = config.epochs or _epochs_for(steps, rows, batch_size, 8, most)
        values["hidden"] = (256 if many_classes else 128,) * values.pop("layers")
        values["learning_rate"] = {"muon": values["learning_rate"], "adam": 0.003, "sgd": 0.03}[optimizer]
        kinds.append(
            values | {"epochs": epochs, "patience": max(3, math.ceil(epochs / 4)) if shape.folds > 1 else epochs}
        )
    return kinds
