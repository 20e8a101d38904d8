"""Image classification sets of tensorflow-datasets. Neither it nor TensorFlow is imported in this process."""

import functools
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kerasmlp import console
from kerasmlp.data.description import describe
from kerasmlp.data.pictures.cache import cached
from kerasmlp.data.targets import infer_task
from kerasmlp.errors import RunError, UserError
from kerasmlp.predictor.rows import Rows
from kerasmlp.predictor.schema import Label, Schema, Task
from kerasmlp.settings.config import Config

# name[/config][:version]. Names with a namespace are left out, because tfds looks them up on the network.
NAME = re.compile(r"(?P<folder>[a-z][a-z0-9_]*)(/\w[\w.-]*)?(:\d+\.[\d*]+\.[\d*]+)?")
MAX_LOG_CHARACTERS_IN_MESSAGE = 2000
# The garbage collector is off while TensorFlow is imported, which saves most of a second. `main` turns it on again.
DECODING_PROGRAM = """
import gc, sys
gc.disable()
from kerasmlp.data.pictures import tfds_decoding
tfds_decoding.main(sys.argv[1])
"""


class Decoded(NamedTuple):
    """A set as the cache holds it: the training rows, then any test rows."""

    # uint8, of shape (rows, height, width, channels).
    pixels: np.ndarray
    # For each row, an int32 index into `classes`.
    labels: np.ndarray
    classes: tuple[Label, ...]
    training_rows: int

    def train_and_test(self, schema: Schema) -> tuple[Rows, Rows | None]:
        """Return the training rows and any test rows, with targets that index the schema's classes."""
        # A schema may have two classes in the other order, since its second is the positive one.
        labels = self.labels if schema.classes == self.classes else 1 - self.labels
        rows = Rows.whole(schema, self.pixels, labels)
        test = rows[self.training_rows :]
        return rows[: self.training_rows], test if len(test) else None


def read_training(config: Config) -> tuple[Rows, Rows | None]:
    """Return the training rows of the set that `config` names, and its test rows if they have labels."""
    name = config.dataset or "mnist"
    decoded = _read_cached(config)
    classes = decoded.classes
    task = _task(name, classes, config.task)
    if task == "binary" or config.positive:
        training_labels = np.array(classes)[decoded.labels[: decoded.training_rows]]
        _, classes = infer_task(training_labels, task, "label", config.positive)
    train, test = decoded.train_and_test(Schema("pictures", decoded.pixels.shape[1:], task, classes))
    return describe(train, test, name)


def read_stored(schema: Schema, config: Config) -> tuple[Rows, Rows | None]:
    """Return the rows that `read_training` gave when it made `schema`."""
    decoded = _read_cached(config)
    if decoded.pixels.shape[1:] != schema.input_shape:
        decoded = _read_cached(config, schema.input_shape)
    is_swapped = len(schema.classes) == 2 and decoded.classes == schema.classes[::-1]
    if decoded.classes != schema.classes and not is_swapped:
        raise UserError(f"The run's data has changed since training: {config.dataset or 'mnist'} has other classes.")
    return decoded.train_and_test(schema)


def needs_download(config: Config) -> bool:
    """Whether the set is neither bundled, as MNIST is, nor in the data folder."""
    name = re.split("[/:]", config.dataset or "mnist")[0]
    return name != "mnist" and not (_data_dir(config) / name).is_dir()


def _read_cached(config: Config, shape: tuple[int, ...] | None = None) -> Decoded:
    """Map the set from the cache, decoding it first if need be. With no `shape`, the decoder chooses one."""
    name = config.dataset or "mnist"
    parts = NAME.fullmatch(name)
    if not parts:
        raise UserError(
            f"--dataset takes a lower-case tfds name, such as fashion_mnist or emnist/letters, not {name!r}. "
            "For your own files, use --train_data."
        )
    data_dir = _data_dir(config)
    size = shape or config.picture_size
    build = functools.partial(_decode_apart, name, data_dir, size)
    with cached(data_dir / parts["folder"], f"{name} {size}", build) as folder:
        about = json.loads((folder / "about.json").read_text(encoding="utf-8"))
        labels = np.load(folder / "labels.npy")
        pixels = np.memmap(folder / "pixels", np.uint8, "r", shape=(len(labels), *about["shape"]))
    return Decoded(pixels, labels, _classes(about["classes"]), about["training_rows"])


def _decode_apart(name: str, data_dir: Path, size: int | tuple[int, ...] | None, folder: Path) -> None:
    """Run tfds in its own process: it starts TensorFlow, which fixes the devices before a strategy has chosen them."""
    arguments = json.dumps([name, str(data_dir), size, str(folder)])
    command = [sys.executable, "-P", "-c", DECODING_PROGRAM, arguments]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "CUDA_VISIBLE_DEVICES": "-1"}
    # On a terminal the child draws its own progress bars. Otherwise its lines are passed on as notes.
    notes = sys.stderr if console.is_terminal() else subprocess.PIPE
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        with subprocess.Popen(command, env=environment, stdout=notes, stderr=log, text=True) as child:
            for line in child.stdout or ():
                console.note(line.rstrip())
        refusal = folder / "refusal"
        if refusal.exists():
            raise UserError(refusal.read_text(encoding="utf-8"))
        if child.returncode:
            log.seek(0)
            log_end = log.read()[-MAX_LOG_CHARACTERS_IN_MESSAGE:]
            raise RunError(f"Decoding {name} failed with status {child.returncode}:\n{log_end}")


def _data_dir(config: Config) -> Path:
    given = config.data_dir or os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets"
    if "://" in given:
        raise UserError(f"--data_dir must be a local folder, not {given}. Copy the prepared set to this machine.")
    return Path(given).expanduser().resolve()


def _classes(names: list[str]) -> tuple[Label, ...]:
    """Turn "0", "1" and so on, which is how tfds spells unnamed classes, into numbers."""
    numbers = range(len(names))
    return tuple(numbers) if names == list(map(str, numbers)) else tuple(names)


def _task(name: str, classes: tuple[Label, ...], asked: str) -> Task:
    if asked == "regression" or (asked == "binary" and len(classes) != 2):
        raise UserError(f"--task={asked} does not suit {name}, which has {len(classes)} classes. Leave --task out.")
    return "binary" if len(classes) == 2 and asked != "multiclass" else "multiclass"
