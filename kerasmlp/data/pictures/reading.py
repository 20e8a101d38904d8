"""Picture files: a folder with one subfolder a class, a pair (files, labels), or any files to predict on.

Wherever a list of files is taken, it may hold Pillow images too.
"""

import itertools
import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from PIL import Image

from kerasmlp.console import note
from kerasmlp.data.arrays import described, read_labels
from kerasmlp.data.pictures import pixels, strokes
from kerasmlp.data.pictures.pixels import File
from kerasmlp.data.sources import PICTURE_SUFFIXES
from kerasmlp.data.targets import encode_targets, infer_task
from kerasmlp.errors import UserError, listing
from kerasmlp.predictor.rows import WINDOW_BYTES, Rows, spool
from kerasmlp.predictor.schema import Label, Schema
from kerasmlp.settings.config import Config, Reading

SPLIT_NAMES = {"train", "training", "test", "testing", "val", "valid", "validation"}
MAX_FILES_AT_ONCE = 1024
# Each thread may hold a full-sized photograph.
MAX_THREADS = 4
REDRAWN = "Brought {count} to the training pictures' form: strokes on a plain ground, cropped, scaled and centred."
BLANK = "Found no strokes in {count}, such as {example}; read as blank."
CROWDED = "Found many marks, not one character, in {count}, such as {example}; read as blank. Crop each to one."
ILL_SCALED = "The levels of {count}, such as {example}, do not suit the model's range, and came out flat or clipped."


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
    levels = pixels.measure_range(files)
    shape = pixels.choose_shape(files, config.picture_size, levels)
    account = (
        (f"Scaled 16-bit and float levels from {levels[0]:.7g} to {levels[1]:.7g} as 0 to 255.",) if levels else ()
    )
    schema = Schema("pictures", shape, task, classes, target=config.target, pixel_range=levels, account=account)
    return described(_rows(files, encode_targets(labels, task, classes, target), schema), None, name)


def read_stored(source: Any, schema: Schema, reading: Reading) -> tuple[Rows, None]:
    """Return the rows that `read_training` gave when it inferred `schema` from this source."""
    files, labels = _labelled(source, "auto", schema.classes)
    targets = encode_targets(labels, schema.task, schema.classes, _target_name(source, schema.target))
    # The training pictures define the form of the strokes, so they are never redrawn.
    return Rows.whole(schema, read_pixels(files, replace(schema, strokes=None)), targets), None


def _target_name(source: Any, column: str | None) -> str:
    return "subfolder" if isinstance(source, Path) else column or "label"


def read_labelled(source: Any, schema: Schema, reading: Reading) -> Rows:
    files, labels = _labelled(source, schema.task, schema.classes)
    target = "subfolder" if isinstance(source, Path) else schema.target or "label"
    return _rows(files, encode_targets(labels, schema.task, schema.classes, target), schema)


def read_inputs(source: Any, schema: Schema, reading: Reading, keep: Sequence[str] = ()) -> Iterator[Rows]:
    """Yield one picture, a list of them, or all those under a folder in the order of their paths."""
    if keep:
        raise UserError("--keep copies a table's columns, and pictures have none. Their file names are always given.")
    return _for_model(_find(source) if isinstance(source, Path) and source.is_dir() else _listed(source), schema)


def _rows(files: Sequence[File], targets: np.ndarray, schema: Schema) -> Rows:
    return Rows.whole(schema, read_pixels(files, schema), targets)


def read_pixels(files: Sequence[File], schema: Schema) -> np.ndarray:
    """Return uint8 pixels of shape (len(files), *schema.input_shape), mapped from a temporary file."""
    chunks = (chunk.values for chunk in _for_model(files, schema))
    return spool(chunks, np.uint8, (len(files), *schema.input_shape))


def _listed(source: Any) -> list[File]:
    items = [source] if isinstance(source, str | os.PathLike | Image.Image) else list(source)
    if not items or not all(isinstance(item, str | os.PathLike | Image.Image) for item in items):
        raise UserError("A list of pictures must hold one or more paths or Pillow images, and nothing else.")
    return [item if isinstance(item, Image.Image) else Path(item).expanduser() for item in items]


def _labelled(source: Any, task: str, classes: Sequence[Label] = ()) -> tuple[Sequence[File], np.ndarray]:
    if isinstance(source, Path) and source.is_dir():
        return _labelled_files(source, classes)
    if not isinstance(source, tuple) or len(source) != 2:
        raise UserError("Labelled pictures come as a folder with one subfolder a class, or a pair: (pictures, labels).")
    files = _listed(source[0])
    return files, read_labels(source[1], len(files), task)


def _for_model(files: Sequence[File], schema: Schema) -> Iterator[Rows]:
    shape, form, levels = schema.input_shape, schema.strokes, schema.pixel_range
    if schema.source != "pictures" or len(shape) < 2 or shape[2:] not in ((), (1,), (3,)):
        raise UserError("This model was not trained on grey or RGB pictures. Give input like its training data.")
    remarked: dict[str, list[File]] = {REDRAWN: [], BLANK: [], CROWDED: [], ILL_SCALED: []}

    def read(file: File) -> np.ndarray:
        picture = pixels.decode(file, strokes.WORKING_SIDE if form else 4 * max(shape[:2]), levels)
        if picture.info.get("ill scaled"):
            remarked[ILL_SCALED].append(file)
        if form is None or strokes.has_form(picture, form, shape):
            return pixels.fit(picture, shape)
        mask = strokes.find(picture)
        if mask is not None and (form.many_marks or not strokes.is_crowded(mask)):
            remarked[REDRAWN].append(file)
            return strokes.redraw(mask, form, shape)
        if mask is not None and len(files) == 1:
            raise UserError(f"{pixels.name(file) or 'The picture'} holds many marks. Crop it to one character.")
        remarked[BLANK if mask is None else CROWDED].append(file)
        return np.full(shape, round(form.ground), np.uint8)

    yield from _decode(files, schema, read)
    for remark, some in remarked.items():
        if some:
            example = min(map(pixels.name, some)) or "a Pillow image"
            note(remark.format(count=f"{len(some):,} of {len(files):,} pictures", example=example))


def _decode(files: Sequence[File], schema: Schema, read: Callable[[File], np.ndarray]) -> Iterator[Rows]:
    size = int(np.clip(WINDOW_BYTES // math.prod(schema.input_shape), 1, MAX_FILES_AT_ONCE))
    with ThreadPoolExecutor(min(MAX_THREADS, os.cpu_count() or 1)) as pool:
        for start in range(0, len(files), size):
            chunk = files[start : start + size]
            names = np.array([pixels.name(file) for file in chunk], object)
            yield Rows.whole(schema, np.stack(list(pool.map(read, chunk))), kept={"file": names})


def _labelled_files(folder: Path, classes: Sequence[Label]) -> tuple[list[Path], np.ndarray]:
    found = _find(folder)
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
    inner: dict[str, set[str]] = defaultdict(set)
    for file, label in zip(files, labels, strict=True):
        inner[label] |= {file.parent.name} - {label}
    for label in inner:
        if label != label.encode(errors="replace").decode():
            raise UserError(f"The name of the subfolder {os.fsencode(label)!r} is not UTF-8. Rename it to be a class.")
    nested = sorted((label for label in inner if len(inner[label]) > 1), key=lambda label: len(inner[label]))
    alike = next(([a, b] for a, b in itertools.combinations(nested, 2) if inner[a] <= inner[b]), [])
    if alike or {label.lower() for label in inner} <= SPLIT_NAMES:
        raise UserError(
            f"The subfolders {listing(sorted(alike or inner))} of {folder} are splits, not classes. "
            "Give one as --train_data and another as --test_data, or else list the files and their labels in a CSV."
        )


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
                (files if name.lower().endswith(PICTURE_SUFFIXES) else strays).append(here / name)
    if not files:
        raise UserError(f"{folder} holds no PNG or JPEG pictures.")
    if strays:
        note(f"Passed over {len(strays):,} files that are not PNG or JPEG pictures, such as {min(strays)}.")
    return sorted(files)


def _refuse_folder(error: OSError) -> NoReturn:
    raise UserError(f"Cannot list the pictures in {error.filename}: {error.strerror}.")
