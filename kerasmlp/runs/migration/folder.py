"""A format 1 folder that answers as one of today's does."""

import zipfile
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from kerasmlp.data.dataset import Dataset, Given
from kerasmlp.data.earlier import Earlier
from kerasmlp.data.splits import TEST, Splits
from kerasmlp.errors import UserError
from kerasmlp.predictor import intervals
from kerasmlp.predictor.heads import Head
from kerasmlp.predictor.predictor import Predictor
from kerasmlp.predictor.schema import Schema
from kerasmlp.predictor.scores import Outcomes
from kerasmlp.runs.archives import read_arrays
from kerasmlp.runs.folder import RunFolder, identity
from kerasmlp.runs.migration import dataset as datasets
from kerasmlp.runs.migration.dataset import OldDataset
from kerasmlp.runs.migration.model import read_keras
from kerasmlp.runs.migration.training import HEADS, recipe_of
from kerasmlp.settings.config import Config
from kerasmlp.settings.hyperparameters import Recipe

MEND = "Delete metrics.json beside it, and repeat the training command with this --model_dir to write it again."


def open_folder(path: str | Path, dataset: Dataset | None = None) -> RunFolder:
    """The folder in its own format. A format 1 sweep's new trials get that format from their `dataset`."""
    folder = RunFolder(path)
    is_old = folder.data_file.is_file() and folder.read_definition()["format_version"] == 1
    return OldFolder(path) if is_old or isinstance(dataset, OldDataset) else folder


def open_finished(path: str | Path) -> RunFolder:
    return open_folder(RunFolder.finished(path).path)


def sweep_identity(record: dict[str, Any], here: dict[str, str], has_runs: bool) -> dict[str, str]:
    """A sweep's stored identity as it is written today. Format 1 spelled open settings and implied the split."""
    if record["format_version"] > 1:
        return dict(record["identity"])
    stored = {name: value for name, value in record["identity"].items() if value != "None"}
    stored = identity(Config()) | stored
    if stored["--validation_split"] == "0.1" and "--validation_split" not in here:
        del stored["--validation_split"]
    # With no run to say how the data was read, the sweep has not begun.
    return stored if has_runs else stored | {"the data's fingerprint": here["the data's fingerprint"]}


class OldFolder(RunFolder):
    @property
    def has_old_results(self) -> bool:
        return self.is_finished and self.read_json(self.metrics_file)["format_version"] == 1

    @property
    def archives(self) -> tuple[Path, ...]:
        # Format 1 never mended a finished run, so users may have deleted what they did not need.
        return () if self.has_old_results else (self.model_file, self.keras_file, self.held_out_file)

    def read_config(self) -> Config:
        config = super().read_config()
        is_table = self.read_json(self.data_file)["schema"]["source"] != "pictures"
        return replace(config, effort="low") if is_table and config.model == "mlp" else config

    def read_definition(self) -> dict[str, Any]:
        stored = self.read_json(self.data_file)
        if not self.config_file.is_file():
            return stored  # The run was killed before it had written its settings.
        config = self.read_config()
        recipe = recipe_of(config, stored["schema"]["source"] == "pictures")
        return stored | {"given": identity(config), "settings": identity(config), "recipe": asdict(recipe)}

    def write_definition(self, given: Config, config: Config, recipe: Recipe, dataset: Dataset, schema: Schema) -> None:
        assert isinstance(dataset, OldDataset)
        self.metrics_file.unlink(missing_ok=True)
        self.write_json(self.data_file, dataset.definition)
        self.write_config(config)

    def read_dataset(self, config: Config, given: Given | None = None) -> OldDataset:
        stored = self.read_config() if self.config_file.is_file() else config
        return datasets.load(self.read_json(self.data_file), stored, config, given or Given())

    def read_splits(self) -> Splits:
        return self._own_dataset().splits

    def read_earlier(self, itself: bool) -> Earlier | None:
        dataset = self._own_dataset()
        used = dataset.splits.folds != TEST
        hashes, first = np.unique(dataset.hashes[used], return_index=True)
        return Earlier(dataset.schema, hashes, dataset.splits.folds[used][first])

    def _own_dataset(self) -> OldDataset:
        config = self.read_config()
        with suppress(UserError):
            if (dataset := self.read_dataset(config)).fingerprint == dataset.definition["fingerprint"]:
                return dataset
        raise UserError(
            f"The run in {self.path} is of format 1, which did not store which rows it trained on, and its data "
            f"({config.train_data or config.dataset or 'mnist'}) is gone or has changed. Put it back, or train anew."
        )

    def read_metrics(self) -> dict[str, Any]:
        metrics = super().read_metrics()
        if metrics["format_version"] > 1:
            return metrics
        member = {"kind": "mlp" if metrics["widths"][2:] else "linear", "fold": 1, "share": 1.0, "time": "held"}
        member |= {"widths": metrics["widths"], "epochs": len(metrics["history"]), "best_epoch": metrics["best_epoch"]}
        return metrics | {"members": [member], "directions": 0, "transfer": []}

    def read_held_out(self) -> dict[str, Outcomes]:
        if not self.has_old_results:
            return super().read_held_out()
        try:
            arrays, head = read_arrays(self.held_out_file), self._read_head()
        except UserError:
            raise UserError(f"{self.held_out_file} is missing or damaged. {MEND}") from None
        return {
            split: head.outcomes(arrays[f"{split}_outputs"].astype(np.float64), targets, np.ones(len(targets)))
            for split in ("validation", "test")
            if (targets := arrays.get(f"{split}_targets")) is not None
        }

    def read_model(self) -> Predictor:
        if not self.has_old_results:
            return super().read_model()
        schema, head = datasets.schema_of(self.read_json(self.data_file)), self._read_head()
        try:
            model = read_keras(self.keras_file, schema, head)
        except (OSError, zipfile.BadZipFile, KeyError, ValueError):
            raise UserError(f"{self.keras_file} is missing or damaged. {MEND}") from None
        with suppress(UserError):
            if not model.schema.classes and (validation := self.read_held_out().get("validation")):
                # The rows behind the errors were not kept, so all intervals have one width.
                sides = (schema.width, model.members[0].widths[-2])
                slopes = np.zeros(2 + sum(min(side, intervals.MAX_FEATURES) for side in sides), np.float32)
                model.members[0].constants.update({"error/slopes": slopes, "error/figures": np.zeros(3)})
                return replace(model, conformal=np.sort(np.sqrt(validation.losses)))
        return model

    def _read_head(self) -> Head:
        metrics = self.read_metrics()
        kind, trivial = HEADS[metrics["task"]], tuple(metrics["trivial_output"])
        if metrics["task"] != "regression":
            return kind(trivial, 1 / metrics["temperature"])
        # The target's spread was not stored. Any scale gives the same predictions, and a near one trains on well.
        scores = metrics["test"] or metrics["validation"] or {"baseline": metrics["history"][0]}
        return kind(trivial, scores["baseline"]["rmse"] or 1.0, trivial[0])
