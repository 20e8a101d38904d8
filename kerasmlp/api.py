"""The commands as Python functions."""

import numbers
import os
from pathlib import Path
from typing import Any

from kerasmlp.engine.networks import build_linear, build_mlp
from kerasmlp import console
from kerasmlp.settings.config import IN_MEMORY, Config
from kerasmlp.errors import UserError
from kerasmlp.commands import training
from kerasmlp.commands.prediction import Run

__all__ = ["Run", "UserError", "build_linear", "build_mlp", "load", "train"]


def train(
    train_data: Any = None, target: Any = None, *, test_data: Any = None, verbose: bool = True, **settings: Any
) -> Run | None:
    """Train, and return the run. Among several workers, only the chief gets it and the others get None.

    `train_data` is a path, a DataFrame, an array, or a pair (features, labels); without it, a tfds set is used.
    `target` is a column's name or position, or the labels themselves. Every other flag is a keyword argument.
    """
    if target is not None and not isinstance(target, str | numbers.Integral):
        if isinstance(train_data, str | os.PathLike | None):
            raise UserError("Labels need features in an array or a DataFrame. For a file, name the target column.")
        train_data, target = (train_data, target), None
    names = {"train_data": _name(train_data), "test_data": _name(test_data), "target": target}
    config = Config.from_names(settings | names)
    with console.quiet(not verbose):
        folder = training.train(config, train_data, test_data)
    return Run(folder.path) if folder else None


def load(model_dir: str | Path) -> Run:
    """Open a finished run, to `predict`, `predict_proba` or `evaluate`."""
    return Run(model_dir)


def _name(data: Any) -> Any:
    return data if isinstance(data, str | os.PathLike | None) else IN_MEMORY
