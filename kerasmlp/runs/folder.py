"""The folder that holds one run: where its files are, and who may write them."""

import dataclasses
import itertools
import json
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import filelock

from kerasmlp.runs import files
from kerasmlp.settings.config import Config
from kerasmlp.errors import UserError
from kerasmlp.model.schema import Schema
from kerasmlp.settings.spec import as_text

FORMAT_VERSION = 1
LOCK_NAME = ".lock"
# These say where and how fast a run goes, not what it computes, so they may change when it resumes.
# The data is compared by its fingerprint, not by its path.
CIRCUMSTANCES = (
    *("model_dir", "data_dir", "train_data", "test_data"),
    *("checkpoint_secs", "distribution_strategy", "num_gpus", "tpu", "slab_mb", "profile"),
)


def identity(config: Config, fingerprint: str) -> dict[str, str]:
    """What two runs must share to be the same run."""
    settings = dataclasses.asdict(config).items()
    return {f"--{name}": as_text(value) for name, value in settings if name not in CIRCUMSTANCES} | {
        "the data's fingerprint": fingerprint
    }


def differences(here: dict[str, str], there: dict[str, str]) -> str:
    return "; ".join(
        f"{name} is {there.get(name)} there and {value} here"
        for name, value in here.items()
        if value != there.get(name)
    )


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.config_file = self.path / "config.flags"
        # Written first, so it marks a run.
        self.data_file = self.path / "data.json"
        # Written last, so it marks a finished run.
        self.metrics_file = self.path / "metrics.json"
        self.model_file = self.path / "model.keras"
        self.held_out_file = self.path / "held_out.npz"
        self.checkpoints = self.path / "checkpoints"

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
        folder.read_fingerprint()
        if not folder.is_finished:
            raise UserError(f"The run in {path} has not finished. Repeat its training command to resume it.")
        folder.read_metrics()
        return folder

    @property
    def is_finished(self) -> bool:
        return self.metrics_file.is_file()

    def read_metrics(self) -> dict[str, Any]:
        return self._read_json(self.metrics_file)

    def read_schema(self) -> Schema:
        return Schema.from_json(self._read_json(self.data_file)["schema"])

    def read_fingerprint(self) -> str:
        return str(self._read_json(self.data_file)["fingerprint"])

    def read_config(self) -> Config:
        lines = self.config_file.read_text(encoding="utf-8").split("\n")
        pairs = (line.removeprefix("--").partition("=") for line in lines if line.startswith("--"))
        return Config.from_names({name: value for name, _, value in pairs} | {"model_dir": self.path})

    def write_metrics(self, metrics: dict[str, Any]) -> None:
        self._write_json(self.metrics_file, metrics)

    def write_definition(self, config: Config, schema: Schema, fingerprint: str) -> None:
        self._write_json(self.data_file, {"fingerprint": fingerprint, "schema": dataclasses.asdict(schema)})
        settings = (dataclasses.asdict(config) | {"model_dir": None}).items()
        files.write_text(self.config_file, "".join(f"--{k}={as_text(v)}\n" for k, v in settings if v is not None))

    def refuse_another_run(self, config: Config, fingerprint: str) -> None:
        """Pass only if the folder is new, empty, or holds this very run."""
        if self.path.exists() and not self.path.is_dir():
            raise UserError(f"--model_dir={self.path} is a file, not a folder.")
        if not self.data_file.is_file():
            if any(not entry.name.startswith(".") for entry in self.path.glob("*")):
                raise UserError(f"{self.path} holds other files and no run. Give --model_dir a new or empty folder.")
            return
        stored_fingerprint = self.read_fingerprint()
        stored = self.read_config() if self.config_file.is_file() else config
        if changed := differences(identity(config, fingerprint), identity(stored, stored_fingerprint)):
            raise UserError(f"{self.path} already holds another run: {changed}. Choose a new --model_dir.")

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Hold the folder against other runs. The system lets go when the process dies."""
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

    def _write_json(self, path: Path, content: dict[str, Any]) -> None:
        files.write_text(path, json.dumps({"format_version": FORMAT_VERSION} | content, indent=1) + "\n")

    def _read_json(self, path: Path) -> dict[str, Any]:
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
