"""TensorBoard's event files, with each epoch once however often the run was resumed.

Events are built as protos and written as plain records, which takes a fraction of the time of `tf.summary`'s ops.
"""

import dataclasses
import io
import re
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.graph_pb2 import GraphDef
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.util.tensor_util import make_tensor_proto

from kerasmlp.console import note
from kerasmlp.errors import RunError
from kerasmlp.predictor.keras_part import KerasNetwork
from kerasmlp.predictor.member import Member
from kerasmlp.runs import files
from kerasmlp.settings.config import RUNTIME_SETTINGS, Config
from kerasmlp.settings.spec import as_text

BUCKETS = 30
# Starts the tag of every figure that has a value for each epoch.
CURVE = "epoch_"
# Ends the names of files that describe the finished model, not an epoch.
FINAL = "final"


class EventFile:
    """A new event file in `folder`. What is written is in the file at once, so a checkpoint never gets ahead of it."""

    def __init__(self, folder: Path, suffix: str = "epochs") -> None:
        self.folder, self.lock = folder, threading.Lock()
        folder.mkdir(exist_ok=True)
        # TensorBoard reads a folder's files in the order of their names.
        path = folder.absolute() / f"events.out.tfevents.{time.time():.6f}.{suffix}"
        with _explaining_failed_writes(folder):
            self.records = tf.io.TFRecordWriter(str(path))
        self.write_event(file_version="brain.Event:2")

    def write(self, step: int, values: Iterable[Summary.Value]) -> None:
        self.write_event(step=step, summary=Summary(value=values))

    def write_event(self, **fields: Any) -> None:
        with self.lock, _explaining_failed_writes(self.folder):
            self.records.write(Event(wall_time=time.time(), **fields).SerializeToString())
            self.records.flush()

    def close(self) -> None:
        with _explaining_failed_writes(self.folder):
            self.records.close()


@contextmanager
def tracing(folder: Path) -> Iterator[None]:
    """Record the block as one step for the Profile tab."""
    note("Tracing one epoch. To see it in TensorBoard, run in the kerasmlp checkout: pip install '.[profile]'")
    with (
        _explaining_failed_writes(folder),
        tf.profiler.experimental.Profile(str(folder.absolute())),
        tf.profiler.experimental.Trace("epoch", step_num=1, _r=1),
    ):
        yield


@contextmanager
def _explaining_failed_writes(folder: Path) -> Iterator[None]:
    try:
        yield
    except tf.errors.OpError as error:
        raise RunError(f"Could not write TensorBoard's files in {folder}: {error.message}") from error


def reopen(folder: Path, curve_epochs: int, inspected_epochs: int) -> EventFile:
    """Go on after so many epochs of the curves and of the inspections, dropping what a stopped run wrote beyond."""
    for path in list(folder.glob("events.out.tfevents.*")):
        if not inspected_epochs or path.name.endswith(FINAL):
            path.unlink()
            continue
        # A killed run may leave half a record at the end.
        records = tf.data.TFRecordDataset([str(path.absolute())]).ignore_errors().as_numpy_iterator()
        with _explaining_failed_writes(folder), files.atomic(path) as draft, tf.io.TFRecordWriter(str(draft)) as writer:
            for record in records:
                event = Event.FromString(record)
                is_curve = all(value.tag.startswith(CURVE) for value in event.summary.value)
                if event.step <= (curve_epochs if is_curve else inspected_epochs):
                    writer.write(record)
    return EventFile(folder)


def write_final(folder: Path, step: int, values: Iterable[Summary.Value]) -> None:
    """Describe the finished model, in place of any earlier description in `folder`."""
    for path in list(folder.glob(f"events.out.tfevents.*.{FINAL}")):
        path.unlink()
    with closing(EventFile(folder, FINAL)) as events:
        events.write(step, values)


def write_hparams(run: Path, config: Config, metrics: Mapping[str, Any]) -> None:
    """Give the run its row in HParams: the same keys and types in every run, and the scores that it has so far."""
    hparams = {}
    for name, spec in Config.specs().items():
        if name not in RUNTIME_SETTINGS or name == "train_data":
            value = getattr(config, name)
            is_number = spec.kind in (int, float) and not spec.many
            hparams[name] = (value or 0) if is_number else as_text("" if value is None else value)
    scores = [
        scalar(f"{split}_{name}", value)
        for split in ("validation", "test")
        for name, value in (metrics.get(split) or {}).items()
        if name in ("loss", "accuracy", "rmse", "deviance", "average_precision") and value is not None
    ]
    # With an empty id, the row is named after the run's folder, wherever that is moved.
    write_final(run / "hparams", 0, [*hparams_pb(hparams, trial_id="").value, *scores])


def scalar(tag: str, value: float) -> Summary.Value:
    return _value(tag, "scalars", np.float32(min(value, np.finfo(np.float32).max.item())))


def histogram(tag: str, values: np.ndarray) -> Summary.Value:
    edges = np.linspace(float(values.min()), float(values.max()), BUCKETS + 1)
    return _value(tag, "histograms", np.column_stack([edges[:-1], edges[1:], np.histogram(values, edges)[0]]))


def image(tag: str, picture: Image.Image) -> Summary.Value:
    png = io.BytesIO()
    picture.save(png, "png", compress_level=1)
    return _value(tag, "images", [b"%d" % picture.width, b"%d" % picture.height, png.getvalue()])


def table(tag: str, header: Sequence[object], rows: Iterable[Sequence[object]]) -> Summary.Value:
    """A table in the Text tab. Cells show as typed: whatever Markdown or HTML could act on becomes an entity."""

    def line(cells: Sequence[object]) -> str:
        escaped = (re.sub(r"[^\w .,%-]|_", lambda mark: f"&#{ord(mark[0])};", str(cell)) for cell in cells)
        return f"| {' | '.join(escaped)} |"

    return _value(tag, "text", "\n".join(map(line, [header, ["---"] * len(header), *rows])))


def settings_table(config: Config) -> Summary.Value:
    settings = (dataclasses.asdict(config) | {"model_dir": None}).items()
    return table("settings", ["flag", "value"], [(f"--{k}", as_text(v)) for k, v in settings if v not in (None, ())])


def graph(member: Member) -> GraphDef:
    """The member's layers and their shapes. Tracing the real operations would take longer than a short run."""
    steps = [("network/encoder", "Encode", member.widths[0])]
    if isinstance(member.network, KerasNetwork):
        steps += [(f"network/{name}", layer_type, -1) for name, layer_type, *_ in member.network.layer_rows]
    for name, kernel in member.kernels.items():
        operations = (
            ("MatMul", "BiasAdd")
            if name == "output"
            else ("MatMul", "BiasAdd", member.dense_network.activation.title())
        )
        steps += [(f"network/{name}/{operation}", operation, kernel.shape[1]) for operation in operations]
    whole = GraphDef(node=[{"name": "inputs", "op": "Placeholder"}])
    for name, operation, width in steps:
        shapes = {"_output_shapes": {"list": {"shape": [{"dim": [{"size": -1}, {"size": width}]}]}}}
        whole.node.add(name=name, op=operation, input=[whole.node[-1].name], attr=shapes)
    return whole


def _value(tag: str, plugin: str, content: Any) -> Summary.Value:
    return Summary.Value(tag=tag, tensor=make_tensor_proto(content), metadata={"plugin_data": {"plugin_name": plugin}})
