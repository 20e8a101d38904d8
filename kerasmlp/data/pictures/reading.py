"""Picture files: a folder with one subfolder a class, or any files to predict on."""

import math
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NoReturn

import numpy as np

from kerasmlp.data import pixels, strokes
from kerasmlp.data.array_cache import spool
from kerasmlp.data.assembly import assemble, duplicate_groups
from kerasmlp.data.dataset import WINDOW_BYTES, Dataset, Examples, Inputs
from kerasmlp.data.targets import encode_targets, infer_task
from kerasmlp.settings.config import Config
from kerasmlp.console import note
from kerasmlp.errors import UserError
from kerasmlp.model.schema import Schema

SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp")
SPLIT_NAMES = {"train", "training", "test", "testing", "val", "valid", "validation"}
MAX_FILES_AT_ONCE = 1024
# Each thread may hold a full-sized photograph.
MAX_THREADS = 4
TARGET = "subfolder"


def load(train: Path, test: Path | None, config: Config) -> Dataset:
    files, labels = _labelled_files(train)
    if len(set(labels)) < 2:
        raise UserError(f"{train} has pictures in one subfolder only. Training needs two classes or more, one in each.")
    # Subfolders named by numbers are still classes.
    by_count = "binary" if len(set(labels)) == 2 else "multiclass"
    task, classes = infer_task(labels, by_count if config.task == "auto" else config.task, TARGET)
    test_files, test_labels = _labelled_files(test) if test else ([], labels[:0])
    targets = encode_targets(np.concatenate([labels, test_labels]), task, classes, TARGET)
    shape = pixels.choose_shape(files, config.picture_size)
    pieces = _decode(files + test_files, shape, lambda file: pixels.read(file, shape))
    examples = Examples.whole(spool((piece.features for piece in pieces), np.uint8, (len(targets), *shape)), targets)
    given, schema = examples[: len(files)], Schema("pictures", shape, task, classes)
    return assemble(str(train), schema, given, examples[len(files) :] or None, config, duplicate_groups(given))


def read_inputs(path: Path, schema: Schema) -> Iterator[Inputs]:
    """Yield one picture, or all those under a folder in the order of their paths."""
    return _for_model(_find(path) if path.is_dir() else [path], schema)


def read_examples(path: Path, schema: Schema) -> Examples:
    files, labels = _labelled_files(path)
    targets = encode_targets(labels, schema.task, schema.classes, TARGET)
    pieces = (piece.features for piece in _for_model(files, schema))
    return Examples.whole(spool(pieces, np.uint8, (len(files), *schema.input_shape)), targets)


def _for_model(files: list[Path], schema: Schema) -> Iterator[Inputs]:
    shape, form = schema.input_shape, schema.strokes
    if schema.source != "pictures" or len(shape) < 2 or shape[2:] not in ((), (1,), (3,)):
        raise UserError("This model was not trained on grey or RGB pictures. Give input like its training data.")
    redrawn: list[Path] = []
    blank: list[Path] = []

    def read(file: Path) -> np.ndarray:
        if form is None:
            return pixels.read(file, shape)
        picture = pixels.decode(file, strokes.WORKING_SIDE)
        if strokes.has_form(picture, form, shape):
            return pixels.fit(picture, shape)
        drawing = strokes.normalise(picture, form, shape)
        (blank if drawing is None else redrawn).append(file)
        return np.full(shape, round(form.ground), np.uint8) if drawing is None else drawing

    yield from _decode(files, shape, read)
    if redrawn:
        note(
            f"Brought {len(redrawn):,} of {len(files):,} pictures to the training pictures' form: "
            "strokes on a plain ground, cropped, scaled and centred."
        )
    if blank:
        note(f"Found no strokes in {len(blank):,} of {len(files):,} pictures, such as {min(blank)}; read as blank.")


def _decode(files: list[Path], shape: tuple[int, ...], read: Callable[[Path], np.ndarray]) -> Iterator[Inputs]:
    size = int(np.clip(WINDOW_BYTES // math.prod(shape), 1, MAX_FILES_AT_ONCE))
    with ThreadPoolExecutor(min(MAX_THREADS, os.cpu_count() or 1)) as pool:
        for start in range(0, len(files), size):
            piece = files[start : start + size]
            yield Inputs(np.stack(list(pool.map(read, piece))), tuple(map(str, piece)))


def _labelled_files(folder: Path) -> tuple[list[Path], np.ndarray]:
    found = _find(folder)
    files = [file for file in found if file.parent != folder]
    labels = [file.relative_to(folder).parts[0] for file in files]
    if not files:
        raise UserError(f"The pictures in {folder} have no labels. Put them in one subfolder a class.")
    if {label.lower() for label in labels} <= SPLIT_NAMES:
        raise UserError(
            f"The subfolders of {folder} are splits, not classes. "
            "Give the training one as --train_data and the test one as --test_data."
        )
    if len(found) > len(files):
        note(f"Left out {len(found) - len(files):,} pictures of {folder} that are in no class's subfolder.")
    return files, np.array(labels)


def _find(folder: Path) -> list[Path]:
    """List the pictures under a folder. Links to folders are followed, except those that lead back up."""
    files: list[Path] = []
    strays: list[Path] = []
    walked = {}
    for parent, folders, names in os.walk(folder, onerror=_refuse_folder, followlinks=True):
        here = Path(parent)
        walked[here] = here.resolve()
        if any(walked.get(ancestor) == walked[here] for ancestor in here.parents):
            folders.clear()
            continue
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        for name in names:
            if not name.startswith("."):
                (files if name.lower().endswith(SUFFIXES) else strays).append(here / name)
    if not files:
        raise UserError(f"{folder} holds no PNG or JPEG pictures.")
    if strays:
        note(f"Passed over {len(strays):,} files that are not PNG or JPEG pictures, such as {min(strays)}.")
    return sorted(files)


def _refuse_folder(error: OSError) -> NoReturn:
    raise UserError(f"Cannot list the pictures in {error.filename}: {error.strerror}.")
