"""NumPy's .npy and .npz files, mapped from disk and never unpickled."""

import importlib
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import IO, Any

import numpy as np

from kerasmlp.errors import UserError
from kerasmlp.predictor.rows import scratch_file

# The names under which an .npz file may hold its arrays, in order of preference.
TRAINING_NAMES = [("x_train", "y_train"), ("train_images", "train_labels"), ("train_x", "train_y")]
TEST_NAMES = [("x_test", "y_test"), ("test_images", "test_labels"), ("test_x", "test_y")]
FEATURE_NAMES = ("x", "images", "features", "data", "inputs")
TARGET_NAMES = ("y", "labels", "targets", "target")

Pair = tuple[np.ndarray, np.ndarray]


def read_pairs(path: Path) -> tuple[Pair, Pair | None]:
    """Return the features and targets, and the test ones too where the file holds both."""
    with _explaining_errors(path), zipfile.ZipFile(path) as archive:
        training = _named_pair(archive, TRAINING_NAMES)
        test = _named_pair(archive, TEST_NAMES)
        if training:
            return training, test
        return test or _only_pair(archive), None


def read_scoring_pair(path: Path) -> Pair:
    """Return the features and targets to score on, which are the test ones where the file has any."""
    with _explaining_errors(path), zipfile.ZipFile(path) as archive:
        return _named_pair(archive, TEST_NAMES) or _only_pair(archive)


def read_features(path: Path) -> Any:
    """Return the features to predict on, from an .npy file, an .npz file or SciPy's `save_npz`."""
    with _explaining_errors(path):
        if path.suffix.lower() != ".npz":
            with path.open("rb") as file:
                return _map_npy(file)
        with zipfile.ZipFile(path) as archive:
            members = _members(archive)
            if {"format", "shape", "data"} <= members.keys():
                return scipy_sparse().load_npz(path)
            names = list(members) if len(members) == 1 else [*(x for x, _ in TEST_NAMES), *FEATURE_NAMES]
            for name in names:
                if name in members:
                    return _extract(archive, members[name])
            features, _ = _only_pair(archive)
            return features


def scipy_sparse() -> ModuleType:
    """Import and return `scipy.sparse`, which is optional."""
    try:
        return importlib.import_module("scipy.sparse")
    except ImportError:
        raise UserError("Sparse features need SciPy, which is not installed. Run: pip install scipy") from None


def _members(archive: zipfile.ZipFile) -> dict[str, str]:
    """Map each array's name, in lower case, to the name of its file in the archive."""
    return {name.removesuffix(".npy").lower(): name for name in archive.namelist() if name.endswith(".npy")}


def _named_pair(archive: zipfile.ZipFile, names: list[tuple[str, str]]) -> Pair | None:
    members = _members(archive)
    for x, y in names:
        if x in members and y in members:
            return _extract(archive, members[x]), _extract(archive, members[y])
    return None


def _only_pair(archive: zipfile.ZipFile) -> Pair:
    """Find the features and targets by their usual names, or else by which of two arrays has more axes."""
    if pair := _named_pair(archive, [(x, y) for x in FEATURE_NAMES for y in TARGET_NAMES] + TRAINING_NAMES):
        return pair
    members = _members(archive)
    if len(members) == 2:
        y, x = sorted((_extract(archive, name) for name in members.values()), key=np.ndim)
        if x.ndim > y.ndim:
            return x, y
    raise UserError(
        f"Cannot tell the features from the targets in {archive.filename}, which holds "
        f"{', '.join(members) or 'no arrays'}. Save both with np.savez(path, x=features, y=targets)."
    )


def _extract(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    """Unpack an array to a temporary file and map it, so that it need not fit in memory."""
    size = archive.getinfo(name).file_size
    if size > shutil.disk_usage(tempfile.gettempdir()).free:
        raise UserError(f"{archive.filename} unpacks to {size / 1e9:,.1f} GB. Set TMPDIR to a folder with that room.")
    with archive.open(name) as member, scratch_file() as file:
        shutil.copyfileobj(member, file)
        file.seek(0)
        return _map_npy(file)


def _map_npy(file: IO[bytes]) -> np.ndarray:
    """Map an open .npy file. `np.load(mmap_mode="r")` would do the same, but needs a file with a name."""
    npy = np.lib.format
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, fortran_order, dtype = read_header(file)
    if dtype.hasobject:
        raise ValueError("it holds Python objects, and unpickling them could run code")
    return np.memmap(file, dtype, "r", file.tell(), shape, "F" if fortran_order else "C")


@contextmanager
def _explaining_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(
            f"Cannot read {path}: {error}. Save arrays of plain numbers or strings: "
            "np.savez(path, x=features, y=targets), or np.save for features alone."
        ) from None
