"""The folder that holds one run: where its files are, how they are read and written, and who may write them."""

import dataclasses
import itertools
import json
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import numpy as np

from kerasmlp.data.dataset import Dataset, load
from kerasmlp.data.earlier import Earlier
from kerasmlp.data.splits import TEST, Splits
from kerasmlp.errors import UserError
from kerasmlp.predictor.predictor import Predictor, prefixed, under
from kerasmlp.predictor.schema import Schema
from kerasmlp.predictor.scores import Outcomes
from kerasmlp.runs import files
from kerasmlp.runs.archives import read_arrays, write_arrays
from kerasmlp.runs.results import Results
from kerasmlp.settings.config import RUNTIME_SETTINGS, Config
from kerasmlp.settings.hyperparameters import Recipe
from kerasmlp.settings.spec import as_text

FORMAT_VERSION = 2
LOCK_NAME = ".lock"


def identity(config: Config) -> dict[str, str]:
    """The settings that two runs must share to be the same run."""
    values = {name: value for name in Config.specs() if (value := getattr(config, name)) is not None}
    return {f"--{name}": as_text(value) for name, value in values.items() if name not in RUNTIME_SETTINGS}


def differences(here: dict[str, str], there: dict[str, str]) -> str:
    sides = {name: (there.get(name, "open"), here.get(name, "open")) for name in here | there}
    return "; ".join(f"{name} is {old} there and {new} here" for name, (old, new) in sides.items() if old != new)


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        # Written first, so it marks a run.
        self.data_file = self.path / "data.json"
        self.config_file = self.path / "config.flags"
        self.splits_file = self.path / "splits.npz"
        self.checkpoints = self.path / "checkpoints"
        self.model_file = self.path / "model.npz"
        self.keras_file = self.path / "model.keras"
        self.held_out_file = self.path / "held_out.npz"
        # Written last, so it marks a finished run.
        self.metrics_file = self.path / "metrics.json"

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

    @classmethod
    def finished(cls, path: str | Path) -> Self:
        """Open a run that has a model, or say why there is none."""
        folder = cls(path)
        if not folder.data_file.is_file():
            raise UserError(f"There is no run in {path}. Give --model_dir the folder that training printed.")
        if not folder.is_finished:
            folder.read_definition()
            raise UserError(f"The run in {path} has not finished. Repeat its training command to resume it.")
        return folder

    @property
    def is_finished(self) -> bool:
        return self.metrics_file.is_file()

    @property
    def archives(self) -> tuple[Path, ...]:
        return self.splits_file, self.model_file, self.keras_file, self.held_out_file

    @property
    def holds_other_files(self) -> bool:
        return self.path.is_file() or any(not entry.name.startswith(".") for entry in self.path.glob("*"))

    def read_definition(self) -> dict[str, Any]:
        return self.read_json(self.data_file)

    def read_metrics(self) -> dict[str, Any]:
        return self.read_json(self.metrics_file)

    def read_config(self) -> Config:
        text = self.config_file.read_text("utf-8", "surrogateescape") if self.config_file.is_file() else ""
        pairs = (line.removeprefix("--").partition("=") for line in text.split("\n") if line.startswith("--"))
        values = {name: value for name, _, value in pairs}
        if values.get("profile") not in ("true", "false"):
            raise UserError(f"{self.config_file} is missing or cut short. Repeat the training command to mend it.")
        return Config.from_names(values | {"model_dir": self.path})

    def read_model(self) -> Predictor:
        return Predictor.from_arrays(read_arrays(self.model_file))

    def read_held_out(self) -> dict[str, Outcomes]:
        arrays = read_arrays(self.held_out_file)
        return {split: Outcomes(**fields) for split in ("validation", "test") if (fields := under(split, arrays))}

    def read_dataset(self, config: Config) -> Dataset:
        """The run's data as it is today, with the stored splits."""
        return dataclasses.replace(load(config, earlier=self.read_earlier(itself=False)), splits=self.read_splits())

    def read_splits(self) -> Splits:
        return Splits(read_arrays(self.splits_file)["folds"])

    def read_clusters(self) -> dict[str, np.ndarray]:
        """By split, `Rows.read_clusters` of the held-out rows. Only a run with --group or --time has any."""
        return under("clusters", read_arrays(self.splits_file))

    def read_earlier(self, itself: bool) -> Earlier | None:
        """The rows used by the runs that this one started from and, with `itself`, by this one."""
        arrays = read_arrays(self.splits_file)
        used = (arrays["folds"] != TEST) & itself
        hashes, folds = (
            np.concatenate([arrays[name][used], arrays.get(f"earlier/{name}", arrays[name][:0])])
            for name in ("hashes", "folds")
        )
        hashes, first = np.unique(hashes, return_index=True)
        return (
            Earlier(Schema.from_json(self.read_definition()["schema"]), hashes, folds[first]) if len(hashes) else None
        )

    def write_definition(self, given: Config, config: Config, recipe: Recipe, dataset: Dataset, schema: Schema) -> None:
        """`given` is what the user asked for, and `config` the same with the defaults filled in."""
        definition = {"fingerprint": dataset.fingerprint, "given": identity(given), "settings": identity(config)}
        definition |= {"recipe": dataclasses.asdict(recipe), "schema": schema}  # type: ignore[dict-item]
        self.write_json(self.data_file, definition)
        arrays = {
            "folds": dataset.splits.folds,
            "hashes": dataset.hashes,
            "source_rows": dataset.rows.read_source_rows(),
        }
        for split, rows in (("validation", dataset.validation), ("test", dataset.test)):
            if (clusters := rows.read_clusters()) is not None:
                arrays[f"clusters/{split}"] = clusters
        if earlier := dataset.earlier:
            arrays |= {"earlier/hashes": earlier.hashes, "earlier/folds": earlier.folds}
        write_arrays(self.splits_file, arrays)
        self.write_config(config)

    def write_config(self, config: Config) -> None:
        settings = (vars(config) | {"model_dir": None}).items()
        with files.atomic(self.config_file) as draft:
            draft.write_text(
                "".join(f"--{k}={as_text(v)}\n" for k, v in settings if v is not None), "utf-8", "surrogateescape"
            )

    def write_results(self, results: Results) -> None:
        write_arrays(self.model_file, results.model.to_arrays())
        splits = (prefixed(split, vars(outcomes)) for split, outcomes in results.held_out.items())
        write_arrays(self.held_out_file, {name: values for arrays in splits for name, values in arrays.items()})
        self.write_json(self.metrics_file, results.metrics)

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

    def write_json(self, path: Path, content: dict[str, Any]) -> None:
        content = {"format_version": FORMAT_VERSION} | content
        files.write_text(path, json.dumps(content, indent=1, default=vars) + "\n")

    def read_json(self, path: Path) -> dict[str, Any]:
        try:
            content = json.loads(path.read_bytes())
            version = content["format_version"]
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"{path} is damaged, or was not written by kerasmlp: {error!r}.") from None
        if version > FORMAT_VERSION:
            raise UserError(
                f"{self.path} has format version {version}, from a newer kerasmlp; this one reads up to version "
                f"{FORMAT_VERSION}. Upgrade kerasmlp to open it."
            )
        return dict(content)
