"""Piecewise-linear encoding (Gorishniy et al., 2022): a ramp for each stretch of a number's range."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from kerasmlp.predictor.ops import Ops, Tensor

# A ramp rises from 0 to this within its bin.
HEIGHT = 0.5
MAX_BINS = 768
MIN_BINS_PER_COLUMN = 4
MIN_ROWS_PER_BIN = 32
# A column with up to this many times as many values as it would have bins gets a bin for each value.
EXACT_FACTOR = 8 / 3
# Keeps the slope of a very narrow bin finite in float32.
MAX_SLOPE = 1e20


@dataclass(frozen=True)
class PiecewiseLinearBins:
    """(rows, numbers) gives (rows, bins). Every field has the shape (bins,)."""

    columns: np.ndarray
    lower_edges: np.ndarray
    slopes: np.ndarray
    # Each ramp's mean over the training rows, which centres it.
    means: np.ndarray

    @classmethod
    def fit(cls, scaled: np.ndarray, bins_per_column: int) -> Self | None:
        """Bins at the quantiles of `scaled`, of shape (rows, numbers). A wide or short table gets fewer, or none."""
        rows, numbers = scaled.shape
        affordable = min(MAX_BINS // numbers, rows // MIN_ROWS_PER_BIN)
        if min(affordable, bins_per_column) < MIN_BINS_PER_COLUMN:
            return None
        edges = [bin_edges(values, bins_per_column, affordable) for values in np.ascontiguousarray(scaled.T)]
        return cls.from_edges(scaled[:: max(1, rows // 4096)], edges)

    @classmethod
    def from_edges(cls, sample: np.ndarray, edges: list[np.ndarray]) -> Self | None:
        """Bins between each column's `edges`, centred on a `sample` of shape (rows, numbers)."""
        parts = []
        for column, own_edges in enumerate(edges):
            # A column of two values is its own ramp already.
            if len(own_edges) > 2:
                lower, widths = own_edges[:-1], np.diff(own_edges)
                means = np.clip((sample[:, column, None] - lower) / widths, 0, 1).mean(axis=0)
                slopes = np.minimum(HEIGHT / widths, MAX_SLOPE)
                parts.append([np.full(len(lower), column), lower, slopes, HEIGHT * means])
        if not parts:
            return None
        columns, *figures = np.hstack(parts)
        return cls(columns.astype(np.int32), *np.array(figures, np.float32))

    @classmethod
    def padded(cls, bins: Self | None, count: int) -> Self | None:
        """`bins`, followed by bins that are always 0, up to `count` in all."""
        if not count:
            return None
        bins = bins or cls(np.zeros(0, np.int32), *np.zeros((3, 0), np.float32))
        spare = (0, count - len(bins.columns))
        return cls(*(np.pad(field, spare) for field in (bins.columns, bins.lower_edges, bins.slopes, bins.means)))

    def __call__(self, ops: Ops, scaled: Tensor) -> Tensor:
        # In place, since these are most of a table's features and NumPy would otherwise copy them at every line.
        ramps = ops.take_columns(scaled, self.columns)
        ramps -= self.lower_edges
        ramps *= self.slopes
        ramps = ops.math.clip(ramps, 0.0, HEIGHT)
        ramps -= self.means
        return ramps


def bin_edges(values: np.ndarray, count: int, max_count: int) -> np.ndarray:
    """Quantiles, or every value where there are few: prices, hours and codes often matter one by one."""
    distinct, repeats = np.unique(values.astype(np.float32), return_counts=True)
    if len(distinct) > min(max_count, EXACT_FACTOR * count):
        # A repeated value counts for less than its rows, so that a column of mostly zeros keeps bins for the rest.
        totals = np.cumsum(np.sqrt(repeats))
        shares = np.linspace(0, 1, min(max_count, count) + 1)
        distinct = np.unique(distinct[np.searchsorted(totals, shares * totals[-1])])
    return distinct.astype(np.float64)
