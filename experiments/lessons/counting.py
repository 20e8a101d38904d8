"""Lesson 4. A network's size and cost follow from its widths."""

import timeit
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from matplotlib.figure import Figure

import kerasmlp
from experiments.lessons.workbench import show_figure, show_table

NETWORKS = [(784, 10), (784, 64, 10), (10, 20, 15, 4), (8, 32, 32, 32, 3), (20, 128, 128, 3)]
# Large enough that the arithmetic outweighs the cost of a call.
BASE = {"batch": 1024, "depth": 4, "width": 512}
FACTORS = np.array([0.5, 1, 2, 4])


def parameters(widths: Sequence[int]) -> int:
    """A layer has a weight for each pair of an input and an output, and a bias for each output."""
    return sum(d_in * d_out + d_out for d_in, d_out in pairwise(widths))


def multiply_adds(widths: Sequence[int], batch: int) -> int:
    """A forward pass uses each weight once for each row."""
    return batch * sum(d_in * d_out for d_in, d_out in pairwise(widths))


def forward_milliseconds(batch: int, depth: int, width: int) -> float:
    model = kerasmlp.build_mlp(width, 10, hidden=[width] * depth)
    inputs = np.random.default_rng(0).normal(size=(batch, width)).astype(np.float32)
    # The fastest call is the least disturbed one, and is never the first, which builds the graph.
    return 1000 * min(timeit.repeat(lambda: model.predict_on_batch(inputs), number=1, repeat=15))


def draw_times(times: dict[str, list[float]]) -> Figure:
    figure = Figure(figsize=(8, 3), layout="constrained")
    for axes, (name, measured) in zip(figure.subplots(1, 3, sharey=True), times.items(), strict=True):
        sizes = BASE[name] * FACTORS
        axes.loglog(sizes, measured, "o-", label="measured")
        axes.loglog(sizes, measured[1] * FACTORS, "--", color="gray", label="linear")
        axes.loglog(sizes, measured[1] * FACTORS**2, ":", color="gray", label="quadratic")
        axes.set(xlabel=name, xticks=sizes, xticklabels=[f"{size:.0f}" for size in sizes])
        axes.minorticks_off()
    figure.axes[0].set_ylabel("forward pass, ms")
    figure.axes[0].legend()
    return figure


def main() -> None:
    rows = [["Widths", "Parameters by the formula", "Counted by Keras", "Multiply-adds for a batch of 16"]]
    for widths in NETWORKS:
        model = kerasmlp.build_mlp(widths[0], widths[-1], hidden=widths[1:-1])
        counts = parameters(widths), model.count_params(), multiply_adds(widths, 16)
        rows.append(["-".join(map(str, widths)), *(f"{count:,}" for count in counts)])
    show_table("counting", rows)

    times = {}
    rows = [["Scaled", *(f"× {factor:g}, ms" for factor in FACTORS), "Fitted exponent"]]
    for name, size in BASE.items():
        times[name] = [forward_milliseconds(**BASE | {name: int(size * factor)}) for factor in FACTORS]
        exponent = np.polyfit(np.log(FACTORS), np.log(times[name]), 1)[0]
        rows.append([f"{name} {size:,}", *(f"{time:.1f}" for time in times[name]), f"{exponent:.2f}"])
    show_table("forward_time", rows)
    show_figure("forward_time", draw_times(times))


if __name__ == "__main__":
    main()
