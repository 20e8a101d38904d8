"""Has tensorflow-datasets prepare a set, and decodes its records into the files of the cache.

This is a program, which `tfds.py` starts. It shows what is on standard output, and keeps standard error for a crash.
"""

import functools
import inspect
import io
import itertools
import json
import os
import struct
import sys
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds
from absl import logging
from filelock import FileLock
from tensorflow_datasets.core.download import downloader
from tqdm import tqdm

from kerasmlp import console
from kerasmlp.data.pictures import pixels
from kerasmlp.errors import UserError, suggest

MNIST_ARCHIVES = Path(__file__).parents[1] / "mnist"
TIMEOUT_SECONDS = 10.0
SHAPE_SAMPLE = 1000
MNIST_SHAPE = (28, 28, 1)
MNIST_PICTURES = 70_000
# Shown on a terminal only. Without a size, tqdm draws nothing on one that reports none.
progress = functools.partial(tqdm, leave=False, disable=None, ncols=72, nrows=24)


def main(arguments: str) -> None:
    name, data_dir, picture_size, folder = json.loads(arguments)
    # tfds has no settings for these: it would try ten times, and wait for ever on a silent server.
    downloader.MAX_RETRIES = 1
    downloader._open_with_requests = functools.partial(downloader._open_with_requests, timeout=TIMEOUT_SECONDS)
    logging.set_verbosity(logging.ERROR)
    tfds.display_progress_bar(sys.stdout.isatty() and name != "mnist")  # Its bars would not know MNIST's size.
    try:
        with redirect_stderr(sys.stdout):
            decode(name, Path(data_dir), picture_size, Path(folder))
    except UserError as error:
        Path(folder, "refusal").write_text(str(error), encoding="utf-8")
        os._exit(2)  # A normal exit would wait for the downloads that are still queued.
    os._exit(0)  # Taking TensorFlow down in good order would only keep the run waiting.


def decode(name: str, data_dir: Path, picture_size: int | Sequence[int] | None, folder: Path) -> None:
    """Write `pixels`, `labels.npy` and `about.json` to `folder`: the training rows, then any labelled test rows."""
    builder = _find(name, data_dir)
    keys = _picture_and_label_keys(name, builder.info)
    known: dict[bytes, bytes] = {}
    if not builder.is_prepared():
        builder = _prepare(name, data_dir, known)
    if "train" not in builder.info.splits:
        raise UserError(f"{name} has no split named train, only {', '.join(builder.info.splits)}. Choose another set.")
    console.note(f"Decoding {name}; later runs reuse the result.")
    shape = tuple(builder.info.features[keys[0]].shape)
    if isinstance(picture_size, Sequence):
        shape = tuple(picture_size)
        known.clear()
    elif picture_size or None in shape or shape[2:] not in ((1,), (3,)):
        sample = itertools.islice(_labelled(builder, "train", keys), SHAPE_SAMPLE)
        shape = pixels.choose_shape([io.BytesIO(picture) for picture, _ in sample], picture_size)
        known.clear()
    labels: list[int] = []
    with (folder / "pixels").open("wb") as file:
        for split in ("train", "test", "validation"):
            total = builder.info.splits[split].num_examples if split in builder.info.splits else 0
            for picture, label in progress(_labelled(builder, split, keys), split, total):
                file.write(known.get(picture) or pixels.read(io.BytesIO(picture), shape).tobytes())
                labels.append(label)
            if split == "train":
                training_rows = len(labels)
            elif len(labels) > training_rows:
                break
    if not training_rows:
        raise UserError(f"{name} has no labelled training pictures. Choose another set.")
    np.save(folder / "labels.npy", np.array(labels, np.int32))
    about = {"shape": shape, "classes": builder.info.features[keys[1]].names, "training_rows": training_rows}
    (folder / "about.json").write_text(json.dumps(about), encoding="utf-8")


def _find(name: str, data_dir: Path) -> Any:
    try:
        return tfds.builder(name, data_dir=data_dir)
    except tfds.core.registered.DatasetNotFoundError:
        nearest = suggest(name, tfds.list_builders(with_community_datasets=False))
        raise UserError(f"tensorflow-datasets has no set named {name!r}, and {data_dir} holds none.{nearest}") from None
    except Exception as error:  # A wrong config or version, or damaged metadata: tfds has no one type for these.
        raise UserError(f"Cannot open {name} in {data_dir}: {_first_line(error)}") from error


def _picture_and_label_keys(name: str, info: Any) -> tuple[str, str]:
    features = dict(info.features.items()) if isinstance(info.features, tfds.features.FeaturesDict) else {}
    pictures = [key for key, feature in features.items() if type(feature) is tfds.features.Image]
    labels = [key for key, feature in features.items() if isinstance(feature, tfds.features.ClassLabel)]
    pairs = list(itertools.product(pictures, labels))
    for pair in (info.supervised_keys, ("image", "label"), pairs[0] if len(pairs) == 1 else None):
        if pair in pairs:
            return pair
    raise UserError(f"{name} is not an image classification set. Choose one such as fashion_mnist.")


def _prepare(name: str, data_dir: Path, known: dict[bytes, bytes]) -> Any:
    try:
        data_dir.mkdir(parents=True, exist_ok=True)
        with FileLock(data_dir / ".kerasmlp.lock"):
            builder = _find(name, data_dir)  # Again, since another run may have prepared it meanwhile.
            if not builder.is_prepared():
                _download_and_prepare(builder, known)
    except UserError:
        raise
    except OSError as error:
        raise UserError(f"Cannot prepare {name} in {data_dir}: {error}. Give a writable --data_dir.") from error
    return builder


def _download_and_prepare(builder: Any, known: dict[bytes, bytes]) -> None:
    # Other sets have archives of the same names, so only MNIST may see the bundled ones.
    archives = MNIST_ARCHIVES if builder.name == "mnist" else None
    origin = "the bundled archives" if archives else f"a download ({builder.info.download_size})"
    console.note(f"Preparing {builder.name} in {builder.data_dir}, once, from {origin}.")
    with suppress(FileNotFoundError):
        Path(builder.data_dir).rmdir()  # tfds would take an empty folder for a prepared set.
    try:
        with redirect_stdout(io.StringIO()), _encoding_quickly(builder, known):
            config = tfds.download.DownloadConfig(manual_dir=archives, try_download_gcs=False)
            builder.download_and_prepare(download_config=config)
    except Exception as error:  # Each set runs its own code, which may raise anything.
        raise UserError(
            f"Could not download and prepare {builder.name}: {_first_line(error)}. Check the network and HTTPS_PROXY, "
            f"or run `tfds build {builder.name}` on another machine and give a copy of its folder as --data_dir."
        ) from error


@contextmanager
def _encoding_quickly(builder: Any, known: dict[bytes, bytes]) -> Iterator[None]:
    """Encode the records of a set like MNIST directly, and keep each PNG's pixels in `known` to save decoding it.

    tfds's general encoders spend most of their time on checks and dispatch when pictures are so small.
    """
    features = builder.info.features
    if set(features.keys()) != {"image", "label"} or tuple(features["image"].shape) != MNIST_SHAPE:
        yield
        return
    general = features["image"].encode_example

    def encode(picture: Any) -> bytes:
        if not (isinstance(picture, np.ndarray) and (picture.shape, picture.dtype) == (MNIST_SHAPE, np.uint8)):
            return general(picture)
        png = _grey_png(picture[..., 0])
        known[png] = picture.tobytes()
        return png

    def serialize(_: Any, example: dict[str, Any]) -> bytes:
        bar.update()
        record = tf.train.Example()
        record.features.feature["image"].bytes_list.value.append(example["image"])
        record.features.feature["label"].int64_list.value.append(int(example["label"]))
        return record.SerializeToString()

    with (
        progress(desc="Preparing", total=MNIST_PICTURES, disable=builder.name != "mnist" or None) as bar,
        mock.patch.object(features["image"], "encode_example", encode),
        mock.patch.object(tfds.core.example_serializer.ExampleSerializer, "serialize_example", serialize),
    ):
        yield


def _grey_png(levels: np.ndarray) -> bytes:
    height, width = levels.shape
    lines = np.zeros((height, 1 + width), np.uint8)  # Each starts with its filter: none.
    lines[:, 1:] = levels
    packer = zlib.compressobj(1, wbits=10, memLevel=4, strategy=zlib.Z_RLE)
    header = struct.pack(">IIB4x", width, height, 8)
    chunks = (b"IHDR" + header, b"IDAT" + packer.compress(lines.data) + packer.flush(), b"IEND")
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def _labelled(builder: Any, split: str, keys: tuple[str, str]) -> Iterator[tuple[bytes, int]]:
    """Yield each encoded picture and its label. tfds marks a withheld label as -1."""
    if split not in builder.info.splits:
        return
    try:
        for record in _records(builder, split):
            fields = tf.train.Example.FromString(record).features.feature
            if (label := fields[keys[1]].int64_list.value[0]) >= 0:
                yield fields[keys[0]].bytes_list.value[0], label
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


if __name__ == "__main__":
    main(sys.argv[1])
