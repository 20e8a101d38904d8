"""Charts and small pictures, as data URLs. Users' text stays out of them: the browser has the fonts for it."""

import base64
import io
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from PIL import Image

from kerasmlp.commands.report.measures import Reliability
from kerasmlp.predictor.scores import Curve, Outcomes

BLUE, ORANGE, GREY, PALE = "#2563c9", "#d9730d", "#667085", "#e6e9ee"
SIZE = (4.8, 3.1)
SHARE_LIMITS = (-0.02, 1.02)
MAX_POINTS = 3000
MAX_CELLS = 200
THUMBNAIL_SIZE = (96, 96)


def learning_curve(history: Sequence[Mapping[str, float]], name: str, label: str, kept: Sequence[int]) -> str:
    # RMSE has the row to itself.
    axes = _axes("epoch", label, (9.9, 3.1) if name == "rmse" else SIZE)
    epochs = [row["epoch"] for row in history]
    for key, split, colour in ((name, "training", ORANGE), (f"val_{name}", "validation", BLUE)):
        if key in history[0]:
            marker = "o" if len(epochs) <= 20 else ""
            axes.plot(epochs, [row[key] for row in history], color=colour, marker=marker, markersize=4, label=split)
    if min(kept) < max(kept):
        axes.axvspan(min(kept), max(kept), color=GREY, alpha=0.12, linewidth=0, label="kept epochs")
    elif kept[0] < len(epochs):
        axes.axvline(kept[0], color=GREY, linestyle=":", label="kept epoch")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    if name == "accuracy":
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    return _svg(axes)


def reliability_diagram(before: Reliability | None, after: Reliability) -> str:
    axes = _share_axes("probability given", "share that came true")
    if before:
        axes.plot(before.given, before.observed, "o-", color=ORANGE, markersize=3, lw=1, label="before scaling")
    axes.vlines(after.given, after.low, after.high, color=BLUE, alpha=0.25, linewidth=4)
    axes.plot(after.given, after.observed, "o-", color=BLUE, markersize=4, label="as saved")
    return _svg(axes)


def roc(curve: Curve) -> str:
    axes = _share_axes("false positive rate", "true positive rate (recall)")
    axes.plot(np.append(0, curve.false / curve.false[-1]), np.append(0, curve.recall), color=BLUE)
    return _svg(axes)


def by_threshold(curve: Curve, suggested: float | None) -> str:
    axes = _axes("threshold", "precision and recall")
    axes.plot(np.exp(curve.thresholds), curve.precision, color=BLUE, label="precision")
    axes.plot(np.exp(curve.thresholds), curve.recall, color=ORANGE, label="recall")
    if suggested:
        axes.axvline(suggested, color=GREY, linestyle=":", label="suggested")
    axes.set(xlim=SHARE_LIMITS, ylim=SHARE_LIMITS)
    return _svg(axes)


def scatter(x: np.ndarray, y: np.ndarray, labels: tuple[str, str], slope: float) -> str:
    """At most MAX_POINTS of the points, around the line on which they would ideally lie."""
    axes = _axes(*labels)
    some = np.random.default_rng(0).permutation(len(x))[:MAX_POINTS]
    axes.scatter(x[some], y[some], s=12, color=BLUE, alpha=0.7 if len(x) < 300 else 0.25, lw=0, rasterized=True)
    middle = float(np.median(x))
    axes.axline((middle, slope * middle), slope=slope, color=GREY, linestyle="--", linewidth=1)
    return _svg(axes)


def confusion_overview(outcomes: Outcomes, classes: int) -> str:
    axes = _axes("predicted class, by position", "actual class, by position", (4.8, 4.0))
    cells, limits = min(classes, MAX_CELLS), [(0, classes)] * 2
    counts = np.histogram2d(outcomes.targets, outcomes.predicted, cells, limits, weights=outcomes.weights)[0]
    shares = counts / np.maximum(1e-300, counts.sum(axis=1, keepdims=True))
    extent = (0.5, classes + 0.5, classes + 0.5, 0.5)
    image = axes.imshow(shares, cmap="Blues", norm=PowerNorm(0.5, 0, 1), extent=extent, interpolation="nearest")
    axes.figure.colorbar(image, shrink=0.75, format=PercentFormatter(1), label="share of the actual class")
    axes.grid(False)
    return _svg(axes)


def picture(pixels: np.ndarray) -> str:
    image, content = Image.fromarray(pixels), io.BytesIO()
    image.thumbnail(THUMBNAIL_SIZE)
    image.save(content, "png")
    return _data_url("image/png", content)


def _axes(x_label: str, y_label: str, size: tuple[float, float] = SIZE) -> Axes:
    axes = Figure(size, layout="constrained").subplots()
    axes.set(xlabel=x_label, ylabel=y_label, axisbelow=True)
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0, labelcolor=GREY, labelsize=9)
    axes.grid(color=PALE)
    return axes


def _share_axes(x_label: str, y_label: str) -> Axes:
    axes = _axes(x_label, y_label)
    axes.plot([0, 1], [0, 1], color=GREY, linestyle="--", linewidth=1)
    axes.set(xlim=SHARE_LIMITS, ylim=SHARE_LIMITS)
    return axes


def _svg(axes: Axes) -> str:
    if axes.get_legend_handles_labels()[1]:
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False, fontsize=9, borderaxespad=0)
    content = io.BytesIO()
    axes.figure.figure.savefig(content, format="svg", dpi=200, metadata={"Date": None})
    return _data_url("image/svg+xml", content)


def _data_url(kind: str, content: io.BytesIO) -> str:
    return f"data:{kind};base64,{base64.b64encode(content.getvalue()).decode()}"
