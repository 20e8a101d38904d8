"""Picture files: a folder with one subfolder a class, a pair (files, labels), or any files to predict on.

Wherever a list of files is taken, it may hold Pillow images too.
"""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from PIL import Image

from kerasmlp.console import note
from kerasmlp.data.arrays import described, read_labels
from kerasmlp.data.pictures import pixels, strokes
from kerasmlp.data.pictures.pixels import File
from kerasmlp.data.targets import encode_targets, infer_task
from kerasmlp.errors import UserError
from kerasmlp.model.rows import WINDOW_BYTES, Rows, spool
from kerasmlp.model.schema import Schema
from kerasmlp.settings.config import Config, Reading

SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp")
SPLIT_NAMES = {"train", "training", "test", "testing", "val", "valid", "validation"}
MAX_FILES_AT_ONCE = 1024
# Each thread may hold a full-sized photograph.
MAX_THREADS = 4


def read_training(source: Any, config: Config, name: str = "the list") -> tuple[Rows, Rows | None]:
    """Read a folder or a pair. `name` says, for the account, where a pair came from."""
    files, labels = _labelled(source, config.task)
    asked, target = config.task, config.target or "label"
    if isinstance(source, Path):
        name, target = str(source), "subfolder"
        if len(set(labels)) < 2:
            raise UserError(f"{source} has pictures in one subfolder only. Training needs two classes or more.")
        if asked == "auto":  # Subfolders named by numbers are still classes.
            asked = "binary" if len(set(labels)) == 2 else "multiclass"
    task, classes = infer_task(labels, asked, target, config.positive)
    schema = Schema("pictures", pixels.choose_shape(files, config.picture_size), task, classes, target=config.target)
    return described(_rows(files, encode_targets(labels, task, classes, target), schema), None, name)


def read_labelled(source: Any, schema: Schema, reading: Reading) -> Rows:
    files, labels = _labelled(source, schema.task)
    target = "subfolder" if isinstance(source, Path) else schema.target or "label"
    return _rows(files, encode_targets(labels, schema.task, schema.classes, target), schema)


def read_inputs(source: Any, schema: Schema, reading: Reading, keep: Sequence[str] = ()) -> Iterator[Rows]:
    """Yield one picture, a list of them, or all those under a folder in the order of their paths."""
    if keep:
        raise UserError("--keep copies a table's columns, and pictures have none. Their file names are always given.")
    return _for_model(_find(source) if isinstance(source, Path) and source.is_dir() else _listed(source), schema)


def _rows(files: Sequence[File], targets: np.ndarray, schema: Schema) -> Rows:
    pieces = (piece.values for piece in _for_model(files, schema))
    return Rows.whole(schema, spool(pieces, np.uint8, (len(files), *schema.input_shape)), targets)


def _listed(source: Any) -> list[File]:
    items = [source] if isinstance(source, str | os.PathLike | Image.Image) else list(source)
    if not items or not all(isinstance(item, str | os.PathLike | Image.Image) for item in items):
        raise UserError("A list of pictures must hold one or more paths or Pillow images, and nothing else.")
    return [item if isinstance(item, Image.Image) else Path(item).expanduser() for item in items]


def _labelled(source: Any, task: str) -> tuple[Sequence[File], np.ndarray]:
    if isinstance(source, Path) and source.is_dir():
        return _labelled_files(source)
    if not isinstance(source, tuple) or len(source) != 2:
        raise UserError("Labelled pictures come as a folder with one subfolder a class, or a pair: (pictures, labels).")
    files = _listed(source[0])
    return files, read_labels(source[1], len(files), task)


def _for_model(files: Sequence[File], schema: Schema) -> Iterator[Rows]:
    shape, form = schema.input_shape, schema.strokes
    if schema.source != "pictures" or len(shape) < 2 or shape[2:] not in ((), (1,), (3,)):
        raise UserError("This model was not trained on grey or RGB pictures. Give input like its training data.")
    redrawn: list[File] = []
    blank: list[File] = []

    def read(file: File) -> np.ndarray:
        if form is None:
            return pixels.read(file, shape)
        picture = pixels.decode(file, strokes.WORKING_SIDE)
        if strokes.has_form(picture, form, shape):
            return pixels.fit(picture, shape)
        drawing = strokes.normalise(picture, form, shape)
        (blank if drawing is None else redrawn).append(file)
        return np.full(shape, round(form.ground), np.uint8) if drawing is None else drawing

    yield from _decode(files, schema, read)
    if redrawn:
        note(
            f"Brought {len(redrawn):,} of {len(files):,} pictures to the training pictures' form: "
            "strokes on a plain ground, cropped, scaled and centred."
        )
    if blank:
        note(
            f"Found no strokes in {len(blank):,} of {len(files):,} pictures, such as {min(map(str, blank))}; read as blank."
        )


def _decode(files: Sequence[File], schema: Schema, read: Callable[[File], np.ndarray]) -> Iterator[Rows]:
    size = int(np.clip(WINDOW_BYTES // math.prod(schema.input_shape), 1, MAX_FILES_AT_ONCE))
    with ThreadPoolExecutor(min(MAX_THREADS, os.cpu_count() or 1)) as pool:
        for start in range(0, len(files), size):
            piece = files[start : start + size]
            names = np.array([str(getattr(file, "filename", file)) for file in piece], object)
            yield Rows.whole(schema, np.stack(list(pool.map(read, piece))), kept={"file": names})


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
