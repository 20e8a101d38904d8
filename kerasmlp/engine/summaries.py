"""TensorBoard's event files, with each epoch once however often the run was resumed."""

from collections.abc import Mapping
from pathlib import Path

import tensorflow as tf

from kerasmlp.ground import files


class Summaries:
    """Writers for `train/` and `validation/` that go on from the end of epoch `resumed_at`."""

    def __init__(self, run: Path, resumed_at: int) -> None:
        self.run = run
        self.train, self.validation = (_reopen(run / name, resumed_at) for name in ("train", "validation"))

    def write_epoch(self, row: Mapping[str, float]) -> None:
        """Write a row of the history under the tags that Keras uses."""
        for name, value in row.items():
            if name != "epoch":
                with (self.validation if name.startswith("val_") else self.train).as_default(int(row["epoch"])):
                    tf.summary.scalar(f"epoch_{name.removeprefix('val_')}", value)

    def flush(self) -> None:
        self.train.flush()
        self.validation.flush()

    def close(self) -> None:
        self.train.close()
        self.validation.close()


def _reopen(folder: Path, resumed_at: int) -> tf.summary.SummaryWriter:
    for path in folder.iterdir() if folder.is_dir() else []:
        if "tfevents" in path.name:
            _drop_events_after(path, resumed_at)
    return tf.summary.create_file_writer(str(folder.absolute()), max_queue=1000, flush_millis=2000)


def _drop_events_after(path: Path, epoch: int) -> None:
    # A killed run may leave half a record at the end.
    records = tf.data.TFRecordDataset([str(path)]).ignore_errors().as_numpy_iterator()
    with files.atomic(path) as draft, tf.io.TFRecordWriter(str(draft)) as writer:
        for record in records:
            if tf.compat.v1.Event.FromString(record).step <= epoch:
                writer.write(record)
