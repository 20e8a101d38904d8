"""What the peer scripts share. It imports nothing of kerasmlp, so they can run in another environment."""

import gzip
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

ARCHIVES = Path(__file__).parents[3] / "kerasmlp" / "data" / "mnist"


def job() -> dict[str, Any]:
    return json.loads(sys.argv[1])


def mnist(part: str = "train") -> tuple[np.ndarray, np.ndarray]:
    """Flat uint8 pixels and int64 labels of "train" or "t10k"."""
    pixels = gzip.decompress((ARCHIVES / f"{part}-images-idx3-ubyte.gz").read_bytes())
    labels = gzip.decompress((ARCHIVES / f"{part}-labels-idx1-ubyte.gz").read_bytes())
    return np.frombuffer(pixels, np.uint8, offset=16).reshape(-1, 784), np.frombuffer(
        labels, np.uint8, offset=8
    ).astype(int)


def log_epoch(epoch: int, loss: float) -> None:
    print(f"epoch {epoch} loss {loss:.4f}", file=sys.stderr, flush=True)


def run_epochs(count: int, epoch: Callable[[], float]) -> list[float]:
    seconds = []
    for number in range(1, count + 1):
        started = time.perf_counter()
        log_epoch(number, epoch())
        seconds.append(time.perf_counter() - started)
    return seconds


def finish(seconds: list[float], preparing: float = 0.0, **figures: float) -> None:
    """Print the result. What the first epoch took beyond the others counts as compilation."""
    compile_seconds = max(0.0, seconds[0] - float(np.median(seconds[1:])))
    print(json.dumps({"compile": compile_seconds, "training": preparing + sum(seconds) - compile_seconds, **figures}))
