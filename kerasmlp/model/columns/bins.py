"""Piecewise-linear bins (Gorishniy et al., 2022): a ramp for each stretch of a number's range."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kerasmlp.model.backend import Arrays

HEIGHT = 0.5
QUANTILE_BINS = 24
MOST_EXACT_VALUES = 128
MOST_BINS = 768
LEAST_ROWS_PER_BIN = 32
MOST_CUTS, MOST_CANDIDATES, LEAST_ROWS_PER_SIDE = 12, 1024, 4
# The best cut of pure noise gains about this much, in the targets' variances.
CHANCE_GAIN = 8.0


class Cut(NamedTuple):
    # How much of the targets' squared error it removes, beyond chance.
    gain: float
    # The values on either side of it.
    below: float
    above: float


def cuts(values: np.ndarray, signals: np.ndarray) -> list[Cut]:
    """Split one column best first, as a regression tree would."""
    order = np.argsort(values)
    ordered = values[order].astype(np.float32)
    steps = np.flatnonzero(np.diff(ordered)) + 1
    counts = np.concatenate([[0], steps[:: 1 + len(steps) // MOST_CANDIDATES], [len(values)]])
    sums = np.cumsum(np.add.reduceat(signals[order], counts[:-1]), axis=0)
    sums = np.vstack([np.zeros_like(sums[:1]), sums])
    made, candidates, found = [0, len(counts) - 1], np.arange(1, len(counts) - 1), []
    for _ in range(min(MOST_CUTS, len(candidates))):
        ends = np.sort(made)
        after = np.searchsorted(ends, candidates, "right")
        start, end = ends[after - 1], ends[after]
        left, right = counts[candidates] - counts[start], counts[end] - counts[candidates]
        excess = sums[candidates] - sums[start] - (sums[end] - sums[start]) * (left / (left + right))[:, None]
        gains = np.square(excess).sum(axis=1) * (left + right) / np.maximum(left * right, 1)
        gains *= np.minimum(left, right) >= LEAST_ROWS_PER_SIDE
        if gains[best := gains.argmax()] < CHANCE_GAIN:
            break
        made.append(candidates[best])
        found.append(Cut(float(gains[best]) - CHANCE_GAIN, *ordered[counts[made[-1]] - 1 :][:2].tolist()))
    return found


def target_edges(scaled: np.ndarray, column_cuts: Sequence[list[Cut]]) -> list[np.ndarray]:
    """Each column's ends and both sides of its cuts, so that one bin can be a sharp threshold."""
    gains = sorted((cut.gain for found in column_cuts for cut in found), reverse=True)
    least = gains[MOST_BINS // 3] if len(gains) > MOST_BINS // 3 else -1.0
    sides = [[side for cut in found if cut.gain > least for side in cut[1:]] for found in column_cuts]
    ends = np.array([scaled.min(axis=0), scaled.max(axis=0)], np.float32).T.tolist()
    return [np.unique(inner + outer) for inner, outer in zip(sides, ends, strict=True)]


def quantile_edges(scaled: np.ndarray) -> list[np.ndarray]:
    """Quantiles, or every value where there are few: prices, hours and codes often matter one by one."""
    affordable, edges = min(MOST_BINS // scaled.shape[1], len(scaled) // LEAST_ROWS_PER_BIN), []
    for values in scaled.T if affordable >= 4 else []:
        distinct, repeats = np.unique(values.astype(np.float32), return_counts=True)
        if len(distinct) > min(affordable, MOST_EXACT_VALUES):
            # A repeated value counts for less than its rows, so a column of mostly zeros keeps bins for the rest.
            shares = np.linspace(0, 1, min(affordable, QUANTILE_BINS) + 1)
            distinct = np.unique(np.quantile(distinct, shares, weights=np.sqrt(repeats), method="inverted_cdf"))
        edges.append(distinct.astype(np.float64))
    return edges


def between(scaled: np.ndarray, column_edges: Sequence[np.ndarray]) -> Arrays:
    """Each bin's column, lower edge, slope and mean."""
    found: list[tuple] = []
    for index, edges in enumerate(column_edges):
        if len(edges) > 2:
            some = scaled[:: max(1, len(scaled) // 8192), [index]]
            means = np.clip((some - edges[:-1]) / np.diff(edges), 0, 1).mean(axis=0)
            found += zip([index] * len(means), edges[:-1], HEIGHT / np.diff(edges), HEIGHT * means, strict=True)
    columns, low, slope, mean = np.array(found).reshape(-1, 4).T
    return {"bin_columns": columns.astype(int), "bin_low": low, "bin_slope": slope.clip(max=1e20), "bin_mean": mean}
