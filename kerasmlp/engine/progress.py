"""Training's progress: a bar on a terminal, plain lines in a log."""

import math
import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from tqdm import tqdm

from kerasmlp.console import is_terminal, note
from kerasmlp.model.scores import format_score

MOST_LINES = 30
LONGEST_SILENCE_SECONDS = 10


@contextmanager
def epoch_display(done: int, epochs: int) -> Iterator[Callable[[Mapping[str, float]], None]]:
    """Yield a function to call with each new row of the history."""
    last_line = time.monotonic()
    # tqdm draws nothing on a terminal that reports no size, as a container's may.
    columns, lines = shutil.get_terminal_size()
    bar = tqdm(total=epochs, initial=done, unit="epoch", ncols=columns, nrows=lines) if is_terminal() else None

    def show(row: Mapping[str, float]) -> None:
        nonlocal last_line
        names = [name for name in row if name.removeprefix("val_") in ("loss", "accuracy", "rmse")]
        figures = [f"{name} {format_score(name.removeprefix('val_'), row[name])}" for name in names]
        due = row["epoch"] % math.ceil(epochs / MOST_LINES) == 0 or row["epoch"] == epochs
        if bar is not None:
            bar.set_postfix_str(", ".join(figures[-2:]), refresh=False)
            bar.update()
        elif due or time.monotonic() - last_line > LONGEST_SILENCE_SECONDS:
            note(f"epoch {row['epoch']}/{epochs}  {row['seconds']:.2f} s  {'  '.join(figures)}")
            last_line = time.monotonic()

    try:
        yield show
    finally:
        if bar is not None:
            bar.close()
