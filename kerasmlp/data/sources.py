"""Which reader a source goes to.

Each reader has the three functions below, for its own kind of source. None of them splits anything.
"""

import dataclasses
import importlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from kerasmlp.errors import UserError
from kerasmlp.model.rows import Rows
from kerasmlp.model.schema import Schema
from kerasmlp.settings.config import IN_MEMORY, TABLE_SETTINGS, Config, Reading

# Imported on use, since DuckDB, Arrow and Pillow would slow every other start.
READERS = {"tables": "tables", "pictures": "pictures.reading", "arrays": "arrays", "tfds": "pictures.tfds"}
PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".pgm", ".ppm")
PATH_SETTINGS = ("train_data", "validation_data", "test_data", "data_dir", "init_from")


def with_absolute_paths(config: Config) -> Config:
    """Pin the data's paths, so that a stored run finds its data from any working folder."""
    paths: dict[str, Any] = {name: getattr(config, name) for name in PATH_SETTINGS}
    local = {name: path for name, path in paths.items() if path and path != IN_MEMORY and "://" not in path}
    pinned: dict[str, Any] = {name: str(Path(path).expanduser().absolute()) for name, path in local.items()}
    return dataclasses.replace(config, **pinned)


def read_training(source: Any, config: Config) -> tuple[Rows, Rows | None]:
    """Read a path, a frame, a pair (features, labels) or, for None, a tfds set, and settle its schema.

    Also return the test rows of a source that brings its own.
    """
    if source is None:
        return _reader("tfds").read_training(config)
    source = _as_source(source)
    kind = _kind(source)
    for name in ("picture_size",) * (kind != "pictures") + TABLE_SETTINGS * (kind != "tables"):
        if config.differs_from_default(name):
            raise UserError(f"--{name} has no effect on {kind}.")
    return _reader(kind).read_training(source, config)


def read_labelled(source: Any, schema: Schema, reading: Reading) -> Rows:
    """Read examples with their targets, in the form of `schema`."""
    source = _as_source(source)
    return _reader(_kind_for(schema, source)).read_labelled(source, schema, reading)


def read_inputs(source: Any, schema: Schema, reading: Reading, keep: Sequence[str] = ()) -> Iterator[Rows]:
    """Read what a model is to predict on, a piece at a time, with the columns named in `keep` as they were typed."""
    source = _as_source(source)
    return _reader(_kind_for(schema, source)).read_inputs(source, schema, reading, keep)


def _reader(kind: str) -> ModuleType:
    return importlib.import_module(f"kerasmlp.data.{READERS[kind]}")


def _as_source(source: Any) -> Any:
    if not isinstance(source, str | os.PathLike):
        return source
    if source == IN_MEMORY:
        raise UserError("This run was trained on data passed from Python, which is not stored. Give the data again.")
    path = Path(source).expanduser()
    if not path.exists():
        raise UserError(f"There is no file or folder {path}.")
    return path


def _kind(source: Any) -> str:
    if isinstance(source, Path):
        if source.is_dir() or source.suffix.lower() in PICTURE_SUFFIXES:
            return "pictures"
        return "arrays" if source.suffix.lower() in (".npy", ".npz") else "tables"
    features = source[0] if isinstance(source, tuple) else source
    return "tables" if hasattr(features, "columns") else "arrays"


def _kind_for(schema: Schema, source: Any) -> str:
    """The reader that brings `source` to the form of `schema`."""
    kind = _kind(source)
    if schema.source == "table" and kind == "arrays" and not isinstance(source, Path):
        return "tables"
    accepted = {"table": ("tables",), "pictures": ("pictures", "arrays")}.get(schema.source, ("arrays",))
    if kind not in accepted:
        raise UserError(f"This model takes {' or '.join(accepted)}, and the input looks like {kind}.")
    return kind
