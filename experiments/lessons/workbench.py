"""What the lessons share: runs that leave nothing behind, and the page that takes their tables and pictures."""

import atexit
import shutil
import tempfile
from typing import Any

from matplotlib.figure import Figure
from PIL import Image

import kerasmlp
from experiments import pages

SEEDS = (0, 1, 2)


def train(*data: Any, **settings: Any) -> "kerasmlp.Run":
    """`kerasmlp.train`, quietly, in a folder that is removed when the lesson ends."""
    folder = tempfile.mkdtemp(prefix="kerasmlp-lesson-")
    atexit.register(shutil.rmtree, folder)
    return kerasmlp.train(*data, model_dir=folder, verbose=False, **settings)


def validation_accuracy(runs: "list[kerasmlp.Run]") -> str:
    return pages.spread([100 * run.metrics["validation"]["accuracy"] for run in runs])


def show_table(name: str, rows: list[list[str]]) -> None:
    pages.publish("lessons.md", name, pages.markdown(rows))


def show_figure(name: str, figure: Figure) -> None:
    path = pages.IMAGES / f"lesson_{name}.png"
    figure.savefig(path, dpi=90)
    # A palette makes the file a third of the size.
    Image.open(path).convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE).save(path, optimize=True)
    print(f"Picture: {path}", end="\n\n")
