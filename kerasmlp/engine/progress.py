"""Training's progress: one bar on a terminal or in a notebook, and plain lines in a log."""

import math
import shutil
import sys
import time
from collections.abc import Callable
from typing import Any

from kerasmlp.console import is_quiet, is_terminal, note
from kerasmlp.engine.observers import Observer
from kerasmlp.predictor.predictor import Predictor
from kerasmlp.predictor.summary import format_score
from kerasmlp.runs.checkpoints import Checkpoint, Row
from kerasmlp.runs.results import Results

MAX_LINES = 30
LONGEST_SILENCE_SECONDS = 10


class Display(Observer):
    def __init__(self) -> None:
        self.bar: Any = None
        self.epochs, self.last_line = 0, time.monotonic()

    def on_round(self, title: str, done: int, epochs: int) -> None:
        self.epochs = epochs
        if self.bar is None and (is_terminal() or ("ipykernel" in sys.modules and not is_quiet())):
            from tqdm import tqdm

            # tqdm draws nothing on a terminal that reports no size, as a container's may.
            columns, lines = shutil.get_terminal_size()
            self.bar = tqdm(total=epochs, unit="epoch", ncols=columns, nrows=lines)
        if self.bar is not None:
            self.bar.set_description_str(title, refresh=False)
            self.bar.reset(epochs)
            self.bar.update(done)
        elif title:
            note(f"{title}.")

    def on_epoch(self, row: Row, model: Callable[[], Predictor]) -> None:
        names = [name for name in row if name.removeprefix("val_") in ("loss", "accuracy", "rmse")]
        figures = [f"{name} {format_score(name.removeprefix('val_'), row[name])}" for name in names]
        epochs = max(self.epochs, int(row["epoch"]))
        due = row["epoch"] % math.ceil(epochs / MAX_LINES) == 0 or row["epoch"] == epochs
        if self.bar is not None:
            self.bar.set_postfix_str(", ".join(figures[-2:]), refresh=False)
        elif due or time.monotonic() - self.last_line > LONGEST_SILENCE_SECONDS:
            note(f"epoch {row['epoch']}/{epochs}  {row['seconds']:.2f} s  {'  '.join(figures)}")
            self.last_line = time.monotonic()

    def on_pause(self, checkpoint: Callable[[], Checkpoint], is_last: bool) -> None:
        if self.bar is not None and self.bar.n < self.bar.total:
            self.bar.update()

    def on_end(self, results: Results) -> None:
        self.close()
        members = results.metrics["members"]
        if len(members) > 1:
            shares = {each["kind"]: sum(m["share"] for m in members if m["kind"] == each["kind"]) for each in members}
            note(
                f"Kept {len(members)} members: {', '.join(f'{kind} ({share:.0%})' for kind, share in shares.items())}."
            )
        elif members[0]["best_epoch"] < members[0]["epochs"]:
            note(f"Keeping the weights of epoch {members[0]['best_epoch']}, which did best on the validation rows.")
        if time_column := results.model.schema.time:
            uses = {"held": "is held at its last value", "ignored": "counts only by its cycles", "trend": "has a trend"}
            note(f"On later rows, {time_column} {uses[members[0]['time']]}: that did best at the ends of training.")

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()
