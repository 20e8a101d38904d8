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
from kerasmlp.data.earlier import Earlier
from kerasmlp.data.splits import Splits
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
        self.model_file = self.path / "model.npz"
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
        return self.splits_file, self.model_file, self.keras_file, self.held_out_file, *keras_files

    def read_definition(self) -> Definition:
        return definition_from(read_json(self.data_file))

    def read_metrics(self) -> dict[str, Any]:
        return read_json(self.metrics_file)

    def read_config(self) -> Config:
        return config_file.read_config(self.config_file)

    def read_model(self, custom_objects: CustomObjects | None = None) -> Predictor:
        return model_from(read_arrays(self.model_file), self.path.absolute(), custom_objects)

    def read_held_out(self) -> dict[str, Outcomes]:
        arrays = read_arrays(self.held_out_file)
        stored = {split: under(split, arrays) for split in ("validation", "test")}
        return {split: Outcomes(**to_fields(arrays, HELD_OUT_KEYS)) for split, arrays in stored.items() if arrays}

    def read_dataset(self, config: Config, given: Given | None = None) -> Dataset:
        """Read the data from where `config` or `given` says, with the stored schema and the stored splits."""
        schema, arrays = self.read_definition().schema, read_arrays(self.splits_file)
        ancestors = splits_file.rows_used_by_ancestors(arrays, schema)
        return load_stored(config, schema, Splits(arrays["folds"]), given, ancestors)

    def was_trained_on(self, dataset: Dataset) -> bool:
        return dataset.fingerprint == self.read_definition().fingerprint

    def read_splits(self) -> Splits:
        return Splits(read_arrays(self.splits_file)["folds"])

    def read_clusters(self) -> dict[str, np.ndarray]:
        """By split, `Rows.read_clusters` of the held-out rows. Only a run with --group or --time has any."""
        return under("clusters", read_arrays(self.splits_file))

    def read_rows_used(self) -> Earlier:
        """The rows that a run which starts from this one must not be tested on."""
        return splits_file.rows_used(read_arrays(self.splits_file), self.read_definition().schema)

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

    def write_results(self, results: Results) -> None:
        for name, part in keras_parts(results.predictor).items():
            with files.atomic(self.path / name) as draft:
                part.model.save(draft)
        write_arrays(self.model_file, model_arrays(results.predictor))
        held_out: Arrays = {}
        for split, outcomes in results.held_out.items():
            held_out |= prefixed(split, to_record(outcomes, HELD_OUT_KEYS))
        write_arrays(self.held_out_file, held_out)
        write_json(self.metrics_file, results.metrics)
