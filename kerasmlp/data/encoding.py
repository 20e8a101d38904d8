"""The statistics of the training rows from which the model's encoder is built."""

import math
from dataclasses import dataclass

import numpy as np

from kerasmlp.data.dataset import Examples
from kerasmlp.model.schema import Schema

SAMPLE_VALUES = 4_000_000
QUANTILE_BINS = 24
MOST_EXACT_VALUES = 128
MOST_BINS = 768
ROWS_A_BIN = 32
CYCLE_DAYS = (1.0, 7.0, 365.25)


@dataclass(frozen=True)
class PixelEncoding:
    """Pixels become `pixel * scale + offset`: a range of 1, centred on the mean."""

    width: int
    scale: float
    offset: float


@dataclass(frozen=True)
class TableEncoding:
    """How columns become inputs. Each group's arrays have one entry for each input that the group makes."""

    # Numbers: the column, what stands in for a missing value, and the centre and spread to scale by.
    number_columns: np.ndarray
    fill: np.ndarray
    centre: np.ndarray
    spread: np.ndarray
    # A linear model must stay linear in its columns; any other has far-out values squashed.
    squash: bool
    # Positions among the numbers that get a flag for "missing".
    flagged: np.ndarray
    # Piecewise-linear bins: a position among the numbers, the bin's edges in scaled units, and its mean.
    bin_numbers: np.ndarray
    bin_low: np.ndarray
    bin_high: np.ndarray
    bin_mean: np.ndarray
    # A date's place in the day, week or year: a position among the numbers, and the cycle's length in days.
    cycle_numbers: np.ndarray
    cycle_days: np.ndarray
    # One-hot categories: the column and the level's code.
    level_columns: np.ndarray
    level_codes: np.ndarray

    @property
    def width(self) -> int:
        groups = (self.number_columns, self.flagged, self.bin_numbers, self.level_columns)
        return sum(map(len, groups)) + 2 * len(self.cycle_numbers)


Encoding = PixelEncoding | TableEncoding


def fit_encoding(train: Examples, schema: Schema, linear: bool) -> Encoding:
    width = math.prod(schema.input_shape)
    sample = train.sample(max(256, SAMPLE_VALUES // width)).read_features().reshape(-1, width)
    if schema.source == "pictures":
        scale = 1 / max(1, int(sample.max()))
        return PixelEncoding(width, scale, -float(sample.mean()) * scale)
    return _fit_table(train, sample, schema, linear)


def _fit_table(train: Examples, sample: np.ndarray, schema: Schema, linear: bool) -> TableEncoding:
    categories = {index: column for index, column in enumerate(schema.columns) if column.kind == "category"}
    levels = [(index, code + 1) for index, column in categories.items() for code in range(len(column.levels))]
    number_columns = np.setdiff1d(np.arange(sample.shape[1]), list(categories))
    low, high, missing = (figures[number_columns] for figures in _extremes(train))
    numbers = sample[:, number_columns].astype(np.float64)
    numbers = np.where(np.isnan(numbers).all(axis=0), np.nan_to_num(low), numbers)
    fill = np.nanmedian(numbers, axis=0)
    numbers = np.where(np.isnan(numbers), fill, numbers)
    if linear:
        centre, spread = numbers.mean(axis=0), numbers.std(axis=0)
    else:
        centre, spread = fill, np.subtract(*np.quantile(numbers, [0.75, 0.25], axis=0))
    # As in RealMLP, a column that is mostly one value is scaled by its range.
    spread = np.where(spread > 1e-9 * (high - low), spread, (high - low) / 2)
    # A column that was constant teaches nothing, so its values must not reach untrained weights later.
    spread = np.where(high > low, spread, np.inf)
    bins = np.zeros((0, 4)) if linear else _bins((numbers - centre) / spread)
    dates = [index for index, column in enumerate(schema.columns) if column.kind == "date" and not linear]
    cycles = _cycles(numbers, np.searchsorted(number_columns, dates))
    level_columns, level_codes = np.array(levels, np.int32).reshape(-1, 2).T
    return TableEncoding(
        number_columns=number_columns,
        fill=fill,
        centre=centre,
        spread=spread,
        squash=not linear,
        flagged=np.flatnonzero(missing),
        bin_numbers=bins[:, 0].astype(np.int32),
        bin_low=bins[:, 1],
        bin_high=bins[:, 2],
        bin_mean=bins[:, 3],
        cycle_numbers=cycles[:, 0].astype(np.int32),
        cycle_days=cycles[:, 1],
        level_columns=level_columns,
        level_codes=level_codes,
    )


def _extremes(train: Examples) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each column's least and greatest value and whether any is missing, over all rows: a sample misses rare ones."""
    chunks = (chunk.reshape(len(chunk), -1) for chunk in train.chunks())
    figures = [(np.fmin.reduce(chunk), np.fmax.reduce(chunk), np.isnan(chunk).any(axis=0)) for chunk in chunks]
    lows, highs, missing = np.array(figures, np.float64).swapaxes(0, 1)
    return np.fmin.reduce(lows), np.fmax.reduce(highs), missing.any(axis=0)


def _cycles(numbers: np.ndarray, dates: np.ndarray) -> np.ndarray:
    """A row for each cycle that a date column spans and moves within: its position, and the cycle's length."""
    cycles = [
        (position, days)
        for position in dates
        for days in CYCLE_DAYS
        if np.ptp(numbers[:, position]) > 1.5 * days and np.ptp(numbers[:, position] % days) > days / 20
    ]
    return np.array(cycles).reshape(-1, 2)


def _bins(scaled: np.ndarray) -> np.ndarray:
    """A row for each bin: its column, its two edges, and its mean over the sample."""
    affordable = min(MOST_BINS // max(1, scaled.shape[1]), len(scaled) // ROWS_A_BIN)
    bins = []
    for index, values in enumerate(scaled.T if affordable >= 4 else []):
        edges = _edges(values, affordable)
        if len(edges) > 2:
            some = values[:: max(1, len(values) // 8192), None]
            means = np.clip((some - edges[:-1]) / np.diff(edges), 0, 1).mean(axis=0)
            bins += [(index, *bin_) for bin_ in zip(edges[:-1], edges[1:], means, strict=True)]
    return np.array(bins).reshape(-1, 4)


def _edges(values: np.ndarray, affordable: int) -> np.ndarray:
    """Quantiles, or every value where there are few: prices, hours and codes often matter one by one."""
    distinct, repeats = np.unique(values.astype(np.float32), return_counts=True)
    if len(distinct) <= min(affordable, MOST_EXACT_VALUES):
        return distinct
    # A repeated value counts for less than its rows, so that a column of mostly zeros keeps bins for the rest.
    shares = np.linspace(0, 1, min(affordable, QUANTILE_BINS) + 1)
    return np.unique(np.quantile(distinct, shares, weights=np.sqrt(repeats), method="inverted_cdf"))
