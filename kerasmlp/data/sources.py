"""Sending each source to the reader for its format.

A source is a path, a frame, an array, a list of pictures, or a pair (features, labels). A reader is a module with
those of the four `read_*` functions below that its format needs. No reader splits anything.
"""

import dataclasses
import importlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from kerasmlp.data import streams
from kerasmlp.errors import UserError
from kerasmlp.predictor.rows import Rows
from kerasmlp.predictor.schema import Schema
from kerasmlp.settings.config import IN_MEMORY, TABLE_SETTINGS, Config, Reading

# Each format's module is imported on first use, since Arrow and Pillow would slow every other start.
READERS = {
    "tables": "tables",
    "picture lists": "tables.picture_lists",
    "pictures": "pictures.reading",
    "arrays": "arrays",
    "tfds": "pictures.tfds",
}
# By `Schema.source`: the formats that a trained model accepts.
ACCEPTED_FORMATS = {
    "table": ("tables",),
    "pictures": ("pictures", "arrays"),
    "array": ("arrays",),
    "sparse": ("arrays",),
}
PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp")
PATH_SETTINGS = ("train_data", "validation_data", "test_data", "data_dir", "init_from")


def read_training(source: Any, config: Config) -> tuple[Rows, Rows | None]:
    """Read training examples, and infer their schema.

    Args:
        source: Labelled examples, or None for the tfds set that `config` names.
        config: The run's settings.

    Returns:
        The rows, and the test rows if the source brings its own.
    """
    if source is None:
        return reader("tfds").read_training(config)
    source = _checked(source)
    source_format = _detect_format(source)
    unused_settings = ["picture_size"] if source_format == "arrays" else []
    if source_format != "tables":
        unused_settings += TABLE_SETTINGS
    for name in unused_settings:
        if config.differs_from_default(name):
            raise UserError(f"--{name} has no effect on {source_format}.")
    return reader(source_format).read_training(source, config)


def read_stored(source: Any, schema: Schema, config: Config) -> tuple[Rows, Rows | None]:
    """Read again the source from which `read_training` inferred `schema`, and return the same rows."""
    if source is None:
        return reader("tfds").read_stored(schema, config)
    source = _checked(source)
    is_picture_list = schema.source == "pictures" and schema.file_columns
    source_format = "picture lists" if is_picture_list else _format_for(schema, source)
    return reader(source_format).read_stored(source, schema, config)


def read_labelled(source: Any, schema: Schema, reading: Reading) -> Rows:
    """Read new examples with their targets, in the form of `schema`."""
    source = _checked(source)
    return reader(_format_for(schema, source)).read_labelled(source, schema, reading)


def read_inputs(source: Any, schema: Schema, reading: Reading, keep: Sequence[str] = ()) -> Iterator[Rows]:
    """Read what a model is to predict on, a chunk at a time, with the columns named in `keep` as they were typed."""
    is_stream = streams.is_stream(source)
    source = _checked(source)
    if is_stream and isinstance(source, tuple):
        # As in Keras, a dataset's labels are ignored in prediction.
        source = source[0]
    return reader(_format_for(schema, source)).read_inputs(source, schema, reading, keep)


def reader(source_format: str) -> ModuleType:
    """Import and return the module for one of `READERS`."""
    return importlib.import_module(f"kerasmlp.data.{READERS[source_format]}")


def import_reader(config: Config) -> None:
    """Load the likely reader's libraries ahead of use, since none can load while TensorFlow's do."""
    importlib.import_module("numpy.random")
    reader("tables" if config.target else "tfds")


def with_absolute_paths(config: Config) -> Config:
    """Make the data's paths absolute, so that a stored run finds its data from any working folder."""
    absolute: dict[str, Any] = {}
    for name in PATH_SETTINGS:
        path = getattr(config, name)
        if path and path != IN_MEMORY and "://" not in path:
            absolute[name] = str(Path(path).expanduser().absolute())
    if config.has_own_model and config.model != IN_MEMORY:
        absolute["model"] = str(Path(config.model).expanduser().absolute())
    return dataclasses.replace(config, **absolute)


def require_same_order(features: Any, labels: Any) -> None:
    """Refuse pandas labels that are in another order than their frame, since the two are paired by position."""
    if not (hasattr(features, "iloc") and hasattr(labels, "iloc")) or features.index.equals(labels.index):
        return
    if len(features) == len(labels) and set(features.index) == set(labels.index):
        raise UserError(
            "The labels' index is a reordering of the table's, so rows would get the wrong labels. "
            "Pass labels.loc[table.index], or labels.to_numpy() to pair them by position."
        )


def _checked(source: Any) -> Any:
    """Return the source with any path as a `Path` that exists, and any Keras or TensorFlow dataset as arrays."""
    if streams.is_stream(source):
        return streams.read_stream(source)
    if isinstance(source, tuple) and len(source) == 2:
        features, labels = source
        require_same_order(features, labels)
        return (_checked(features), labels) if isinstance(features, str | os.PathLike) else source
    if not isinstance(source, str | os.PathLike):
        return source
    if source == IN_MEMORY:
        raise UserError("This run was trained on data passed from Python, which is not stored. Give the data again.")
    path = Path(source).expanduser()
    if not path.exists():
        raise UserError(f"There is no file or folder {path}.")
    return path


def _format_for(schema: Schema, source: Any) -> str:
    """Return the format whose reader brings `source` to the form of `schema`."""
    detected = _detect_format(source)
    features = source[0] if isinstance(source, tuple) else source
    if schema.source == "table" and not isinstance(features, Path):
        return "tables"
    if detected == "tables" and not isinstance(features, np.ndarray) and schema.has_pictures:
        return "picture lists"
    if detected == "tables" and hasattr(features, "dtype"):
        return "arrays"
    accepted = ACCEPTED_FORMATS[schema.source]
    if detected not in accepted:
        raise UserError(f"This model takes {' or '.join(accepted)}, and the input looks like {detected}.")
    return detected


def _detect_format(source: Any) -> str:
    """Return "tables", "pictures" or "arrays"."""
    features = source[0] if isinstance(source, tuple) and len(source) == 2 else source
    if isinstance(features, Path):
        return _folder_format(features) if features.is_dir() else _file_format(features)
    if _has_column_names(features):
        return "tables"
    holds_objects = isinstance(features, np.ndarray) and features.dtype.kind in "OUS" and features.ndim > 0
    example = features[0] if (holds_objects or isinstance(features, list)) and len(features) else features
    if _is_picture(example):
        return "pictures"
    values = example if isinstance(example, list | tuple) else [example]
    if holds_objects or any(isinstance(value, str) for value in values) or _has_column_names(example):
        return "tables"
    return "arrays"


def _file_format(path: Path) -> str:
    suffix = path.suffix.lower()
    if suffix in PICTURE_SUFFIXES:
        return "pictures"
    return "arrays" if suffix in (".npy", ".npz") else "tables"


def _folder_format(folder: Path) -> str:
    """A folder is a table only if it holds Parquet parts and no picture."""
    has_parquet = False
    for _, _, names in os.walk(folder):
        for name in names:
            suffix = Path(name).suffix.lower()
            if suffix in PICTURE_SUFFIXES:
                return "pictures"
            has_parquet |= suffix == ".parquet"
    return "tables" if has_parquet else "pictures"


def _is_picture(example: Any) -> bool:
    if isinstance(example, str | os.PathLike):
        return os.fspath(example).lower().endswith(PICTURE_SUFFIXES)
    return type(example).__module__.startswith("PIL.")


def _has_column_names(source: Any) -> bool:
    # One of SciPy's sparse matrices is a dict, and so has `keys`.
    if hasattr(source, "tocsr"):
        return False
    is_structured = isinstance(source, np.ndarray) and source.dtype.names is not None
    return is_structured or any(hasattr(source, name) for name in ("keys", "__arrow_c_stream__", "_asdict", "collect"))
