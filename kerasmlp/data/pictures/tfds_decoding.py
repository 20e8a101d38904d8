"""A program that has tensorflow-datasets prepare a set, and decodes its records into the files of the cache.

`tfds.py` starts it, shows the user its standard output, and keeps its standard error in case it crashes.
"""

import functools
import gc
import inspect
import io
import itertools
import json
import os
import struct
import sys
import zlib
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds
from absl import logging
from filelock import FileLock
from tqdm import tqdm

from kerasmlp import console
from kerasmlp.data.pictures import download_watchdog, pixels
from kerasmlp.errors import UserError, suggest

MNIST_ARCHIVES = Path(__file__).parents[1] / "mnist"
MNIST_SHAPE = (28, 28, 1)
SHAPE_SAMPLE_PICTURES = 1000
# Bars are shown on a terminal only. Without a size, tqdm draws nothing on a terminal that reports none.
progress = functools.partial(tqdm, leave=False, disable=None, ncols=72, nrows=24)


class FeatureKeys(NamedTuple):
    """The names under which a set's records hold the picture and the label."""

    picture: str
    label: str


def main(arguments: str) -> None:
    """Run `decode` on its arguments, given as a JSON list. A `UserError` is written to the file `refusal`."""
    name, data_dir, size, folder = json.loads(arguments)
    # The collector would otherwise keep walking through the objects that importing TensorFlow made.
    gc.freeze()
    gc.enable()
    logging.set_verbosity(logging.ERROR)
    # tfds's own bars would not know MNIST's size.
    tfds.display_progress_bar(sys.stdout.isatty() and name != "mnist")
    try:
        with redirect_stderr(sys.stdout):
            decode(name, Path(data_dir), size, Path(folder))
    except UserError as error:
        Path(folder, "refusal").write_text(str(error), encoding="utf-8")
        os._exit(2)  # A normal exit would wait for the downloads that are still queued.
    os._exit(0)  # A normal exit would keep the run waiting while TensorFlow shuts down.


def decode(name: str, data_dir: Path, size: int | Sequence[int] | None, folder: Path) -> None:
    """Write `pixels`, `labels.npy` and `about.json`: the training rows, then any labelled test rows.

    Args:
        name: The set, as name[/config][:version].
        data_dir: Where tfds keeps its sets.
        size: The side of a square to scale to, a whole shape (height, width, channels), or None to choose one.
        folder: Where to write the files.
    """
    builder = _find_builder(name, data_dir)
    keys = _feature_keys(name, builder.info)
    pixels_by_png: dict[bytes, bytes] = {}
    if not builder.is_prepared():
        builder = _prepare(name, data_dir, pixels_by_png)
    if "train" not in builder.info.splits:
        raise UserError(f"{name} has no split named train, only {', '.join(builder.info.splits)}. Choose another set.")
    console.note(f"Decoding {name}; later runs reuse the result.")
    shape = _choose_shape(builder, keys, size)
    if shape != MNIST_SHAPE:
        pixels_by_png.clear()

    with (folder / "pixels").open("wb") as file:

        def write_split(split: str) -> list[int]:
            if split not in builder.info.splits:
                return []
            labels = []
            total = builder.info.splits[split].num_examples
            for picture, label in progress(_labelled_pictures(builder, split, keys), split, total):
                file.write(pixels_by_png.get(picture) or pixels.read(io.BytesIO(picture), shape).tobytes())
                labels.append(label)
            return labels

        training_labels = write_split("train")
        test_labels = write_split("test") or write_split("validation")
    if not training_labels:
        raise UserError(f"{name} has no labelled training pictures. Choose another set.")
    np.save(folder / "labels.npy", np.array(training_labels + test_labels, np.int32))
    about = {"shape": shape, "classes": builder.info.features[keys.label].names, "training_rows": len(training_labels)}
    (folder / "about.json").write_text(json.dumps(about), encoding="utf-8")


def _find_builder(name: str, data_dir: Path) -> Any:
    try:
        return tfds.builder(name, data_dir=data_dir)
    except tfds.core.registered.DatasetNotFoundError:
        nearest = suggest(name, tfds.list_builders(with_community_datasets=False))
        raise UserError(f"tensorflow-datasets has no set named {name!r}, and {data_dir} holds none.{nearest}") from None
    except Exception as error:  # A wrong config or version, or damaged metadata: tfds has no one type for these.
        raise UserError(f"Cannot open {name} in {data_dir}: {_first_line(error)}") from error


def _feature_keys(name: str, info: Any) -> FeatureKeys:
    features = dict(info.features.items()) if isinstance(info.features, tfds.features.FeaturesDict) else {}
    pictures = [key for key, feature in features.items() if type(feature) is tfds.features.Image]
    labels = [key for key, feature in features.items() if isinstance(feature, tfds.features.ClassLabel)]
    pairs = list(itertools.product(pictures, labels))
    for preferred in (info.supervised_keys, ("image", "label")):
        if preferred in pairs:
            return FeatureKeys(*preferred)
    if len(pairs) == 1:
        return FeatureKeys(*pairs[0])
    raise UserError(f"{name} is not an image classification set. Choose one such as fashion_mnist.")


def _choose_shape(builder: Any, keys: FeatureKeys, size: int | Sequence[int] | None) -> tuple[int, ...]:
    if isinstance(size, Sequence):
        return tuple(size)
    declared = tuple(builder.info.features[keys.picture].shape)
    if not size and None not in declared and declared[2:] in ((1,), (3,)):
        return declared
    sample = itertools.islice(_labelled_pictures(builder, "train", keys), SHAPE_SAMPLE_PICTURES)
    return pixels.choose_shape([io.BytesIO(picture) for picture, _ in sample], size)


def _prepare(name: str, data_dir: Path, pixels_by_png: dict[bytes, bytes]) -> Any:
    """Have tfds download the set and write its records, and return its builder."""
    try:
        data_dir.mkdir(parents=True, exist_ok=True)
        with FileLock(data_dir / ".kerasmlp.lock"):
            # Another run may have prepared the set while this one waited for the lock.
            builder = _find_builder(name, data_dir)
            if not builder.is_prepared():
                builder = _with_quick_encoding(builder, data_dir, pixels_by_png)
                _download_and_prepare(builder, data_dir)
    except UserError:
        raise
    except OSError as error:
        raise UserError(f"Cannot prepare {name} in {data_dir}: {error}. Give a writable --data_dir.") from error
    return builder


def _download_and_prepare(builder: Any, data_dir: Path) -> None:
    # Other sets have archives of the same names, so only MNIST may see the bundled ones.
    archives = MNIST_ARCHIVES if builder.name == "mnist" else None
    origin = "the bundled archives" if archives else f"a download ({builder.info.download_size})"
    console.note(f"Preparing {builder.name} in {builder.data_dir}, once, from {origin}.")
    with suppress(FileNotFoundError):
        Path(builder.data_dir).rmdir()  # tfds would take an empty folder for a prepared set.
    download_dir = data_dir / "downloads"
    config = tfds.download.DownloadConfig(manual_dir=archives, try_download_gcs=False)
    try:
        with redirect_stdout(io.StringIO()), nullcontext() if archives else download_watchdog.watching(download_dir):
            builder.download_and_prepare(download_dir=download_dir, download_config=config)
    except Exception as error:  # Each set runs its own code, which may raise anything.
        raise UserError(
            f"Could not download and prepare {builder.name}: {_first_line(error)}. Check the network and HTTPS_PROXY, "
            f"or run `tfds build {builder.name}` on another machine and give a copy of its folder as --data_dir."
        ) from error


def _with_quick_encoding(builder: Any, data_dir: Path, pixels_by_png: dict[bytes, bytes]) -> Any:
    """For a set like MNIST, return a builder that hands tfds its pictures as PNG files. Others are returned as is.

    tfds would run a TensorFlow op for each picture, which takes far longer than writing one so small. Each
    picture's pixels are also kept in `pixels_by_png`, which saves decoding them again.
    """
    features = builder.info.features
    is_like_mnist = set(features.keys()) == {"image", "label"} and tuple(features["image"].shape) == MNIST_SHAPE
    if not is_like_mnist or not inspect.isgeneratorfunction(getattr(builder, "_generate_examples", None)):
        return builder

    class QuickBuilder(type(builder), skip_registration=True):  # type: ignore[misc,call-arg]
        # tfds finds a set's folder and the checksums of its archives by these three.
        __module__ = type(builder).__module__
        name = builder.name
        pkg_dir_path = builder.pkg_dir_path

        def _generate_examples(self, *args: Any, **kwargs: Any) -> Iterator[tuple[Any, dict[str, Any]]]:
            examples = super()._generate_examples(*args, **kwargs)
            if self.name == "mnist":
                examples = progress(examples, "Preparing", kwargs.get("num_examples"))
            for key, example in examples:
                picture = example["image"]
                if isinstance(picture, np.ndarray) and picture.shape == MNIST_SHAPE and picture.dtype == np.uint8:
                    png = _grey_png(picture[..., 0])
                    pixels_by_png[png] = picture.tobytes()
                    example = {**example, "image": png}
                yield key, example

    return QuickBuilder(data_dir=data_dir, config=builder.builder_config, version=builder.version)


def _grey_png(levels: np.ndarray) -> bytes:
    """Encode uint8 levels of shape (height, width) as a PNG file."""
    height, width = levels.shape
    # Each line starts with the number of its filter, where 0 is none.
    lines = np.zeros((height, 1 + width), np.uint8)
    lines[:, 1:] = levels
    # Level 0 stores the lines as they are. Compressing MNIST would save 40 MB, and add over a second to the first run.
    # The small window and memory level only make the compressor quick to set up.
    compressor = zlib.compressobj(0, wbits=10, memLevel=4)
    stream = compressor.compress(lines.data) + compressor.flush()
    start, end = _png_frame(width, height)
    return start + _png_chunk(b"IDAT", stream) + end


@functools.cache
def _png_frame(width: int, height: int) -> tuple[bytes, bytes]:
    """Return what comes before and after the pixels in an 8-bit grey PNG file of this size."""
    header = struct.pack(">IIB4x", width, height, 8)
    return b"\x89PNG\r\n\x1a\n" + _png_chunk(b"IHDR", header), _png_chunk(b"IEND", b"")


def _png_chunk(tag: bytes, content: bytes) -> bytes:
    return struct.pack(">I", len(content)) + tag + content + struct.pack(">I", zlib.crc32(tag + content))


def _labelled_pictures(builder: Any, split: str, keys: FeatureKeys) -> Iterator[tuple[bytes, int]]:
    """Yield each encoded picture and its label, passing over those whose label is withheld as -1."""
    try:
        for record in _records(builder, split):
            fields = tf.train.Example.FromString(record).features.feature
            label = fields[keys.label].int64_list.value[0]
            if label >= 0:
                yield fields[keys.picture].bytes_list.value[0], label
    except tf.errors.OpError as error:
        raise UserError(
            f"{builder.data_dir} is damaged: {error.message}. Delete it to have it prepared again."
        ) from None


def _records(builder: Any, split: str) -> Iterator[bytes]:
    if builder.info.file_format not in (None, tfds.core.FileFormat.TFRECORD):
        yield from builder.as_data_source(split, deserialize_method=tfds.decode.DeserializeMethod.RAW_BYTES)
        return
    # Unwrapped, this plain reader does not warn that tf.data is newer.
    read = inspect.unwrap(tf.compat.v1.io.tf_record_iterator)
    for path in builder.info.splits[split].filepaths:
        yield from read(str(path))


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".")
