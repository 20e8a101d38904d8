"""A run's .npz files: named arrays with checksums, and never a pickle."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from kerasmlp.errors import UserError
from kerasmlp.predictor.backend import Arrays
from kerasmlp.runs import files

MEND = "Repeat the training command with this --model_dir to write it again."


def write_arrays(path: Path, arrays: Arrays) -> None:
    with files.atomic(path) as draft:
        np.savez(draft, allow_pickle=False, **arrays)


def read_arrays(path: Path) -> Arrays:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            return dict(archive)
    except (FileNotFoundError, zipfile.BadZipFile, zlib.error, ValueError, EOFError, NotImplementedError):
        raise UserError(f"{path} is missing or damaged. {MEND}") from None


def is_whole(path: Path) -> bool:
    """Whether a zip archive, such as an .npz or .keras file, passes its checksums."""
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except (FileNotFoundError, zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError):
        return False
