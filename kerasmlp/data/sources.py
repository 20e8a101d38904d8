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

import numpy as np

from kerasmlp.errors import UserError
from kerasmlp.predictor.rows import Rows
from kerasmlp.predictor.schema import Schema
from kerasmlp.settings.config import IN_MEMORY, TABLE_SETTINGS, Config, Reading

# Imported on use, since Arrow and Pillow would slow every other start.
READERS = {
    "tables": "tables",
    "picture lists": "tables.picture_lists",
    "pictures": "pictures.reading",
    "arrays": "arrays",
    "tfds": "pictures.tfds",
}
PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp")
PATH_SETTINGS = ("train_data", "validation_data", "test_data", "data_dir", "init_from")


def with_absolute_paths(config: Config) -> Config:
    """Pin the data's paths, so that a stored run finds its data from any working folder."""
    paths: dict[str, Any] = {name: getattr(config, name) for name in PATH_SETTINGS}
    local = {name: path for name, path in paths.items() if path and path != IN_MEMORY and "://" not in path}
    pinned: dict[str, Any] = {name: str(Path(path).expanduser().absolute()) for name, path in local.items()}
    return dataclasses.replace(config, **pinned)


def import_reader(config: Config) -> None:
    """Load the likely reader's libraries now, since none can load while TensorFlow's do."""
    importlib.import_module("numpy.random")
    reader("tables" if config.target else "tfds")


def read_training(source: Any, config: Config) -> tuple[Rows, Rows | None]:
    """Read a path, a frame, a pair (features, labels) or, for None, a tfds set, and settle its schema.

    Also return the test rows of a source that brings its own.
    """
    if source is None:
        return reader("tfds").read_training(config)
    source = _as_source(source)
    kind = _kind(source)
    for name in ("picture_size",) * (kind == "arrays") + TABLE_SETTINGS * (kind != "tables"):
        if config.differs_from_default(name):
            raise UserError(f"--{name} has no effect on {kind}.")
    return reader(kind).read_training(source, config)


def read_labelled(source: Any, schema: Schema, reading: Reading) -> Rows:
    """Read examples with their targets, in the form of `schema`."""
    source = _as_source(source)
    return reader(_kind_for(schema, source)).read_labelled(source, schema, reading)


def read_inputs(source: Any, schema: Schema, reading: Reading, keep: Sequence[str] = ()) -> Iterator[Rows]:
    """Read what a model is to predict on, a chunk at a time, with the columns named in `keep` as they were typed."""
    source = _as_source(source)
    return reader(_kind_for(schema, source)).read_inputs(source, schema, reading, keep)


def reader(kind: str) -> ModuleType:
    return importlib.import_module(f"kerasmlp.data.{READERS[kind]}")


def _as_source(source: Any) -> Any:
    if isinstance(source, tuple) and len(source) == 2:
        require_same_order(*source)
        return (_as_source(source[0]), source[1]) if isinstance(source[0], str | os.PathLike) else source
    if not isinstance(source, str | os.PathLike):
        return source
    if source == IN_MEMORY:
        raise UserError("This run was trained on data passed from Python, which is not stored. Give the data again.")
    path = Path(source).expanduser()
    if not path.exists():
        raise UserError(f"There is no file or folder {path}.")
    return path


def require_same_order(features: Any, labels: Any) -> None:
    """Rows and labels pair by position, which is not what pandas users mean once one of the two has been sorted."""
    is_reindexed = hasattr(features, "iloc") and hasattr(labels, "iloc") and not features.index.equals(labels.index)
    if is_reindexed and len(features) == len(labels) and set(features.index) == set(labels.index):
        raise UserError(
            "The labels' index is a reordering of the table's, so rows would get the wrong labels. "
            "Pass labels.loc[table.index], or labels.to_numpy() to pair them by position."
        )


def _kind(source: Any) -> str:
    source = source[0] if isinstance(source, tuple) and len(source) == 2 else source
    if isinstance(source, Path):
        if source.is_dir():
            suffixes = (Path(name).suffix.lower() for _, _, names in os.walk(source) for name in names)
            first = next((suffix for suffix in suffixes if suffix in (".parquet", *PICTURE_SUFFIXES)), "")
            return "tables" if first == ".parquet" and not any(s in PICTURE_SUFFIXES for s in suffixes) else "pictures"
        suffix = source.suffix.lower()
        return "pictures" if suffix in PICTURE_SUFFIXES else "arrays" if suffix in (".npy", ".npz") else "tables"
    if _has_names(source):
        return "tables"
    holds_objects = isinstance(source, np.ndarray) and source.dtype.kind in "OUS" and source.ndim > 0
    first = source[0] if (holds_objects or isinstance(source, list)) and len(source) else source
    is_path = isinstance(first, str | os.PathLike) and os.fspath(first).lower().endswith(PICTURE_SUFFIXES)
    if is_path or type(first).__module__.startswith("PIL."):
        return "pictures"
    has_text = isinstance(first, str) or (isinstance(first, list | tuple) and any(isinstance(x, str) for x in first))
    return "tables" if holds_objects or has_text or _has_names(first) else "arrays"


def _has_names(source: Any) -> bool:
    if hasattr(source, "tocsr"):
        return False
    is_structured = isinstance(source, np.ndarray) and source.dtype.names is not None
    return is_structured or any(hasattr(source, name) for name in ("keys", "__arrow_c_stream__", "_asdict", "collect"))


def _kind_for(schema: Schema, source: Any) -> str:
    """The reader that brings `source` to the form of `schema`."""
    kind, features = _kind(source), source[0] if isinstance(source, tuple) else source
    if schema.source == "table" and not isinstance(features, Path):
        return "tables"
    if kind == "tables" and not isinstance(features, np.ndarray) and schema.has_pictures:
        return "picture lists"
    if kind == "tables" and hasattr(features, "dtype"):
        return "arrays"
    accepted = {"table": ("tables",), "pictures": ("pictures", "arrays")}.get(schema.source, ("arrays",))
    if kind not in accepted:
        raise UserError(f"This model takes {' or '.join(accepted)}, and the input looks like {kind}.")
    return kind
