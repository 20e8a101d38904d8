"""The door to a run's folder. Earlier formats are converted here, and nothing beyond it knows of them."""

from pathlib import Path
from typing import Any

from kerasmlp.data.dataset import Dataset
from kerasmlp.errors import UserError
from kerasmlp.predictor.ops import Arrays
from kerasmlp.predictor.predictor import Predictor
from kerasmlp.runs import checkpoints
from kerasmlp.runs.earlier_formats import format_1, format_1_training, format_2
from kerasmlp.runs.folder import RunFolder
from kerasmlp.runs.records import read_json
from kerasmlp.settings.hyperparameters import Recipe

EARLIER_FORMATS = {1: format_1.Format1Folder, 2: format_2.Format2Folder}


def open_folder(path: str | Path) -> RunFolder:
    """The folder at `path`, which may be new, as one that answers in today's terms."""
    folder = RunFolder(path)
    if not folder.holds_a_run:
        return folder
    return EARLIER_FORMATS.get(read_json(folder.data_file)["format_version"], RunFolder)(path)


def open_finished(path: str | Path) -> RunFolder:
    """Open a run that has a model, or say why there is none."""
    folder = open_folder(path)
    if not folder.data_file.is_file():
        raise UserError(f"There is no run in {path}. Give --model_dir the folder that training printed.")
    if not folder.is_finished:
        raise UserError(f"The run in {path} has not finished. Repeat its training command to resume it.")
    return folder


def read_checkpoint(folder: RunFolder, recipe: Recipe, folds: int, initial: Predictor | None) -> checkpoints.States:
    """The newest checkpoint, in whichever format it is. It may be older than the data.json beside it."""

    def convert(arrays: Arrays) -> checkpoints.States:
        if "record" in arrays:
            return format_2.convert_checkpoint(arrays, recipe, folds)
        return format_1_training.convert_checkpoint(arrays, recipe, initial) if initial else {}

    return checkpoints.read_checkpoint(folder.checkpoints, convert)


def read_sweep_identity(
    record: dict[str, Any], here: dict[str, str], dataset: Dataset, has_runs: bool
) -> dict[str, str]:
    """The identity in a sweep's `record`, spelled as the one `here` is."""
    if record["format_version"] == 1:
        return format_1.sweep_identity(record["identity"], here, dataset, has_runs)
    return dict(record["identity"])
