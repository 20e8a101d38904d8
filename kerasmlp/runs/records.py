"""What the readers and writers of a run's files share.

A file's keys are spelled out in tables that map each to a field. So a field can be renamed in the code, and stored
runs still open.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from kerasmlp.errors import UserError
from kerasmlp.predictor.ops import Arrays
from kerasmlp.runs import files

FORMAT_VERSION = 3
# From a key in a file to the name of the field that it holds.
Keys = Mapping[str, str]


def same_names(*names: str) -> dict[str, str]:
    return {name: name for name in names}


def to_record(value: Any, keys: Keys) -> dict[str, Any]:
    return {key: getattr(value, field) for key, field in keys.items()}


def to_fields(record: Mapping[str, Any], keys: Keys) -> dict[str, Any]:
    """The fields that a record holds, with lists as tuples. One that it lacks is left to its default."""
    fields = {field: record[key] for key, field in keys.items() if key in record}
    return {field: tuple(value) if isinstance(value, list) else value for field, value in fields.items()}


def as_array(record: Mapping[str, Any]) -> np.ndarray:
    """JSON as bytes, which is how an .npz file holds it without a pickle."""
    return np.frombuffer(json.dumps(record).encode(), np.uint8)


def from_array(array: np.ndarray) -> dict[str, Any]:
    return json.loads(array.tobytes())


def prefixed(prefix: str, arrays: Arrays) -> Arrays:
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def under(prefix: str, arrays: Arrays) -> Arrays:
    """The inverse of `prefixed`."""
    return {name.removeprefix(f"{prefix}/"): array for name, array in arrays.items() if name.startswith(f"{prefix}/")}


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    files.write_text(path, json.dumps({"format_version": FORMAT_VERSION, **content}, indent=1) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
        version = content["format_version"]
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is damaged, or was not written by kerasmlp: {error!r}.") from None
    if version > FORMAT_VERSION:
        raise UserError(
            f"{path} has format version {version}, from a newer kerasmlp; this one reads up to version "
            f"{FORMAT_VERSION}. Upgrade kerasmlp to open it."
        )
    return dict(content)
