"""Atomic checkpoints: everything that resuming needs, by name, in one checksummed file."""

import json
import zlib
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from kerasmlp.console import note
from kerasmlp.errors import UserError
from kerasmlp.predictor.backend import Arrays
from kerasmlp.predictor.predictor import prefixed, under
from kerasmlp.runs.archives import read_arrays, write_arrays

KEPT = 2
Row = dict[str, float]


@dataclass
class Progress:
    """One network after some steps. The order of the data and all noise follow from the seed and the step."""

    history: list[Row] = field(default_factory=list)
    # The step's state, as `engine/step.py` names it. A network that has finished keeps none.
    state: Arrays = field(default_factory=dict)
    # The epoch whose weights the model will get, and those weights.
    best_epoch: int = 0
    best: Arrays = field(default_factory=dict)


@dataclass
class Checkpoint:
    networks: dict[str, Progress] = field(default_factory=dict)
    # Epochs over all rounds of networks, and those of them that are in the run's history.
    number: int = 0
    epochs: int = 0

    def summary(self) -> str:
        checksum = 0
        for name in sorted(arrays := self.arrays()):
            checksum = zlib.crc32(arrays[name].tobytes(), checksum)
        return f"epoch {self.number} ({checksum:08x})" if self.networks else "none"

    def arrays(self) -> Arrays:
        arrays: Arrays = {}
        for name, progress in self.networks.items():
            arrays |= prefixed(f"{name}/state", progress.state) | prefixed(f"{name}/best", progress.best)
        return arrays


def save(folder: Path, checkpoint: Checkpoint) -> None:
    folder.mkdir(exist_ok=True)
    networks = {name: [progress.history, progress.best_epoch] for name, progress in checkpoint.networks.items()}
    record = np.frombuffer(json.dumps(vars(checkpoint) | {"networks": networks}).encode(), np.uint8)
    path = folder / f"epoch-{checkpoint.number:06d}.npz"
    write_arrays(path, {"record": record} | checkpoint.arrays())
    # Any later file is a damaged one that `restore` passed over.
    kept = [older for older in newest_first(folder) if older <= path][:KEPT]
    for stale in set(newest_first(folder)) - set(kept):
        stale.unlink()


def newest_whole(folder: Path) -> Arrays:
    for path in newest_first(folder):
        try:
            return read_arrays(path)
        except UserError:
            note(f"{path} is damaged, so the run goes on from before it.")
    return {}


def from_arrays(arrays: Arrays) -> Checkpoint:
    if not arrays:
        return Checkpoint()
    record = json.loads(arrays["record"].tobytes())
    networks = {
        name: Progress(history, under(f"{name}/state", arrays), best_epoch, under(f"{name}/best", arrays))
        for name, (history, best_epoch) in record["networks"].items()
    }
    return Checkpoint(**record | {"networks": networks})


def newest_first(folder: Path) -> list[Path]:
    return sorted(folder.glob("epoch-*.npz"), reverse=True)
