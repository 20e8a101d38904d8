"""Picture files: a folder with one subfolder a class, a pair (files, labels), or any files to predict on.

Wherever a list of files is taken, it may hold Pillow images too.
"""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from kerasmlp.console import note
from kerasmlp.data.arrays import read_labels
from kerasmlp.data.description import describe
from kerasmlp.data.pictures import folders, pixels, strokes
from kerasmlp.data.pictures.pixels import File
from kerasmlp.data.targets import encode_targets, infer_task
from kerasmlp.errors import UserError
from kerasmlp.hardware import available_cores
from kerasmlp.predictor.rows import WINDOW_BYTES, Rows, spool
from kerasmlp.predictor.schema import Label, Schema
from kerasmlp.settings.config import Config, Reading
from kerasmlp.settings.defaults import backbone_picture_size

MAX_FILES_AT_ONCE = 1024
# Each thread may hold a full-sized photograph.
MAX_THREADS = 4
# Notes on what became of some of the pictures.
REDRAWN = "Brought {count} to the training pictures' form: strokes on a plain ground, cropped, scaled and centred."
BLANK = "Found no strokes in {count}, such as {example}; read as blank."
CROWDED = "Found many marks, not one character, in {count}, such as {example}; read as blank. Crop each to one."
ILL_SCALED = "The levels of {count}, such as {example}, do not suit the model's range, and came out flat or clipped."
SHRUNK = (
    "The pictures were shrunk to {width}x{height} pixels. On photographs a pretrained model does far better: try "
    "--backbone=hf://facebook/dinov2-small."
)


def read_training(source: Any, config: Config, origin: str = "the list") -> tuple[Rows, Rows | None]:
    """Read a folder or a pair, and infer its schema. `origin` is what the data summary calls a pair."""
    files, labels = _files_and_labels(source, config.task)
    asked_task = config.task
    if isinstance(source, Path):
        origin = str(source)
        subfolders = len(set(labels))
        if subfolders < 2:
            raise UserError(f"{source} has pictures in one subfolder only. Training needs two classes or more.")
        if asked_task == "auto":  # Subfolders named by numbers are still classes.
            asked_task = "binary" if subfolders == 2 else "multiclass"
    target_name = _target_name(source, config.target)
    task, classes = infer_task(labels, asked_task, target_name, config.positive)

    level_range = pixels.measure_range(files)
    shape = pixels.choose_shape(files, config.picture_size or backbone_picture_size(config), level_range)
    schema = Schema("pictures", shape, task, classes, target=config.target, pixel_range=level_range)
    if level_range:
        low, high = level_range
        schema = replace(
            schema, data_summary=(f"Scaled 16-bit and float levels from {low:.7g} to {high:.7g} as 0 to 255.",)
        )
    targets = encode_targets(labels, task, classes, target_name)
    rows, _ = describe(Rows.whole(schema, read_pixels(files, schema), targets), None, origin)
    if not config.backbone and not rows.schema.strokes and _are_shrunk(files, shape):
        rows = replace(rows, schema=replace(rows.schema, caveats=(SHRUNK.format(height=shape[0], width=shape[1]),)))
    return rows, None


def read_stored(source: Any, schema: Schema, reading: Reading) -> tuple[Rows, None]:
    """Return the rows that `read_training` gave when it inferred `schema` from this source."""
    files, labels = _files_and_labels(source, "auto", schema.classes)
    targets = encode_targets(labels, schema.task, schema.classes, _target_name(source, schema.target))
    # The training pictures define the form of the strokes, so they are never redrawn.
    return Rows.whole(schema, read_pixels(files, replace(schema, strokes=None)), targets, kept=_names(files)), None


def read_labelled(source: Any, schema: Schema, reading: Reading) -> Rows:
    """Read a folder or a pair in the form of `schema`."""
    files, labels = _files_and_labels(source, schema.task, schema.classes)
    targets = encode_targets(labels, schema.task, schema.classes, _target_name(source, schema.target))
    return Rows.whole(schema, read_pixels(files, schema), targets, kept=_names(files))


def read_inputs(source: Any, schema: Schema, reading: Reading, keep: Sequence[str] = ()) -> Iterator[Rows]:
    """Yield one picture, a list of them, or all those under a folder in the order of their paths."""
    if keep:
        raise UserError("--keep copies a table's columns, and pictures have none. Their file names are always given.")
    files = folders.find_pictures(source) if isinstance(source, Path) and source.is_dir() else _listed(source)
    return _read_chunks(files, schema)


def read_pixels(files: Sequence[File], schema: Schema) -> np.ndarray:
    """Return uint8 pixels of shape (len(files), *schema.input_shape), mapped from a temporary file."""
    chunks = (chunk.values for chunk in _read_chunks(files, schema))
    return spool(chunks, np.uint8, (len(files), *schema.input_shape))


def _names(files: Sequence[File]) -> dict[str, np.ndarray]:
    return {"file": np.array([pixels.name(file) for file in files], object)}


def _are_shrunk(files: Sequence[File], shape: tuple[int, ...]) -> bool:
    """Whether most of a sample of the pictures lose over half of their pixels."""
    areas = []
    for file in files[:: max(1, len(files) // 16)]:
        with pixels.opened(file) as picture:
            areas.append(math.prod(picture.size))
    return bool(np.median(areas) > 2 * shape[0] * shape[1])


def _target_name(source: Any, column: str | None) -> str:
    return "subfolder" if isinstance(source, Path) else column or "label"


def _listed(source: Any) -> list[File]:
    items = [source] if isinstance(source, str | os.PathLike | Image.Image) else list(source)
    if not items or not all(isinstance(item, str | os.PathLike | Image.Image) for item in items):
        raise UserError("A list of pictures must hold one or more paths or Pillow images, and nothing else.")
    return [item if isinstance(item, Image.Image) else Path(item).expanduser() for item in items]


def _files_and_labels(source: Any, task: str, classes: Sequence[Label] = ()) -> tuple[Sequence[File], np.ndarray]:
    if isinstance(source, Path) and source.is_dir():
        return folders.find_labelled(source, classes)
    if not isinstance(source, tuple) or len(source) != 2:
        raise UserError("Labelled pictures come as a folder with one subfolder a class, or a pair: (pictures, labels).")
    files = _listed(source[0])
    return files, read_labels(source[1], len(files), task)


def _read_chunks(files: Sequence[File], schema: Schema) -> Iterator[Rows]:
    """Yield the pictures in the model's shape, redrawing any that are unlike its strokes, and note what was done."""
    shape = schema.input_shape
    form = schema.strokes
    if schema.source != "pictures" or len(shape) < 2 or shape[2:] not in ((), (1,), (3,)):
        raise UserError("This model was not trained on grey or RGB pictures. Give input like its training data.")
    min_side = strokes.MAX_WORKING_SIDE if form else pixels.DECODING_MARGIN * max(shape[:2])
    files_by_note: dict[str, list[File]] = {REDRAWN: [], BLANK: [], CROWDED: [], ILL_SCALED: []}

    def read(file: File) -> np.ndarray:
        picture = pixels.decode(file, min_side, schema.pixel_range)
        if picture.info.get(pixels.ILL_SCALED):
            files_by_note[ILL_SCALED].append(file)
        if form is None or strokes.has_form(picture, form, shape):
            return pixels.fit(picture, shape)
        mask = strokes.find(picture)
        if mask is not None and (form.many_marks or not strokes.is_crowded(mask)):
            files_by_note[REDRAWN].append(file)
            return strokes.redraw(mask, form, shape)
        if mask is not None and len(files) == 1:
            raise UserError(f"{pixels.name(file) or 'The picture'} holds many marks. Crop it to one character.")
        files_by_note[BLANK if mask is None else CROWDED].append(file)
        return np.full(shape, round(form.ground), np.uint8)

    yield from _read_in_threads(files, schema, read)
    for template, noted in files_by_note.items():
        if noted:
            example = min(map(pixels.name, noted)) or "a Pillow image"
            note(template.format(count=f"{len(noted):,} of {len(files):,} pictures", example=example))


def _read_in_threads(files: Sequence[File], schema: Schema, read: Callable[[File], np.ndarray]) -> Iterator[Rows]:
    size = int(np.clip(WINDOW_BYTES // math.prod(schema.input_shape), 1, MAX_FILES_AT_ONCE))
    with ThreadPoolExecutor(min(MAX_THREADS, available_cores())) as pool:
        for start in range(0, len(files), size):
            chunk = files[start : start + size]
            yield Rows.whole(schema, np.stack(list(pool.map(read, chunk))), kept=_names(chunk))
