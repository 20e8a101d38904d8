"""Charts and small pictures. Each public function returns a data URL, for the `src` of an `<img>`.

Users' text, such as the names of classes, stays out of the charts: the browser has the fonts for it, and Matplotlib
may not.
"""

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
from kerasmlp.predictor.scores import Outcomes, ThresholdCurve

# Times, and a value at each.
Curve = tuple[np.ndarray, np.ndarray]

BLUE = "#2563c9"
ORANGE = "#d9730d"
GREY = "#667085"
LIGHT_GREY = "#e6e9ee"

# Figures are sized in inches, as (width, height).
HALF_WIDTH_FIGURE = (4.8, 3.1)
FULL_WIDTH_FIGURE = (9.9, 3.1)
MATRIX_FIGURE = (4.8, 4.0)
# An axis from 0 to 1 has a small margin, so that a line along its edge is not cut.
UNIT_AXIS_LIMITS = (-0.02, 1.02)

MAX_EPOCHS_WITH_MARKERS = 20
MAX_SCATTER_POINTS = 3000
MIN_POINTS_FOR_FAINT_MARKERS = 300
MAX_MATRIX_SIDE = 200
MAX_THUMBNAIL_PIXELS = (96, 96)


def learning_curve(history: Sequence[Mapping[str, float]], name: str, label: str, kept_epochs: Sequence[int]) -> str:
    """Plot a metric by epoch, on the training rows and on any validation rows.

    Args:
        history: Each epoch's metrics.
        name: The metric's key, such as "loss".
        label: Its name on the axis.
        kept_epochs: The epochs, counted from 1, whose weights the run's members kept.
    """
    # A classifier's two charts share a row of the page, but a regression has only this one.
    axes = _axes("epoch", label, FULL_WIDTH_FIGURE if label in ("RMSE", "deviance") else HALF_WIDTH_FIGURE)
    epochs = [row["epoch"] for row in history]
    marker = "o" if len(epochs) <= MAX_EPOCHS_WITH_MARKERS else ""
    for key, split, colour in ((name, "training", ORANGE), (f"val_{name}", "validation", BLUE)):
        if key in history[0]:
            axes.plot(epochs, [row[key] for row in history], color=colour, marker=marker, markersize=4, label=split)
    earliest, latest = min(kept_epochs), max(kept_epochs)
    if earliest < latest:
        axes.axvspan(earliest, latest, color=GREY, alpha=0.12, linewidth=0, label="kept epochs")
    elif latest < len(epochs):
        axes.axvline(latest, color=GREY, linestyle=":", label="kept epoch")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    if name == "accuracy":
        axes.yaxis.set_major_formatter(PercentFormatter(xmax=1))
    return _svg_url(axes)


def over_time(earlier: Curve | None, actual: Curve, predicted: Curve) -> str:
    """Plot the `actual` and the `predicted` targets by time, after the `earlier` ones that were trained on."""
    axes = _axes("time", "target", FULL_WIDTH_FIGURE)
    curves = {"training": (earlier, GREY), "actual": (actual, ORANGE), "predicted": (predicted, BLUE)}
    for label, (curve, colour) in curves.items():
        if curve is not None:
            marker = "o" if len(curve[0]) <= MAX_EPOCHS_WITH_MARKERS else ""
            axes.plot(*curve, color=colour, linewidth=1.2, marker=marker, markersize=3, label=label)
    return _svg_url(axes)


def reliability_diagram(before: Reliability | None, after: Reliability) -> str:
    """Plot frequency against probability after temperature scaling, and before it if there was any."""
    axes = _unit_square_axes("probability given", "share that came true")
    if before is not None:
        axes.plot(
            before.probability, before.frequency, "o-", color=ORANGE, markersize=3, linewidth=1, label="before scaling"
        )
    axes.vlines(after.probability, after.low, after.high, color=BLUE, alpha=0.25, linewidth=4)
    axes.plot(after.probability, after.frequency, "o-", color=BLUE, markersize=4, label="as saved")
    return _svg_url(axes)


def roc_curve(curve: ThresholdCurve) -> str:
    """Plot the true positive rate against the false positive rate."""
    axes = _unit_square_axes("false positive rate", "true positive rate (recall)")
    axes.plot(np.append(0, curve.false_positive_rate), np.append(0, curve.recall), color=BLUE)
    return _svg_url(axes)


def precision_and_recall(curve: ThresholdCurve, suggested: float | None) -> str:
    """Plot precision and recall against the decision threshold.

    Args:
        curve: A curve whose thresholds are log probabilities.
        suggested: A probability to mark, if any.
    """
    axes = _axes("threshold", "precision and recall")
    thresholds = np.exp(curve.thresholds)
    axes.plot(thresholds, curve.precision, color=BLUE, label="precision")
    axes.plot(thresholds, curve.recall, color=ORANGE, label="recall")
    if suggested:
        axes.axvline(suggested, color=GREY, linestyle=":", label="suggested")
    axes.set(xlim=UNIT_AXIS_LIMITS, ylim=UNIT_AXIS_LIMITS)
    return _svg_url(axes)


def scatter(x: np.ndarray, y: np.ndarray, x_label: str, y_label: str, ideal_slope: float) -> str:
    """Plot a sample of points, of shape (rows,) on each axis, around the line `y = ideal_slope * x`."""
    axes = _axes(x_label, y_label)
    sample = np.random.default_rng(0).permutation(len(x))[:MAX_SCATTER_POINTS]
    opacity = 0.25 if len(x) >= MIN_POINTS_FOR_FAINT_MARKERS else 0.7
    axes.scatter(x[sample], y[sample], s=12, color=BLUE, alpha=opacity, linewidths=0, rasterized=True)
    # The axes grow to include the point that anchors the line, so it is put among the data and not at the origin.
    anchor = float(np.median(x))
    axes.axline((anchor, ideal_slope * anchor), slope=ideal_slope, color=GREY, linestyle="--", linewidth=1)
    return _svg_url(axes)


def confusion_overview(outcomes: Outcomes, class_count: int) -> str:
    """Draw a confusion matrix that is too large for a table. Neighbouring classes share a cell if they must."""
    axes = _axes("predicted class, by position", "actual class, by position", MATRIX_FIGURE)
    counts, _, _ = np.histogram2d(
        outcomes.targets,
        outcomes.predicted,
        bins=min(class_count, MAX_MATRIX_SIDE),
        range=[(0, class_count), (0, class_count)],
        weights=outcomes.weights,
    )
    shares = counts / np.maximum(1e-300, counts.sum(axis=1, keepdims=True))
    # The axes count classes from 1, and the square root makes rare mistakes visible.
    extent = (0.5, class_count + 0.5, class_count + 0.5, 0.5)
    square_root = PowerNorm(gamma=0.5, vmin=0, vmax=1)
    image = axes.imshow(shares, cmap="Blues", norm=square_root, extent=extent, interpolation="nearest")
    axes.figure.colorbar(image, shrink=0.75, format=PercentFormatter(xmax=1), label="share of the actual class")
    axes.grid(False)
    return _svg_url(axes)


def thumbnail(pixels: np.ndarray) -> str:
    """Encode a uint8 picture of shape (height, width, 3) as a PNG, shrinking it if it is large."""
    image = Image.fromarray(pixels)
    image.thumbnail(MAX_THUMBNAIL_PIXELS)
    content = io.BytesIO()
    image.save(content, "png")
    return _data_url("image/png", content)


def _axes(x_label: str, y_label: str, size: tuple[float, float] = HALF_WIDTH_FIGURE) -> Axes:
    axes = Figure(size, layout="constrained").subplots()
    axes.set(xlabel=x_label, ylabel=y_label, axisbelow=True)
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0, labelcolor=GREY, labelsize=9)
    axes.grid(color=LIGHT_GREY)
    return axes


def _unit_square_axes(x_label: str, y_label: str) -> Axes:
    """Return axes that both run from 0 to 1, with a dashed diagonal."""
    axes = _axes(x_label, y_label)
    axes.plot([0, 1], [0, 1], color=GREY, linestyle="--", linewidth=1)
    axes.set(xlim=UNIT_AXIS_LIMITS, ylim=UNIT_AXIS_LIMITS)
    return axes


def _svg_url(axes: Axes) -> str:
    """Add a legend if any line has a label, and encode the figure."""
    _, labels = axes.get_legend_handles_labels()
    if labels:
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False, fontsize=9, borderaxespad=0)
    content = io.BytesIO()
    axes.figure.figure.savefig(content, format="svg", dpi=200, metadata={"Date": None})
    return _data_url("image/svg+xml", content)


def _data_url(media_type: str, content: io.BytesIO) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content.getvalue()).decode()}"
