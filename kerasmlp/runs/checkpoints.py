"""Atomic checkpoints: everything that resuming needs, in one checksummed file."""

import json
import zipfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from kerasmlp.runs import files
from kerasmlp.console import note

KEPT = 2


@dataclass
class Progress:
    """A run after some epochs. The order of the data and all noise follow from the seed and the step."""

    history: list[dict[str, float]] = field(default_factory=list)
    # The step's variables: weights, their averages, and the optimizer's state with its step count.
    variables: list[np.ndarray] = field(default_factory=list)
    # The epoch whose weights the model will get, and those weights.
    best_epoch: int = 0
    best_weights: list[np.ndarray] = field(default_factory=list)

    @property
    def epochs(self) -> int:
        return len(self.history)

    def summary(self) -> str:
        checksum = zlib.crc32(b"".join(value.tobytes() for value in self.variables))
        return f"epoch {self.epochs} ({checksum:08x})" if self.history else "none"


def save(folder: Path, progress: Progress) -> None:
    folder.mkdir(exist_ok=True)
    record = {"history": progress.history, "best_epoch": progress.best_epoch, "variables": len(progress.variables)}
    path = folder / f"epoch-{progress.epochs:06d}.npz"
    with files.atomic(path) as draft:
        np.savez(
            draft, np.frombuffer(json.dumps(record).encode(), np.uint8), *progress.variables, *progress.best_weights
        )
    # Any later file is a damaged one that `restore` passed over.
    kept = [older for older in _newest_first(folder) if older <= path][:KEPT]
    for stale in set(_newest_first(folder)) - set(kept):
        stale.unlink()


def restore(folder: Path) -> Progress:
    """Read the newest checkpoint that is whole, or start from nothing."""
    for path in _newest_first(folder):
        try:
            with path.open("rb") as file, np.load(file) as archive:
                header, *arrays = archive.values()
            record = json.loads(header.tobytes())
        except (zipfile.BadZipFile, ValueError, EOFError, NotImplementedError):
            note(f"{path} is damaged, so the run goes on from before it.")
            continue
        count = record["variables"]
        return Progress(record["history"], arrays[:count], record["best_epoch"], arrays[count:])
    return Progress()


def _newest_first(folder: Path) -> list[Path]:
    return sorted(folder.glob("epoch-*.npz"), reverse=True)
