"""Finding the picture files under a folder, and the class that each one's subfolder gives it."""

import itertools
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import numpy as np

from kerasmlp.console import note
from kerasmlp.data.sources import PICTURE_SUFFIXES
from kerasmlp.errors import UserError, listing
from kerasmlp.predictor.schema import Label

SPLIT_NAMES = {"train", "training", "test", "testing", "val", "valid", "validation"}


def find_pictures(folder: Path) -> list[Path]:
    """List the pictures under a folder, sorted. Links to folders are followed, except those that lead back up."""
    files = []
    other_files = []
    real_paths = {}
    for parent, subfolders, names in os.walk(folder, onerror=_refuse_folder, followlinks=True):
        here = Path(parent)
        real_paths[here] = here.resolve()
        if any(real_paths.get(ancestor) == real_paths[here] for ancestor in here.parents):
            subfolders.clear()
            continue
        subfolders[:] = [name for name in subfolders if not name.startswith((".", "__MACOSX"))]
        for name in names:
            if name.startswith("."):
                continue
            if name.lower().endswith(PICTURE_SUFFIXES):
                files.append(here / name)
            else:
                other_files.append(here / name)
    if not files:
        raise UserError(f"{folder} holds no PNG or JPEG pictures.")
    if other_files:
        note(f"Passed over {len(other_files):,} files that are not PNG or JPEG pictures, such as {min(other_files)}.")
    return sorted(files)


def find_labelled(folder: Path, classes: Sequence[Label]) -> tuple[list[Path], np.ndarray]:
    """Return the pictures in a folder's subfolders, and the name of the subfolder that each is under.

    Args:
        folder: A folder with one subfolder a class.
        classes: The classes of a trained model, if there is one. Subfolders with these names need no check.
    """
    found = find_pictures(folder)
    files = [file for file in found if file.parent != folder]
    labels = [file.relative_to(folder).parts[0] for file in files]
    if not files:
        raise UserError(f"The pictures in {folder} have no labels. Put them in one subfolder a class.")
    if not set(labels) <= set(classes):
        _require_classes(folder, files, labels)
    if len(found) > len(files):
        note(f"Left out {len(found) - len(files):,} pictures of {folder} that are in no class's subfolder.")
    return files, np.array(labels)


def _require_classes(folder: Path, files: list[Path], labels: list[str]) -> None:
    """Refuse subfolders that are splits: named so, or holding the same folders as each other."""
    inner_folders: dict[str, set[str]] = defaultdict(set)
    for file, label in zip(files, labels, strict=True):
        inner_folders[label] |= {file.parent.name} - {label}
    for label in inner_folders:
        if label != label.encode(errors="replace").decode():
            raise UserError(f"The name of the subfolder {os.fsencode(label)!r} is not UTF-8. Rename it to be a class.")

    nested = [label for label, inner in inner_folders.items() if len(inner) > 1]
    nested.sort(key=lambda label: len(inner_folders[label]))
    for smaller, larger in itertools.combinations(nested, 2):
        if inner_folders[smaller] <= inner_folders[larger]:
            _refuse_splits(folder, [smaller, larger])
    if {label.lower() for label in inner_folders} <= SPLIT_NAMES:
        _refuse_splits(folder, list(inner_folders))


def _refuse_splits(folder: Path, subfolders: list[str]) -> NoReturn:
    raise UserError(
        f"The subfolders {listing(sorted(subfolders))} of {folder} are splits, not classes. "
        "Give one as --train_data and another as --test_data, or else list the files and their labels in a CSV."
    )


def _refuse_folder(error: OSError) -> NoReturn:
    raise UserError(f"Cannot list the pictures in {error.filename}: {error.strerror}.")
