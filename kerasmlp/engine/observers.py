"""What may watch a fit. None of them changes it, and a fit needs none."""

import time
from collections.abc import Callable
from pathlib import Path

from kerasmlp.predictor.predictor import Predictor
from kerasmlp.runs import checkpoints
from kerasmlp.runs.checkpoints import Checkpoint, Row
from kerasmlp.runs.results import Results


class Observer:
    def on_round(self, title: str, done: int, epochs: int) -> None:
        """Some networks are about to train side by side. The run's history comes from the round with no title."""

    def on_epoch(self, row: Row, model: Callable[[], Predictor]) -> None:
        """The run's history has a new row. `model` gives the leading network as it is now."""

    def on_pause(self, checkpoint: Callable[[], Checkpoint], is_last: bool) -> None:
        """The networks are between epochs, or have stopped."""

    def on_end(self, results: Results) -> None:
        """The model is fitted and calibrated."""


class Keeper(Observer):
    results: Results

    def on_end(self, results: Results) -> None:
        self.results = results


class Checkpointer(Observer):
    def __init__(self, folder: Path, seconds: float) -> None:
        self.folder, self.seconds, self.last = folder, seconds, time.monotonic()

    def on_pause(self, checkpoint: Callable[[], Checkpoint], is_last: bool) -> None:
        if is_last or time.monotonic() - self.last >= self.seconds:
            checkpoints.save(self.folder, checkpoint())
            self.last = time.monotonic()
