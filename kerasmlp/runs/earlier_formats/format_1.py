"""A format 1 folder that answers as one of today's does. It stored no splits, and its model only as `model.keras`."""

import zipfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from kerasmlp.data.dataset import Dataset, Given
from kerasmlp.data.repeats import chance_of_repeat
from kerasmlp.data.splits import Splits
from kerasmlp.data.trained_on import TrainedOn
from kerasmlp.errors import UserError
from kerasmlp.predictor import intervals
from kerasmlp.predictor.heads import Head
from kerasmlp.predictor.keras_part import CustomObjects
from kerasmlp.predictor.predictor import Predictor
from kerasmlp.predictor.schema import Schema
from kerasmlp.predictor.scores import Outcomes
from kerasmlp.runs import checkpoints
from kerasmlp.runs.archives import read_arrays
from kerasmlp.runs.config_file import FINGERPRINT, identity
from kerasmlp.runs.definition_file import Definition, schema_from
from kerasmlp.runs.earlier_formats import format_1_dataset, format_1_training
from kerasmlp.runs.earlier_formats.format_1_model import HEADS, read_keras
from kerasmlp.runs.folder import RunFolder
from kerasmlp.runs.records import read_json
from kerasmlp.settings.config import Config

MEND = "Delete metrics.json beside it, and repeat the training command with this --model_dir to write it again."


class Format1Folder(RunFolder):
    @property
    def holds_a_run(self) -> bool:
        # A run that was killed before it had written its settings has not begun.
        return self.config_file.is_file()

    @property
    def holds_other_files(self) -> bool:
        return False

    @property
    def archives(self) -> tuple[Path, ...]:
        # Format 1 never mended a finished run, so users may have deleted what they did not need.
        return ()

    def read_config(self) -> Config:
        config = super().read_config()
        is_table_mlp = config.model == "mlp" and self._read_schema().source != "pictures"
        return replace(config, effort="low") if is_table_mlp else config

    def read_definition(self) -> Definition:
        config, schema = self.read_config(), self._read_schema()
        recipe = format_1_training.recipe_of(config, schema)
        # It did not record which settings were given and which were defaults.
        return Definition(read_json(self.data_file)["fingerprint"], {}, identity(config), recipe, schema)

    def read_metrics(self) -> dict[str, Any]:
        metrics = super().read_metrics()
        member = {
            "kind": "mlp" if len(metrics["widths"]) > 2 else "linear",
            "fold": 1,
            "share": 1.0,
            "widths": metrics["widths"],
            "epochs": len(metrics["history"]),
            "best_epoch": metrics["best_epoch"],
            "time": "held",
        }
        return metrics | {"members": [member], "directions": 0, "transfer": []}

    def read_model(self, custom_objects: CustomObjects | None = None) -> Predictor:
        try:
            predictor = read_keras(self.keras_file, self._read_schema(), self._read_head())
        except (OSError, zipfile.BadZipFile, KeyError, ValueError):
            raise UserError(f"{self.keras_file} is missing or damaged. {MEND}") from None
        with suppress(UserError):
            if not predictor.schema.classes and (validation := self.read_held_out().get("validation")):
                # The rows behind the errors were not kept, so all intervals have one width.
                (member,) = predictor.members
                member = replace(member, error_model=intervals.constant_error_model(predictor, member))
                return replace(predictor, members=(member,), conformal_scores=np.sort(np.sqrt(validation.losses)))
        return predictor

    def read_held_out(self) -> dict[str, Outcomes]:
        try:
            arrays, head = read_arrays(self.held_out_file), self._read_head()
        except UserError:
            raise UserError(f"{self.held_out_file} is missing or damaged. {MEND}") from None
        return {
            split: head.outcomes(arrays[f"{split}_outputs"].astype(np.float64), targets, np.ones(len(targets)))
            for split in ("validation", "test")
            if (targets := arrays.get(f"{split}_targets")) is not None
        }

    def read_dataset(self, config: Config, given: Given | None = None) -> Dataset:
        return format_1_dataset.load(self._read_schema(), self.read_config(), config, given or Given())

    def was_trained_on(self, dataset: Dataset) -> bool:
        return format_1_dataset.fingerprint(dataset) == read_json(self.data_file)["fingerprint"]

    def read_splits(self) -> Splits:
        return self._own_dataset().splits

    def read_trained_on(self) -> TrainedOn:
        dataset = self._own_dataset()
        return replace(dataset.trained_on, chance_of_repeat=chance_of_repeat(dataset.rows, dataset.hashes))

    def read_initial_model(self, dataset: Dataset) -> Predictor | None:
        """The network as its newest checkpoint has it, with format 1's encoding, which its weights belong to."""
        for path in checkpoints.newest_first(self.checkpoints):
            with suppress(UserError):
                (hyperparameters,) = self.read_definition().recipe.presets
                return format_1_training.model_in(read_arrays(path), hyperparameters, dataset)
        return None

    def _own_dataset(self) -> Dataset:
        config = self.read_config()
        with suppress(UserError):
            if self.was_trained_on(dataset := self.read_dataset(config)):
                return dataset
        raise UserError(
            f"The run in {self.path} is of format 1, which did not store which rows it trained on, and its data "
            f"({config.train_data or config.dataset or 'mnist'}) is gone or has changed. Put it back, or train anew."
        )

    def _read_schema(self) -> Schema:
        schema = schema_from(read_json(self.data_file)["schema"])
        # Format 1 did not measure whether many marks are usual, and so never refused them.
        return replace(schema, strokes=schema.strokes and replace(schema.strokes, many_marks=True))

    def _read_head(self) -> Head:
        metrics = self.read_metrics()
        head_type, baseline = HEADS[metrics["task"]], tuple(metrics["trivial_output"])
        if metrics["task"] != "regression":
            return head_type(baseline, 1 / metrics["temperature"])
        # The target's spread was not stored. Any scale gives the same predictions, and a near one trains on well.
        scores = metrics["test"] or metrics["validation"] or {"baseline": metrics["history"][0]}
        return head_type(baseline, scores["baseline"]["rmse"] or 1.0, baseline[0])


def sweep_identity(stored: dict[str, str], here: dict[str, str], dataset: Dataset, has_runs: bool) -> dict[str, str]:
    """A format 1 sweep's `stored` identity as it is written today, for comparison with the one `here`."""
    # It spelled open settings as None, lacked the settings that came later, and implied the validation split.
    stored = identity(Config()) | {name: value for name, value in stored.items() if value != "None"}
    if stored["--validation_split"] == "0.1" and "--validation_split" not in here:
        del stored["--validation_split"]
    # With no run to say how the data was read, the sweep has not begun.
    if not has_runs or format_1_dataset.fingerprint(dataset) == stored[FINGERPRINT]:
        stored[FINGERPRINT] = here[FINGERPRINT]
    return stored
