"""Recipes: the settings that a user left open follow the model, the optimizer and the data."""

import dataclasses
import math
from typing import Any

from kerasmlp.settings.config import Config
from kerasmlp.errors import UserError
from kerasmlp.model.schema import Schema

NEUTRAL = {"hidden": (), "dropout": 0, "weight_decay": 0, "label_smoothing": 0, "averaging": 0, "patience": 0}


def resolve(config: Config, schema: Schema, train_rows: int, validation_rows: int) -> Config:
    """Return `config` with every open setting filled in."""
    _refuse_what_cannot_take_effect(config, schema, validation_rows)
    recipe = NEUTRAL | _recipe(config, schema, train_rows)
    if not validation_rows or schema.task == "regression":
        # Smoothing biases the probabilities, and only a temperature fitted on validation rows repairs that.
        recipe["label_smoothing"] = 0
    if not validation_rows:
        recipe["patience"] = 0
    filled: dict[str, Any] = {name: value for name, value in recipe.items() if getattr(config, name) is None}
    return dataclasses.replace(config, task=schema.task, **filled)


def _refuse_what_cannot_take_effect(config: Config, schema: Schema, validation_rows: int) -> None:
    if config.warp and (schema.source != "pictures" or len(schema.input_shape) < 2):
        raise UserError("--warp moves pixels, so it needs pictures with a height and a width.")
    if config.label_smoothing and schema.task == "regression":
        raise UserError("--label_smoothing has no effect on regression.")
    if config.patience and not validation_rows:
        raise UserError("--patience needs validation rows, and there are too few rows to hold any out.")


def _recipe(config: Config, schema: Schema, rows: int) -> dict[str, Any]:
    if schema.source == "pictures":
        return _linear_on_pictures(config, rows) if config.model == "linear" else _mlp_on_pictures(config, rows)
    return _linear_on_table(config, rows) if config.model == "linear" else _mlp_on_table(config, rows, schema)


def _epochs_for(steps: int, rows: int, batch_size: int, least: int, most: int) -> int:
    return min(most, max(least, round(steps / math.ceil(rows / batch_size))))


def _batch_for(rows: int, steps_an_epoch: int, least: int, most: int) -> int:
    """The power of two that gives about `steps_an_epoch`."""
    return min(most, max(least, 2 ** round(math.log2(max(1, rows / steps_an_epoch)))))


def _linear_on_pictures(config: Config, rows: int) -> dict[str, Any]:
    batch_size = config.batch_size or _batch_for(rows, 32, 16, 128)
    return {
        "optimizer": "adam",
        "learning_rate": 0.1 if config.optimizer == "sgd" else 0.001,
        "schedule": "constant",
        "batch_size": batch_size,
        "epochs": _epochs_for(2000, rows, batch_size, 5, 50),
    }


def _mlp_on_pictures(config: Config, rows: int) -> dict[str, Any]:
    optimizer = config.optimizer or "muon"
    batch_size = config.batch_size or _batch_for(rows, 32, 32, 1024 if optimizer == "muon" else 128)
    # Smaller batches give noisier directions, which Muon would follow just as far.
    muon_rate = round(0.17 * math.sqrt(min(1, batch_size / 1024)), 3)
    return {
        "hidden": (256, 128),
        "activation": "relu",
        "optimizer": optimizer,
        "learning_rate": {"muon": muon_rate, "adam": 0.002, "sgd": 0.1}[optimizer],
        "schedule": "linear",
        "label_smoothing": 0.1,
        "batch_size": batch_size,
        "epochs": _epochs_for(260, rows, batch_size, 5, 40),
    }


def _linear_on_table(config: Config, rows: int) -> dict[str, Any]:
    batch_size = config.batch_size or min(rows, 4096)
    return {
        "optimizer": "adam",
        "learning_rate": 0.3,
        "schedule": "cosine",
        "batch_size": batch_size,
        "epochs": _epochs_for(1500, rows, batch_size, 10, 300),
    }


def _mlp_on_table(config: Config, rows: int, schema: Schema) -> dict[str, Any]:
    optimizer = config.optimizer or "muon"
    batch_size = config.batch_size or _batch_for(rows, 16, 16, 256 if rows < 200_000 else 1024)
    # A handful of rows makes so few steps an epoch that it needs more epochs.
    epochs = config.epochs or _epochs_for(2000, rows, batch_size, 8, _epochs_for(400, rows, batch_size, 64, 200))
    return {
        "hidden": (256 if schema.outputs >= 10 else 128,) * 3,
        "activation": "silu",
        "dropout": 0.1 if schema.task == "regression" else 0.2,
        "label_smoothing": 0.03,
        "optimizer": optimizer,
        "learning_rate": {"muon": 0.06, "adam": 0.003, "sgd": 0.03}[optimizer],
        "schedule": "linear",
        "averaging": 0.1,
        "batch_size": batch_size,
        "epochs": epochs,
        "patience": epochs,
    }
