"""Piecewise-linear bins (Gorishniy et al., 2022): a ramp for each stretch of a number's range."""

from collections.abc import Sequence

import numpy as np

from kerasmlp.predictor.backend import Arrays

HEIGHT = 0.5
MAX_BINS = 768
MIN_ROWS_PER_BIN = 32
# A column with up to this many times as many values as it would have bins gets a bin for each.
EXACT_FACTOR = 8 / 3


def edges(values: np.ndarray, count: int, most: int) -> np.ndarray:
    """Quantiles, or every value where there are few: prices, hours and codes often matter one by one."""
    distinct, repeats = np.unique(values.astype(np.float32), return_counts=True)
    if len(distinct) > min(most, EXACT_FACTOR * count):
        # A repeated value counts for less than its rows, so that a column of mostly zeros keeps bins for the rest.
        totals = np.cumsum(np.sqrt(repeats))
        distinct = np.unique(distinct[np.searchsorted(totals, np.linspace(0, 1, min(most, count) + 1) * totals[-1])])
    return distinct.astype(np.float64)


def fit(columns: Sequence[np.ndarray], count: int) -> Arrays:
    """Each bin's column, lower edge, slope and mean. A wide or short table gets fewer than `count`, or none."""
    most, found = min(MAX_BINS // len(columns), len(columns[0]) // MIN_ROWS_PER_BIN), list[tuple]()
    for index, values in enumerate(columns if min(most, count) >= 4 else []):
        if len(cuts := edges(values, count, most)) > 2:
            means = np.clip((values[:: max(1, len(values) // 4096), None] - cuts[:-1]) / np.diff(cuts), 0, 1).mean(0)
            found += zip([index] * len(means), cuts[:-1], HEIGHT / np.diff(cuts), HEIGHT * means, strict=True)
    positions, low, slope, mean = np.array(found).reshape(-1, 4).T
    return {"bin_columns": positions.astype(int), "bin_low": low, "bin_slope": slope.clip(max=1e20), "bin_mean": mean}
