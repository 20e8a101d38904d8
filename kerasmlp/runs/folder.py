"""The folder that holds one run: where its files are, and who may write them. Open one with `opening.open_folder`."""

import itertools
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import numpy as np

from kerasmlp.data.dataset import Dataset, Given, load_stored
from kerasmlp.data.splits import Splits
from kerasmlp.data.trained_on import TrainedOn
from kerasmlp.errors import UserError
from kerasmlp.predictor.keras_part import CustomObjects
from kerasmlp.predictor.ops import Arrays
from kerasmlp.predictor.predictor import Predictor
from kerasmlp.predictor.scores import Outcomes
from kerasmlp.runs import archives, config_file, files, splits_file
from kerasmlp.runs.archives import read_arrays, write_arrays
from kerasmlp.runs.definition_file import Definition, definition_from, definition_record
from kerasmlp.runs.model_file import BACKBONE_FILE, NETWORK_FILE, keras_parts, model_arrays, model_from
from kerasmlp.runs.records import prefixed, read_json, same_names, to_fields, to_record, under, write_json
from kerasmlp.runs.results import Results
from kerasmlp.settings.config import Config
from kerasmlp.settings.hyperparameters import Recipe

LOCK_NAME = ".lock"
MODEL_FILE = "model.npz"
HELD_OUT_KEYS = same_names("targets", "weights", "predicted", "losses", "confidence", "ranking")


class Folder:
    """A folder that one process at a time may write to."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()

    @classmethod
    def new(cls, name: str) -> Self:
        """Make a folder under runs/ that no other run has."""
        stem = f"{time.strftime('%Y%m%d-%H%M%S')}-{name}"
        Path("runs").mkdir(exist_ok=True)
        for attempt in itertools.count(1):
            path = Path("runs", stem if attempt == 1 else f"{stem}-{attempt}")
            with suppress(FileExistsError):
                path.mkdir()
                break
        return cls(path)

    @property
    def holds_other_files(self) -> bool:
        return self.path.is_file() or any(not entry.name.startswith(".") for entry in self.path.glob("*"))

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Hold the folder against other runs. The system lets go when the process dies."""
        import filelock  # Slow to import, and only training needs it.

        self.path.mkdir(parents=True, exist_ok=True)
        try:
            held = filelock.FileLock(self.path / LOCK_NAME).acquire(blocking=False)
        except filelock.Timeout:
            raise UserError(
                f"Another run is training in {self.path}. Wait for it or choose a new --model_dir."
            ) from None
        with held:
            for abandoned in list(self.path.glob(f"**/{files.DRAFT_PREFIX}*")):
                shutil.rmtree(abandoned, ignore_errors=True)
            yield


class RunFolder(Folder):
    """docs/runs.md describes each file."""

    def __init__(self, path: str | Path) -> None:
        super().__init__(path)
        # Written first, so it marks a run.
        self.data_file = self.path / "data.json"
        self.config_file = self.path / "config.flags"
        self.splits_file = self.path / "splits.npz"
        self.initial_model_file = self.path / "initial_model.npz"
        self.checkpoints = self.path / "checkpoints"
        self.model_file = self.path / MODEL_FILE
        # Under --time: the model that the test rows were scored with, before it was fitted again with them.
        self.scored_model = self.path / "scored"
        self.keras_file = self.path / "model.keras"
        self.held_out_file = self.path / "held_out.npz"
        # Written last, so it marks a finished run.
        self.metrics_file = self.path / "metrics.json"

    @property
    def holds_a_run(self) -> bool:
        return self.data_file.is_file()

    @property
    def is_finished(self) -> bool:
        return self.metrics_file.is_file()

    @property
    def is_complete(self) -> bool:
        """Whether the run has finished with all its files whole. If not, training writes them from its checkpoint."""
        if not self.is_finished:
            return False
        try:
            self.read_config()
            self.read_metrics()
        except UserError:
            return False
        return all(map(archives.is_whole, self.archives))

    @property
    def archives(self) -> tuple[Path, ...]:
        config = self.read_config()
        parts = {NETWORK_FILE: config.has_own_model, BACKBONE_FILE: config.backbone}
        keras_files = [self.path / name for name, is_used in parts.items() if is_used]
        scored_model = [self.scored_model / MODEL_FILE] if self.is_refitted else []
        return self.splits_file, self.model_file, self.keras_file, self.held_out_file, *keras_files, *scored_model

    @property
    def is_refitted(self) -> bool:
        """Whether the finished model has trained on the run's test rows, after another was scored on them."""
        return bool(self.read_metrics().get("before_refit"))

    def read_definition(self) -> Definition:
        return definition_from(read_json(self.data_file))

    def read_metrics(self) -> dict[str, Any]:
        return read_json(self.metrics_file)

    def read_config(self) -> Config:
        return config_file.read_config(self.config_file)

    def read_model(self, custom_objects: CustomObjects | None = None) -> Predictor:
        return model_from(read_arrays(self.model_file), self.path.absolute(), custom_objects)

    def read_scored_model(self, custom_objects: CustomObjects | None = None) -> Predictor:
        """The model behind the scores of a run that `is_refitted`."""
        return RunFolder(self.scored_model).read_model(custom_objects)

    def read_held_out(self) -> dict[str, Outcomes]:
        arrays = read_arrays(self.held_out_file)
        stored = {split: under(split, arrays) for split in ("validation", "test")}
        return {split: Outcomes(**to_fields(arrays, HELD_OUT_KEYS)) for split, arrays in stored.items() if arrays}

    def read_dataset(self, config: Config, given: Given | None = None) -> Dataset:
        """Read the data from where `config` or `given` says, with the stored schema and the stored splits."""
        schema, arrays = self.read_definition().schema, self.read_splits_arrays()
        return load_stored(config, schema, splits_file.splits_from(arrays), given, splits_file.findings_from(arrays))

    def was_trained_on(self, dataset: Dataset) -> bool:
        return dataset.fingerprint == self.read_definition().fingerprint

    def read_splits(self) -> Splits:
        return splits_file.splits_from(self.read_splits_arrays())

    def read_splits_arrays(self) -> Arrays:
        return read_arrays(self.splits_file)

    def read_clusters(self) -> dict[str, np.ndarray]:
        """By split, `Rows.read_clusters` of the held-out rows. Only a run with --group or --time has any."""
        return under("clusters", read_arrays(self.splits_file))

    def read_trained_on(self) -> TrainedOn:
        """The rows and groups that neither the finished model nor one that starts from it may be tested on."""
        return splits_file.trained_on_from(self.read_splits_arrays(), self.is_refitted)

    def read_model_to_train_on(self) -> Predictor:
        """The finished model, for --init_from. Each preset's members have arrays of the same shapes."""
        predictor = self.read_model()
        if not predictor.is_dense:
            raise UserError(
                f"--init_from is for the built-in networks. To train the one in {self.path} further, give its "
                "model.keras as --model."
            )
        return predictor

    def read_recipe_to_resume(self) -> Recipe:
        return self.read_definition().recipe

    def read_initial_model(self, dataset: Dataset) -> Predictor | None:
        """The model that an unfinished run goes on from, if its recipe alone does not give its encoders."""
        return model_from(read_arrays(self.initial_model_file)) if self.initial_model_file.is_file() else None

    def write_initial_model(self, predictor: Predictor) -> None:
        write_arrays(self.initial_model_file, model_arrays(predictor))

    def write_definition(self, definition: Definition, config: Config, splits: Arrays) -> None:
        """Mark the folder as this run's. `splits` are from `splits_file.splits_arrays`."""
        is_new = not self.data_file.is_file()
        # A new folder is claimed first, or a stop here would leave files with no run. One that holds a run must go on
        # answering by its old data.json until the files that the new one needs are there.
        if is_new:
            write_json(self.data_file, definition_record(definition))
        write_arrays(self.splits_file, splits)
        config_file.write_config(self.config_file, config)
        if not is_new:
            write_json(self.data_file, definition_record(definition))

    def write_model(self, predictor: Predictor) -> None:
        self.path.mkdir(exist_ok=True)
        for name, part in keras_parts(predictor).items():
            with files.atomic(self.path / name) as draft:
                part.model.save(draft)
        write_arrays(self.model_file, model_arrays(predictor))

    def write_results(self, results: Results) -> None:
        self.write_model(results.predictor)
        if results.scored_predictor:
            RunFolder(self.scored_model).write_model(results.scored_predictor)
        held_out: Arrays = {}
        for split, outcomes in results.held_out.items():
            held_out |= prefixed(split, to_record(outcomes, HELD_OUT_KEYS))
        write_arrays(self.held_out_file, held_out)
        write_json(self.metrics_file, results.metrics)
