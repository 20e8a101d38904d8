"""Image classification sets of tensorflow-datasets. Neither it nor TensorFlow is imported in this process."""

import functools
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from kerasmlp import console
from kerasmlp.data.arrays import described
from kerasmlp.data.pictures.cache import cached
from kerasmlp.data.targets import infer_task
from kerasmlp.errors import RunError, UserError
from kerasmlp.predictor.rows import Rows
from kerasmlp.predictor.schema import Label, Schema, Task
from kerasmlp.settings.config import Config

# name[/config][:version]. Names with a namespace are left out, because tfds looks them up on the network.
NAME = re.compile(r"(?P<folder>[a-z][a-z0-9_]*)(/\w[\w.-]*)?(:\d+\.[\d*]+\.[\d*]+)?")


def read_training(config: Config) -> tuple[Rows, Rows | None]:
    name = config.dataset or "mnist"
    if not (parts := NAME.fullmatch(name)):
        raise UserError(
            f"--dataset takes a lower-case tfds name, such as fashion_mnist or emnist/letters, not {name!r}. "
            "For your own files, use --train_data."
        )
    data_dir = _data_dir(config)
    build = functools.partial(_decode_apart, name, data_dir, config.picture_size)
    with cached(data_dir / parts["folder"], f"{name} {config.picture_size}", build) as folder:
        about = json.loads((folder / "about.json").read_text(encoding="utf-8"))
        labels = np.load(folder / "labels.npy")
        features = np.memmap(folder / "pixels", np.uint8, "r", shape=(len(labels), *about["shape"]))
    classes, boundary = _classes(about["classes"]), about["training_rows"]
    task = _task(name, classes, config.task)
    if task == "binary" or config.positive:
        _, ordered = infer_task(np.array(classes)[labels[:boundary]], task, "label", config.positive)
        labels, classes = labels if ordered == classes else 1 - labels, ordered
    rows = Rows.whole(Schema("pictures", features.shape[1:], task, classes), features, labels)
    return described(rows[:boundary], rows[boundary:], name)


def needs_download(config: Config) -> bool:
    name = re.split("[/:]", config.dataset or "mnist")[0]
    return name != "mnist" and not (_data_dir(config) / name).is_dir()


def _decode_apart(name: str, data_dir: Path, picture_size: int | None, folder: Path) -> None:
    """Run tfds in its own process: it starts TensorFlow, which fixes the devices before a strategy has chosen them."""
    arguments = json.dumps([name, str(data_dir), picture_size, str(folder)])
    command = [sys.executable, "-P", "-m", "kerasmlp.data.pictures.tfds_decoding", arguments]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "CUDA_VISIBLE_DEVICES": "-1"}
    notes = sys.stderr if console.is_terminal() else subprocess.PIPE
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        with subprocess.Popen(command, env=environment, stdout=notes, stderr=log, text=True) as child:
            for line in child.stdout or ():
                console.note(line.rstrip())
        if (refusal := folder / "refusal").exists():
            raise UserError(refusal.read_text(encoding="utf-8"))
        if child.returncode:
            log.seek(0)
            raise RunError(f"Decoding {name} failed with status {child.returncode}:\n{log.read()[-2000:]}")


def _data_dir(config: Config) -> Path:
    given = config.data_dir or os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets"
    if "://" in given:
        raise UserError(f"--data_dir must be a local folder, not {given}. Copy the prepared set to this machine.")
    return Path(given).expanduser().resolve()


def _classes(names: list[str]) -> tuple[Label, ...]:
    """tfds spells unnamed classes "0", "1" and so on; they are numbers to a user."""
    numbers = range(len(names))
    return tuple(numbers) if names == list(map(str, numbers)) else tuple(names)


def _task(name: str, classes: tuple[Label, ...], asked: str) -> Task:
    if asked == "regression" or (asked == "binary" and len(classes) != 2):
        raise UserError(f"--task={asked} does not suit {name}, which has {len(classes)} classes. Leave --task out.")
    return "binary" if len(classes) == 2 and asked != "multiclass" else "multiclass"
