"""A run's .npz files: named arrays with checksums, and never a pickle."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from kerasmlp.errors import UserError
from kerasmlp.predictor.ops import Arrays
from kerasmlp.runs import files

# This advice ends the message about a run's missing or damaged file.
MEND = "Repeat the training command with this --model_dir to write it again."
# `zipfile` raises NotImplementedError when a damaged header names an unknown version or compression method.
UNREADABLE_ZIP_ERRORS = (FileNotFoundError, zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError)


def write_arrays(path: Path, arrays: Arrays) -> None:
    """Write named arrays to an .npz file atomically."""
    with files.atomic(path) as draft:
        np.savez(draft, allow_pickle=False, **arrays)


def read_arrays(path: Path) -> Arrays:
    """Read all the arrays of an .npz file, or raise a `UserError` if it is missing or damaged."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            return dict(archive)
    except (*UNREADABLE_ZIP_ERRORS, ValueError):
        raise UserError(f"{path} is missing or damaged. {MEND}") from None


def is_whole(path: Path) -> bool:
    """Return whether a zip archive, such as an .npz or .keras file, passes its checksums."""
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except UNREADABLE_ZIP_ERRORS:
        return False
