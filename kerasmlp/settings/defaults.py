"""The default recipes: the settings that a user left open follow the model, the optimizer and the data."""

import math
from dataclasses import dataclass, fields, replace
from itertools import pairwise
from typing import Any, NamedTuple

from kerasmlp.errors import UserError
from kerasmlp.settings import presets
from kerasmlp.settings.config import Config
from kerasmlp.settings.hyperparameters import FROM_THE_DATA, Hyperparameters, Recipe

# The flags that set a hyperparameter of the same name.
HYPERPARAMETER_FLAGS = tuple(field.name for field in fields(Hyperparameters) if field.name in Config.specs())
VALIDATION_SPLIT = 0.1
MIN_ROWS_FOR_FOLDS = 30
# From this many classes up, a table's layers are wider and train for longer.
MANY_CLASSES = 10
# With fewer training rows for each member, a table's layers are narrower and its batches larger.
SMALL_TABLE_ROWS = 3000
MIN_ROWS_PER_FREE_WEIGHT = 10
EVENTS_PER_BATCH = 20
RARE_EVENT_EPOCHS = 16


@dataclass(frozen=True)
class Shape:
    """All that the defaults know of the data."""

    # A `Schema.source`, or "backbone" for the features that one gives.
    source: str
    task: str
    outputs: int
    # Rows that one member trains on.
    rows: int
    folds: int
    # A sparse matrix counts as one column.
    columns: int
    # How many of the columns are free text or a sparse matrix.
    bags: int = 0
    can_warp: bool = False
    # Whether a sparse matrix has about as many entries in every row, as one of one-hot columns does and text does not.
    is_encoded_table: bool = False
    # The loss that suits a regression's targets.
    loss: str = "squared_error"
    # For counts and amounts, the share of the targets that are not 0.
    event_share: float = 1.0


class EnsembleSize(NamedTuple):
    presets: int
    # 0 is one plain validation split.
    folds: int


# By effort, from most tables to the very largest, which can afford the fewest members.
ENSEMBLE_SIZES = {
    "medium": (EnsembleSize(3, 5), EnsembleSize(2, 5), EnsembleSize(1, 3), EnsembleSize(1, 0)),
    "high": (EnsembleSize(4, 10), EnsembleSize(3, 5), EnsembleSize(2, 3), EnsembleSize(1, 3)),
}


def resolve(config: Config, shape: Shape) -> Recipe:
    """The defaults for this model and data, overridden by each flag that was given."""
    _refuse_what_cannot_take_effect(config, shape)
    if config.has_own_model:
        defaults = [_own_model(config, shape)]
    elif shape.source == "backbone":
        defaults = [_on_backbone(config, shape)]
    elif config.model == "linear" and shape.source == "pictures":
        defaults = [_linear_on_pictures(config, shape)]
    elif config.model == "linear":
        defaults = [_linear_on_table(config, shape)]
    elif shape.source == "pictures":
        defaults = [_mlp_on_pictures(config, shape)]
    else:
        defaults = _mlps_on_table(config, shape)

    overrides: dict[str, Any] = {}
    if shape.task == "regression":
        overrides |= {"loss": "squared_error" if config.has_own_model else shape.loss, "label_smoothing": 0.0}
    if not shape.folds:
        # Smoothing biases the probabilities, and only a temperature fitted on validation rows repairs that.
        overrides |= {"label_smoothing": 0.0, "patience": 0}
    overrides |= {name: value for name in HYPERPARAMETER_FLAGS if (value := getattr(config, name)) is not None}
    return Recipe(tuple(replace(preset, **overrides) for preset in defaults), config.seed)


def filled_in(config: Config, recipe: Recipe, shape: Shape) -> Config:
    """`config` with each setting on which all presets agree. It resolves to the same recipe."""
    common: dict[str, Any] = {}
    for name in HYPERPARAMETER_FLAGS:
        values = {getattr(preset, name) for preset in recipe.presets}
        if len(values) == 1:
            common[name] = values.pop()
    if common.get("directions") == FROM_THE_DATA:
        del common["directions"]
    if recipe.presets[0].l2_penalty and config.weight_decay is None:
        # A --weight_decay of 0 would ask for no penalty.
        del common["weight_decay"]
    if shape.folds < 2 and config.validation_split is None and not config.validation_data:
        common["validation_split"] = VALIDATION_SPLIT
    if config.model == "mlp" and shape.source not in ("pictures", "backbone"):
        common["effort"] = config.effort or "medium"
    return replace(config, task=shape.task, **common)


def backbone_picture_size(config: Config) -> int | None:
    """The side that pictures are scaled to for --backbone, or None without one."""
    if not config.backbone:
        return None
    # Most picture models were trained on 224. DINOv2 takes any multiple of 14, and does well on a quarter of the work.
    return 112 if "dinov2" in config.backbone.lower() else 224


def count_folds(config: Config, source: str, rows: int, columns: int) -> int:
    """How many folds the rows that are not test rows form, or 0 for one plain split."""
    is_ensemble = config.model == "mlp" and source != "pictures" and config.effort != "low"
    has_own_split = config.validation_split is not None or config.validation_data
    if not is_ensemble or has_own_split or rows < MIN_ROWS_FOR_FOLDS:
        return 0
    return _ensemble_size(config, rows, columns).folds


def _ensemble_size(config: Config, rows: int, columns: int) -> EnsembleSize:
    limits_passed = [
        rows > 40_000 or columns > 200,
        rows > 150_000 or rows * columns > 10**7,
        rows > 2_000_000 or columns > 2000,
    ]
    return ENSEMBLE_SIZES[config.effort or "medium"][sum(limits_passed)]


def _refuse_what_cannot_take_effect(config: Config, shape: Shape) -> None:
    pictures, regression = shape.source == "pictures", shape.task == "regression"
    for conflict, message in (
        (config.warp and not shape.can_warp, "--warp moves pixels, so it needs pictures with a height and a width."),
        (config.directions and not pictures, "--directions is for the pixels of pictures."),
        (
            shape.source in ("pictures", "backbone") and config.effort not in (None, "low"),
            "--effort is for tables; pictures get one network.",
        ),
        (config.label_smoothing and regression, "--label_smoothing has no effect on regression."),
        (config.loss and not regression, f"--loss is for regression, and this task is {shape.task}."),
        (config.patience and not shape.folds, "--patience needs validation rows, and too few rows can be held out."),
    ):
        if conflict:
            raise UserError(message)


def _own_model(config: Config, shape: Shape) -> Hyperparameters:
    """Nothing is known of the model, so these are the settings that suit the most."""
    batch_size = config.batch_size or _batch_size(shape.rows, steps_per_epoch=32, low=32, high=128)
    epochs = config.epochs or _epochs(shape.rows, batch_size, steps=2000, low=5, high=100)
    return Hyperparameters(
        preset="own",
        optimizer="adam",
        adam_beta_2=0.999,
        learning_rate={"muon": 0.03, "adam": 0.002, "sgd": 0.03}[config.optimizer or "adam"],
        schedule="linear",
        batch_size=batch_size,
        epochs=epochs,
        # A table is soon overfitted, so its best epoch is kept.
        patience=0 if shape.source == "pictures" else epochs,
    )


def _on_backbone(config: Config, shape: Shape) -> Hyperparameters:
    """There are often more features than pictures, and they are good ones, so the layers must not fit them closely."""
    batch_size = config.batch_size or _batch_size(shape.rows, steps_per_epoch=16, low=16, high=256)
    linear = Hyperparameters(
        preset="linear",
        optimizer="adam",
        learning_rate={"muon": 0.02, "adam": 0.001, "sgd": 0.01}[config.optimizer or "adam"],
        schedule="linear",
        weight_decay=0.1,
        whitening=False,
        batch_size=batch_size,
        epochs=_epochs(shape.rows, batch_size, steps=800, low=10, high=100),
    )
    if config.model == "linear":
        return linear
    return replace(
        linear, preset="mlp", hidden=(256,), activation="relu", initial_variance=1.0, dropout=0.5, label_smoothing=0.1
    )


def _linear_on_pictures(config: Config, shape: Shape) -> Hyperparameters:
    batch_size = config.batch_size or _batch_size(shape.rows, steps_per_epoch=32, low=16, high=128)
    return Hyperparameters(
        preset="linear",
        optimizer="adam",
        adam_beta_2=0.999,
        learning_rate=0.1 if config.optimizer == "sgd" else 0.001,
        schedule="constant",
        batch_size=batch_size,
        epochs=_epochs(shape.rows, batch_size, steps=2000, low=5, high=50),
    )


def _mlp_on_pictures(config: Config, shape: Shape) -> Hyperparameters:
    batch_size = config.batch_size or _batch_size(shape.rows, steps_per_epoch=32, low=32, high=1024)
    optimizer = _optimizer(config, batch_size)
    if optimizer != "muon":
        batch_size = config.batch_size or min(batch_size, 128)
    # Smaller batches give noisier gradients, which Muon would follow just as far.
    muon_rate = round(0.17 * math.sqrt(min(1, batch_size / 1024)), 3)
    return Hyperparameters(
        preset="mlp",
        hidden=(256, 128),
        activation="relu",
        # Pictures do best when what is learned soon outweighs the initial weights.
        initial_variance=1 / 3,
        directions=FROM_THE_DATA if optimizer == "muon" else 0,
        optimizer=optimizer,
        adam_beta_2=0.999 if optimizer == "adam" else 0.95,
        learning_rate={"muon": muon_rate, "adam": 0.002, "sgd": 0.1}[optimizer],
        schedule="linear",
        label_smoothing=0.1,
        batch_size=batch_size,
        epochs=_epochs(shape.rows, batch_size, steps=260, low=5, high=40),
    )


def _linear_on_table(config: Config, shape: Shape) -> Hyperparameters:
    batch_size = config.batch_size or min(shape.rows, 256 if shape.bags else 4096)
    epochs = config.epochs or _epochs(shape.rows, batch_size, steps=1500, low=10, high=300)
    is_penalised = not shape.bags and config.weight_decay != 0
    return Hyperparameters(
        preset="linear",
        optimizer="adam",
        learning_rate=0.05 if shape.bags else 0.3,
        schedule="cosine",
        batch_size=batch_size,
        epochs=epochs,
        # With a weight for every word, a linear model can fit its rows exactly, so it keeps its best epoch.
        patience=epochs if shape.bags else 0,
        l2_penalty=FROM_THE_DATA if is_penalised else 0.0,
        # With few rows and no penalty, whitening would magnify the directions that hold nothing but noise.
        whitening=is_penalised or shape.rows >= MIN_ROWS_PER_FREE_WEIGHT * shape.columns,
    )


def _mlps_on_table(config: Config, shape: Shape) -> list[Hyperparameters]:
    rows = shape.rows
    has_many_classes = shape.outputs >= MANY_CLASSES and not shape.bags
    if rows < SMALL_TABLE_ROWS and not has_many_classes and not shape.bags:
        # At small batches most of the time would go into Muon, whose cost for each step follows the layers' width.
        width, rate_multiplier = 96, 1.25
        default_batch_size = _batch_size(rows, steps_per_epoch=8, low=32, high=256)
    else:
        width, rate_multiplier = 256 if has_many_classes else 128, 1.0
        max_batch_size = _batch_size(rows, steps_per_epoch=128, low=256, high=1024)
        default_batch_size = _batch_size(rows, steps_per_epoch=16, low=16, high=max_batch_size)
    # A batch that holds only a few rare events, such as claims, gives a gradient that is mostly noise.
    for_events = _batch_size(rows, steps_per_epoch=16, low=16, high=round(EVENTS_PER_BATCH / shape.event_share))
    for_events = 2 ** round(math.log2(for_events))
    has_rare_events = shape.event_share < 1 and for_events > default_batch_size
    batch_size = config.batch_size or (for_events if has_rare_events else default_batch_size)
    optimizer = _optimizer(config, batch_size)
    chosen = _table_presets(config, shape)
    networks = []
    for preset in chosen:
        steps = preset.steps
        if preset is presets.BINS and not shape.bags and (has_many_classes or len(chosen) == 1):
            steps = 1500
        # A handful of rows makes so few steps an epoch that it needs more epochs.
        max_epochs = _epochs(rows, batch_size, steps=400, low=max(64, steps // 10), high=200)
        if has_rare_events:
            max_epochs = RARE_EVENT_EPOCHS
        epochs = config.epochs or _epochs(rows, batch_size, steps, low=8, high=max_epochs)
        defaults = preset.hyperparameters
        muon_rate = round(rate_multiplier * defaults.learning_rate, 3)
        networks.append(
            replace(
                defaults,
                hidden=(width,) * preset.hidden_layers,
                dropout=0.0 if shape.task == "regression" and preset is not presets.BAG else defaults.dropout,
                optimizer=optimizer,
                learning_rate={"muon": muon_rate, "adam": 0.003, "sgd": 0.03}[optimizer],
                batch_size=batch_size,
                epochs=epochs,
                patience=max(3, math.ceil(epochs / 4)) if shape.folds > 1 else epochs,
            )
        )
    return networks


def _table_presets(config: Config, shape: Shape) -> tuple[presets.Preset, ...]:
    if shape.is_encoded_table:
        return (presets.ENCODED_TABLE,)
    if shape.bags == shape.columns:
        return (presets.BAG,)
    cannot_be_compared = not shape.folds or shape.rows < MIN_ROWS_FOR_FOLDS / 2
    # Text makes every member several times as costly.
    too_costly = shape.bags and config.effort != "high"
    if config.effort == "low" or cannot_be_compared or too_costly:
        return presets.TABLE_PRESETS[:1]
    return presets.TABLE_PRESETS[: _ensemble_size(config, shape.rows, shape.columns).presets]


def _optimizer(config: Config, batch_size: int) -> str:
    """Muon, unless its cost, which grows with the cube of the width, is more than small batches repay."""
    if config.optimizer:
        return config.optimizer
    # A rate that is given alone is taken for Muon's, so the optimizer must not change beneath it.
    if config.learning_rate:
        return "muon"
    widest_square = max(map(min, pairwise(config.hidden or ())), default=0)
    return "adam" if widest_square > max(256, 2 * batch_size) else "muon"


def _epochs(rows: int, batch_size: int, steps: int, low: int, high: int) -> int:
    """The number of epochs that gives about so many `steps`, held between `low` and `high`."""
    return min(high, max(low, round(steps / math.ceil(rows / batch_size))))


def _batch_size(rows: int, steps_per_epoch: int, low: int, high: int) -> int:
    """The power of two that gives about so many `steps_per_epoch`, held between `low` and `high`."""
    return min(high, max(low, 2 ** round(math.log2(max(1, rows / steps_per_epoch)))))
