"""Piecewise-linear bins (Gorishniy et al., 2022): a ramp for each stretch of a number's range."""

import numpy as np

from kerasmlp.model.backend import Arrays
from kerasmlp.model.columns.kind import rounded_up

HEIGHT = 0.5
QUANTILE_BINS = 24
MOST_EXACT_VALUES = 128
MOST_BINS = 768
LEAST_ROWS_PER_BIN = 32


def fit(scaled: np.ndarray, signals: np.ndarray, rule: str) -> Arrays:
    """Each bin's column, lower edge, slope and mean. A wide or short table gets fewer bins, or none."""
    affordable = min(MOST_BINS // scaled.shape[1], len(scaled) // LEAST_ROWS_PER_BIN)
    found = []
    for index, values in enumerate(scaled.T if affordable >= 4 and rule != "none" else []):
        edges = quantile_edges(values, affordable)
        if len(edges) > 2:
            some = values[:: max(1, len(values) // 8192), None]
            means = np.clip((some - edges[:-1]) / np.diff(edges), 0, 1).mean(axis=0)
            found += zip([index] * len(means), edges[:-1], HEIGHT / np.diff(edges), HEIGHT * means, strict=True)
    found += [(0, 0, 0, 0)] * (rounded_up(len(found), 16) - len(found))
    columns, low, slope, mean = np.array(found).reshape(-1, 4).T
    return {"bin_columns": columns.astype(int), "bin_low": low, "bin_slope": slope.clip(max=1e20), "bin_mean": mean}


def quantile_edges(values: np.ndarray, affordable: int) -> np.ndarray:
    """Quantiles, or every value where there are few: prices, hours and codes often matter one by one."""
    distinct, repeats = np.unique(values.astype(np.float32), return_counts=True)
    if len(distinct) <= min(affordable, MOST_EXACT_VALUES):
        return distinct.astype(np.float64)
    # A repeated value counts for less than its rows, so that a column of mostly zeros keeps bins for the rest.
    shares = np.linspace(0, 1, min(affordable, QUANTILE_BINS) + 1)
    edges = np.quantile(distinct, shares, weights=np.sqrt(repeats), method="inverted_cdf")
    return np.unique(edges).astype(np.float64)
