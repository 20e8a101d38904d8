"""The commands as Python functions."""

import numbers
import os
from pathlib import Path
from typing import Any

from kerasmlp import console
from kerasmlp.commands.run import Run
from kerasmlp.data.dataset import Given
from kerasmlp.errors import UserError
from kerasmlp.settings.config import IN_MEMORY, Config


def train(
    train_data: Any = None,
    target: Any = None,
    *,
    validation_data: Any = None,
    test_data: Any = None,
    verbose: bool = True,
    **settings: Any,
) -> Run | None:
    """Train, and return the run. Among several workers, only the chief gets it and the others get None.

    `train_data` is a path, a frame, an array, or a pair (features, labels); without it, a tfds set is used.
    `target` is a column's name or position, or the labels themselves. Every other flag is a keyword argument.
    """
    from kerasmlp.commands.train import train_folder

    if target is not None and not isinstance(target, str | numbers.Integral):
        if isinstance(train_data, str | os.PathLike | None):
            raise UserError("Labels need features in an array or a DataFrame. For a file, name the target column.")
        train_data, target = (train_data, target), None
    given = Given(train_data, validation_data, test_data)
    names = {f"{name}_data": _name(getattr(given, name)) for name in ("train", "validation", "test")}
    names["target"] = target
    if isinstance(first := settings.get("init_from"), Run):
        names["init_from"] = first.model_dir
    with console.quiet(not verbose):
        folder = train_folder(Config.from_names(settings | names), given)
    return Run(folder.path) if folder else None


def load(model_dir: str | Path) -> Run:
    """Open a finished run, to `predict`, `predict_proba` or `evaluate`."""
    return Run(model_dir)


def _name(data: Any) -> Any:
    return data if isinstance(data, str | os.PathLike | None) else IN_MEMORY
