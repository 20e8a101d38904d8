"""Which reader a source goes to."""

import dataclasses
import os
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from kerasmlp.data import arrays, pictures, tfds
from kerasmlp.data.dataset import Dataset, Examples, Inputs
from kerasmlp.ground.config import IN_MEMORY, TABLE_SETTINGS, Config, Reading
from kerasmlp.ground.errors import UserError
from kerasmlp.ground.schema import Schema

ARRAY_SUFFIXES = (".npy", ".npz")


def with_absolute_paths(config: Config) -> Config:
    """Pin the data's paths, so that a stored run finds its data from any working folder."""
    paths: dict[str, Any] = {name: getattr(config, name) for name in ("train_data", "test_data", "data_dir")}
    local = {name: path for name, path in paths.items() if path and path != IN_MEMORY and "://" not in path}
    pinned: dict[str, Any] = {name: str(Path(path).expanduser().absolute()) for name, path in local.items()}
    return dataclasses.replace(config, **pinned)


def load(config: Config, train: Any = None, test: Any = None) -> Dataset:
    """Load what `config` names. `train` and `test` are examples from Python: a DataFrame or (features, labels)."""
    if not config.train_data:
        return tfds.load(config)
    train = _as_source(config.train_data if train is None else train)
    test = _as_source(config.test_data if test is None else test)
    kind = _kind(train)
    if test is not None and _kind(test) != kind:
        raise UserError(f"--train_data holds {kind} and --test_data holds {_kind(test)}; they must be of one kind.")
    for name in ("picture_size",) * (kind != "pictures") + TABLE_SETTINGS * (kind != "tables"):
        if config.differs_from_default(name):
            raise UserError(f"--{name} has no effect on {kind}.")
    if kind == "tables" and isinstance(train, tuple):
        return _reader(kind).load(train[0], test, config, np.asarray(train[1]))
    return _reader(kind).load(train, test, config)


def read_inputs(source: Any, schema: Schema, reading: Reading) -> Iterator[Inputs]:
    """Read what a model is to predict on, a piece at a time."""
    source = _as_source(source)
    kind = _kind_for(schema, source)
    if kind == "tables":
        return _reader(kind).read_inputs(source, schema, reading)
    return _reader(kind).read_inputs(source, schema)


def read_examples(source: Any, schema: Schema, reading: Reading) -> Examples:
    """Read labelled examples to score a model on."""
    source = _as_source(source)
    kind = _kind_for(schema, source)
    if kind != "tables":
        return _reader(kind).read_examples(source, schema)
    table, labels = (source[0], np.asarray(source[1])) if isinstance(source, tuple) else (source, None)
    return _reader(kind).read_examples(table, schema, reading, labels)


def _reader(kind: str) -> ModuleType:
    if kind == "tables":
        # Imported on use, since DuckDB and Arrow would slow every other start.
        from kerasmlp.data import tables

        return tables
    return pictures if kind == "pictures" else arrays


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
        if source.is_dir() or source.suffix.lower() in pictures.SUFFIXES:
            return "pictures"
        return "arrays" if source.suffix.lower() in ARRAY_SUFFIXES else "tables"
    features = source[0] if isinstance(source, tuple) else source
    return "tables" if hasattr(features, "columns") else "arrays"


def _kind_for(schema: Schema, source: Any) -> str:
    """The reader that brings `source` to the form of `schema`."""
    kind = _kind(source)
    if schema.source == "table" and kind == "arrays" and not isinstance(source, Path):
        return "tables"
    accepted = {"table": ("tables",), "array": ("arrays",), "pictures": ("pictures", "arrays")}[schema.source]
    if kind not in accepted:
        raise UserError(f"This model takes {' or '.join(accepted)}, and the input looks like {kind}.")
    return kind
