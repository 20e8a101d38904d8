"""Training's progress: one bar on a terminal or in a notebook, and plain lines in a log."""

import math
import shutil
import sys
import threading
import time
from collections import Counter
from typing import Any

import keras

from kerasmlp.console import is_quiet, is_terminal, note
from kerasmlp.network.context import NetworkInTraining
from kerasmlp.predictor.summary import format_score
from kerasmlp.runs.checkpoints import States
from kerasmlp.runs.results import Results
from kerasmlp.settings.hyperparameters import Recipe

MAX_LINES = 30
LONGEST_SILENCE_SECONDS = 10
TIME_MODES = {
    "held": "is held at its last value",
    "ignored": "counts only by its cycles",
    "trend": "has a trend",
    "growth": "has a trend on a log scale",
}


class Progress:
    """Shows the epochs of all the recipe's presets, which may train in threads side by side."""

    def __init__(self, recipe: Recipe, states: States) -> None:
        self.planned = {preset.preset: preset.epochs for preset in recipe.presets}
        self.done = dict.fromkeys(self.planned, 0)
        for preset in self.planned.keys() & states.keys():
            self.done[preset] = self.planned[preset] if states[preset].is_finished else len(states[preset].history)
        self.lock = threading.Lock()
        self.last_line = time.monotonic()
        self.bar: Any = None
        if is_terminal() or ("ipykernel" in sys.modules and not is_quiet()):
            from tqdm import tqdm

            # tqdm draws nothing on a terminal that reports no size, as a container's may.
            columns, lines = shutil.get_terminal_size()
            total, done = sum(self.planned.values()), sum(self.done.values())
            self.bar = tqdm(total=total, initial=done, unit="epoch", ncols=columns, nrows=lines)

    def callback(self, network: NetworkInTraining) -> keras.callbacks.Callback:
        return keras.callbacks.LambdaCallback(
            on_epoch_end=lambda epoch, logs: self._show(network.name, epoch + 1, logs),
            on_train_end=lambda logs: self._advance(network.name, self.planned[network.name]),
        )

    def finish(self, results: Results) -> None:
        """Say what was kept."""
        self.close()
        members = results.metrics["members"]
        if len(members) > 1:
            shares: Counter[str] = Counter()
            for member in members:
                shares[member["kind"]] += member["share"]
            presets = ", ".join(f"{preset} ({share:.0%})" for preset, share in shares.items())
            note(f"Kept {len(members)} members: {presets}.")
        elif members[0]["best_epoch"] < members[0]["epochs"]:
            loss = format_score("loss", results.metrics["validation"]["loss"])
            note(f"Keeping the weights of epoch {members[0]['best_epoch']}, which did best, with a val_loss of {loss}.")
        if time_column := results.predictor.schema.time:
            note(f"On later rows, {time_column} {TIME_MODES[members[0]['time']]}: that did best in trial forecasts.")

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()

    def _advance(self, preset: str, epochs: int) -> None:
        with self.lock:
            if self.bar is not None:
                self.bar.update(epochs - self.done[preset])
            self.done[preset] = epochs

    def _show(self, preset: str, epoch: int, logs: dict[str, float]) -> None:
        names = [name for name in ("loss", "accuracy", "rmse", "val_loss", "val_accuracy", "val_rmse") if name in logs]
        figures = [f"{name} {format_score(name.removeprefix('val_'), logs[name])}" for name in names]
        epochs, is_alone = self.planned[preset], len(self.planned) == 1
        # An ensemble's lines would be too many to read, so it speaks only to show that it is alive.
        is_due = is_alone and (epoch % math.ceil(epochs / MAX_LINES) == 0 or epoch == epochs)
        if self.bar is not None:
            self.bar.set_postfix_str(", ".join(figures[-2:]), refresh=False)
        elif is_due or time.monotonic() - self.last_line > LONGEST_SILENCE_SECONDS:
            name = "" if is_alone else f"{preset}: "
            note(f"{name}epoch {epoch}/{epochs}  {logs['seconds']:.2f} s  {'  '.join(figures)}")
            self.last_line = time.monotonic()
        self._advance(preset, epoch)
