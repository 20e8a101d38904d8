"""The statistics of the training rows from which the model's encoder is built."""

import math
from dataclasses import dataclass

import numpy as np

from kerasmlp.data.dataset import Examples
from kerasmlp.ground.schema import Schema

SAMPLE_VALUES = 4_000_000
MOST_BINS_A_COLUMN = 48
MOST_BINS = 768
ROWS_A_BIN = 32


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
    # One-hot categories: the column and the level's code.
    level_columns: np.ndarray
    level_codes: np.ndarray

    @property
    def width(self) -> int:
        return len(self.number_columns) + len(self.flagged) + len(self.bin_numbers) + len(self.level_columns)


Encoding = PixelEncoding | TableEncoding


def fit_encoding(train: Examples, schema: Schema, linear: bool) -> Encoding:
    width = math.prod(schema.input_shape)
    sample = train.sample(max(256, SAMPLE_VALUES // width)).read_features().reshape(-1, width)
    if schema.source == "pictures":
        scale = 1 / max(1, int(sample.max()))
        return PixelEncoding(width, scale, -float(sample.mean()) * scale)
    return _fit_table(sample, schema, linear)


def _fit_table(sample: np.ndarray, schema: Schema, linear: bool) -> TableEncoding:
    categories = {index: column for index, column in enumerate(schema.columns) if column.kind == "category"}
    levels = [(index, code + 1) for index, column in categories.items() for code in range(len(column.levels))]
    number_columns = np.setdiff1d(np.arange(sample.shape[1]), list(categories))
    numbers = sample[:, number_columns].astype(np.float64)
    missing = np.isnan(numbers)
    numbers[:, missing.all(axis=0)] = 0
    fill = np.nanmedian(numbers, axis=0)
    numbers = np.where(missing, fill, numbers)
    centre, spread = (numbers.mean(axis=0), numbers.std(axis=0)) if linear else (fill, _robust_spread(numbers))
    # A column that was constant teaches nothing, so its values must not reach untrained weights later.
    spread = np.where(np.ptp(numbers, axis=0) > 0, spread, np.inf)
    bins = np.zeros((0, 4)) if linear else _quantile_bins((numbers - centre) / spread)
    level_columns, level_codes = np.array(levels, np.int32).reshape(-1, 2).T
    return TableEncoding(
        number_columns=number_columns,
        fill=fill,
        centre=centre,
        spread=spread,
        squash=not linear,
        flagged=np.flatnonzero(missing.any(axis=0)),
        bin_numbers=bins[:, 0].astype(np.int32),
        bin_low=bins[:, 1],
        bin_high=bins[:, 2],
        bin_mean=bins[:, 3],
        level_columns=level_columns,
        level_codes=level_codes,
    )


def _robust_spread(numbers: np.ndarray) -> np.ndarray:
    """The interquartile range, or half the whole range where that is zero, as in RealMLP."""
    least, lower, upper, most = np.quantile(numbers, [0, 0.25, 0.75, 1], axis=0)
    return np.where(upper > lower, upper - lower, (most - least) / 2)


def _quantile_bins(scaled: np.ndarray) -> np.ndarray:
    """A row for each bin: its column, its two edges, and its mean over the sample."""
    count = min(MOST_BINS_A_COLUMN, MOST_BINS // max(1, scaled.shape[1]), len(scaled) // ROWS_A_BIN)
    bins = []
    for index, values in enumerate(scaled.T if count >= 4 else []):
        edges = np.unique(np.quantile(values, np.linspace(0, 1, count + 1), method="nearest").astype(np.float32))
        if len(edges) > 2:
            some = values[:: max(1, len(values) // 8192), None]
            means = np.clip((some - edges[:-1]) / np.diff(edges), 0, 1).mean(axis=0)
            bins += [(index, *bin_) for bin_ in zip(edges[:-1], edges[1:], means, strict=True)]
    return np.array(bins).reshape(-1, 4)
