"""The commands as Python functions."""

import numbers
import os
import signal
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from kerasmlp import console
from kerasmlp.commands.run import Run
from kerasmlp.data.dataset import Given
from kerasmlp.errors import Interrupted, UserError
from kerasmlp.settings.config import IN_MEMORY, Config


def train(
    train_data: Any = None,
    target: Any = None,
    *,
    validation_data: Any = None,
    test_data: Any = None,
    callbacks: Sequence[Any] = (),
    model: Any = None,
    verbose: bool = True,
    **settings: Any,
) -> Run | None:
    """Train a model and save it in a run folder, as `kerasmlp train` does.

    Args:
        train_data: A path, a frame, an array, a list of pictures, or a pair (features, labels). Without it, the tfds
            set named by `dataset` is used, which by default is MNIST.
        target: The name or position of the column to predict, or the labels themselves.
        validation_data: Labelled examples to validate on, in place of a share of `train_data`.
        test_data: Labelled examples to score on, in place of a share of `train_data`.
        callbacks: Keras callbacks. An ensemble's presets then train one after another, and each calls them.
        verbose: Whether to write progress and notes to standard error.
        model: "mlp", "linear", a `keras.Model`, or a function `(input_shape, outputs)` that returns one. A model is
            copied, so yours keeps its weights. If it is compiled, its optimizer, loss and metrics are used.
        **settings: Any flag of `kerasmlp train`, such as `hidden=[512, 256]`, `epochs=10` or `model_dir="runs/a"`.

    Returns:
        The finished run. Among several workers, only the chief gets it and the others get None.

    Raises:
        UserError: For a mistake in the settings or the data.

    Example:
        >>> run = kerasmlp.train("penguins.csv", "species")
        >>> run.metrics["test"]["accuracy"]
    """
    from kerasmlp.commands.train import prepare, train_in_folder

    if target is not None and not isinstance(target, str | numbers.Integral):
        if isinstance(train_data, str | os.PathLike | None):
            raise UserError("Labels need features in an array or a DataFrame. For a file, name the target column.")
        train_data, target = (train_data, target), None
    settings |= {
        "target": target,
        "model": IN_MEMORY if callable(model) else model,
        "train_data": _as_setting(train_data),
        "validation_data": _as_setting(validation_data),
        "test_data": _as_setting(test_data),
    }
    if isinstance(settings.get("init_from"), Run):
        settings["init_from"] = settings["init_from"].model_dir
    with console.quiet(not verbose):
        given = Given(train_data, validation_data, test_data)
        run = prepare(Config.from_names(settings), given, model if callable(model) else None)
        try:
            folder = train_in_folder(run, callbacks)
        except Interrupted as stop:
            # The signal was held back only until a checkpoint was written. It is the calling program's to handle.
            console.note(f"{stop} To resume, repeat the call with model_dir={stop.model_dir!r}.")
            signal.raise_signal(stop.signal_number)
            raise
    custom_objects = run.own_network.custom_objects if run.own_network else None
    return Run(folder.path, custom_objects) if folder else None


def load(model_dir: str | Path, custom_objects: Mapping[str, Any] | None = None) -> Run:
    """Open a finished run. No code in its folder is run, and the built-in networks need no TensorFlow.

    Args:
        model_dir: The folder that training printed.
        custom_objects: For a model with layers of your own, their classes by name, unless Keras has them registered.

    Example:
        >>> kerasmlp.load("runs/penguins").predict("new_penguins.csv")
    """
    return Run(model_dir, custom_objects)


def _as_setting(data: Any) -> Any:
    """A path is stored with the run. Data from Python is not."""
    return data if isinstance(data, str | os.PathLike | None) else IN_MEMORY
