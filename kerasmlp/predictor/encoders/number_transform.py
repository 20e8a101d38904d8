"""What numbers, dates and times of day become. `numbers.py` fits these parts.

In the shapes, `numbers` is the count of such columns.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from kerasmlp.predictor.encoders.base import Encoded, Transform, rounded_up
from kerasmlp.predictor.encoders.bins import PiecewiseLinearBins
from kerasmlp.predictor.ops import Arrays, Ops, Tensor

# Squashed values stay between minus and plus this.
SQUASH_LIMIT = 3.0
# This keeps a prediction finite, however far ahead its date is.
MAX_LOG_GROWTH = 20.0


@dataclass(frozen=True)
class Imputer:
    """Fills in missing values. Both fields have the shape (numbers,)."""

    fill: np.ndarray
    # A value this far from `fill` or farther is a code for "no data", and counts as missing too.
    reach: np.ndarray

    def is_present(self, ops: Ops, numbers: Tensor) -> Tensor:
        # Any comparison with NaN is false, so this finds NaN as well. Some export formats have no test for NaN.
        return ops.math.less(ops.math.abs(numbers - self.fill), self.reach)


@dataclass(frozen=True)
class Scaler:
    """Centres, scales and clips. Every field has the shape (numbers,)."""

    centre: np.ndarray
    scale: np.ndarray
    lower_bound: np.ndarray
    upper_bound: np.ndarray

    def clip(self, ops: Ops, scaled: Tensor) -> Tensor:
        return ops.math.minimum(ops.math.maximum(scaled, self.lower_bound), self.upper_bound)


def squash(ops: Ops, scaled: Tensor) -> Tensor:
    """Smooth clipping, as in RealMLP (Holzmüller et al., 2024): outliers stay in order but do not dominate."""
    return scaled / ops.math.sqrt(ops.math.square(scaled) * SQUASH_LIMIT**-2 + 1.0)


@dataclass(frozen=True)
class CalendarCycles:
    """A date's place in the day, week or year: (rows, numbers) gives a sine and a cosine, each (rows, cycles)."""

    # Both (cycles,).
    columns: np.ndarray
    turns_per_day: np.ndarray

    def __call__(self, ops: Ops, days: Tensor) -> list[Tensor]:
        turns = ops.take_columns(days, self.columns) * self.turns_per_day
        return [ops.cosine(turns - 0.25), ops.cosine(turns)]


@dataclass(frozen=True)
class PeriodicEmbedding:
    """Learned cosines of some columns (Gorishniy et al., 2022): (rows, numbers) gives (rows, columns * size)."""

    # (columns,)
    columns: np.ndarray
    # Both (columns, size), and learned.
    frequencies: np.ndarray
    phases: np.ndarray

    def __call__(self, ops: Ops, values: Tensor) -> Tensor:
        turns = ops.math.expand_dims(ops.take_columns(values, self.columns), -1) * self.frequencies + self.phases
        return ops.merge_last_axes(ops.cosine(turns))


@dataclass(frozen=True)
class LinearTrend:
    """A straight line in the --time column, added to the network's output: (rows, numbers) gives (rows, 1)."""

    # Both (1,). The slope is 0 unless a trend was found to carry over to later rows.
    column: np.ndarray
    slope: np.ndarray

    def __call__(self, ops: Ops, unclipped: Tensor) -> Tensor:
        return ops.take_columns(unclipped, self.column) * self.slope


@dataclass(frozen=True)
class Growth:
    """A trend on a log scale: the prediction grows by a fixed share in each unit of time. All fields are (1,)."""

    column: np.ndarray
    rate: np.ndarray
    # The network's output that stands for a prediction of 0, under a head with no link.
    zero: np.ndarray
    # 1 if the head's link is a softplus, and else 0. It is a number so that stacked members can share one graph.
    has_softplus: np.ndarray

    def __call__(self, ops: Ops, unclipped: Tensor, outputs: Tensor) -> Tensor:
        """The network's `outputs`, changed so that the predictions are multiplied by the growth up to each row."""
        log_factor = ops.math.minimum(ops.take_columns(unclipped, self.column) * self.rate, MAX_LOG_GROWTH)
        gain = ops.math.exp(log_factor) - 1.0
        plain = gain * (outputs - self.zero)
        # A softplus is a straight line far above 0 and an exponential far below. This is exact for both, and near
        # enough in between.
        softplus = ops.math.maximum(outputs, 0.0) + ops.math.log(1.0 + ops.math.exp(-ops.math.abs(outputs)))
        bent = gain * softplus + log_factor * ops.math.exp(-softplus)
        return outputs + bent * self.has_softplus + plain * (1.0 - self.has_softplus)


@dataclass(frozen=True)
class NumberTransform(Transform):
    """Takes "numbers", of shape (rows, numbers) with NaN where missing. A part that is None is not used."""

    imputer: Imputer
    scaler: Scaler
    # The linear model must stay linear in its columns, so its values are not squashed.
    is_squashed: bool
    # The columns that get a feature which is 1 where their value was missing.
    flagged_columns: np.ndarray | None = None
    bins: PiecewiseLinearBins | None = None
    cycles: CalendarCycles | None = None
    periodic: PeriodicEmbedding | None = None
    trend: LinearTrend | None = None
    growth: Growth | None = None

    def __call__(self, ops: Ops, inputs: Mapping[str, Tensor]) -> Encoded:
        is_present = self.imputer.is_present(ops, inputs["numbers"])
        centred = ops.math.where(is_present, inputs["numbers"], self.imputer.fill) - self.scaler.centre
        unclipped = centred * self.scaler.scale
        scaled = self.scaler.clip(ops, unclipped)
        values = squash(ops, scaled) if self.is_squashed else scaled

        features = [values]
        if self.flagged_columns is not None:
            features.append(1.0 - ops.take_columns(ops.to_float(is_present), self.flagged_columns))
        if self.bins:
            features.append(self.bins(ops, scaled))
        if self.cycles:
            features += self.cycles(ops, centred)
        if self.periodic:
            features.append(self.periodic(ops, values))
        trends = [self.trend(ops, unclipped)] if self.trend else []
        growths = [partial(self.growth, ops, unclipped)] if self.growth else []
        return Encoded(features, trends=trends, growths=growths)

    @property
    def weights(self) -> Arrays:
        if not self.periodic:
            return {}
        return {"numbers/frequencies": self.periodic.frequencies, "numbers/phases": self.periodic.phases}

    @property
    def end_of_bins(self) -> int:
        """The position among the features that follows the last bin."""
        flags = 0 if self.flagged_columns is None else len(self.flagged_columns)
        return len(self.scaler.centre) + flags + (len(self.bins.columns) if self.bins else 0)

    @property
    def time_mode(self) -> str:
        """Which of `numbers.TIME_MODES` it was fitted with."""
        if not self.trend:
            return "held"
        if self.growth and self.growth.rate.any():
            return "growth"
        if self.trend.slope.any():
            return "trend"
        (column,) = self.trend.column
        return "ignored" if self.scaler.lower_bound[column] == self.scaler.upper_bound[column] else "held"


def with_one_shape(transforms: Sequence[NumberTransform]) -> list[NumberTransform]:
    """Give the transforms of an ensemble's members the same parts and the same number of bins, to be stacked."""
    cycles = max((each.cycles for each in transforms if each.cycles), key=lambda each: len(each.columns), default=None)
    counts = [len(each.bins.columns) if each.bins else 0 for each in transforms]
    # The size follows the first member's, with a little room, so that it can be told before the others are fitted.
    count = max(rounded_up(math.ceil(1.02 * counts[0]), 16), rounded_up(max(counts), 16))
    no_growth = next((replace(each.growth, rate=0 * each.growth.rate) for each in transforms if each.growth), None)
    return [
        replace(each, cycles=cycles, bins=PiecewiseLinearBins.padded(each.bins, count), growth=each.growth or no_growth)
        for each in transforms
    ]
