"""Numbers, dates and times of day: their statistics, and the fitting of each member's `NumberTransform`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from kerasmlp.predictor.encoders import bins
from kerasmlp.predictor.encoders.base import (
    FeatureBlock,
    FeatureEncoder,
    MemberData,
    columns_at,
    positions_of,
    sample_size,
)
from kerasmlp.predictor.encoders.number_transform import (
    CalendarCycles,
    Growth,
    Imputer,
    LinearTrend,
    NumberTransform,
    PeriodicEmbedding,
    Scaler,
)
from kerasmlp.predictor.encoders.relevance import explained_squares
from kerasmlp.predictor.ops import Arrays, Tensor
from kerasmlp.predictor.rows import Rows, sample_of
from kerasmlp.predictor.schema import Column, Schema
from kerasmlp.settings.hyperparameters import Hyperparameters

# What a member makes of the --time column. Its value is "ignored", though its calendar cycles still count; or it is
# "held" at the ends of the range seen in training; or it is held and also gives a straight "trend", or "growth" by
# a fixed share in each unit of time.
TIME_MODES = ("ignored", "held", "trend", "growth")
# Growth is fitted to the mean targets of this many stretches of time.
GROWTH_STRETCHES = 10
# Scaled values are clipped to this, which keeps their squares and products finite in float32.
MAX_SCALED = 1e9
MAX_FLOAT32 = 1e38
# A column gets an origin of its own if float32 would move its values by this share of their spread.
MAX_ROUNDING = 1e-4
# A value this many times as far out as any other is a code for "no data".
NO_DATA_GAP = 1000
# How far outside the range of training a value must be to count as drift, as a share of that range.
DRIFT_MARGIN = 0.25
# The lengths in days of the cycles that each kind of column may go through.
CYCLE_DAYS = {"number": (), "time": (1.0,), "date": (1.0, 7.0, 365.25)}
MAX_PERIODIC_FEATURES = 1024
RELEVANCE_BINS = 32


@dataclass(frozen=True)
class NumberEncoder(FeatureEncoder):
    """Prepares "numbers": float32 of shape (rows, numbers). Every field has the shape (numbers,)."""

    # Subtracted in float64, for columns such as timestamps. The other fields are measured from it.
    origin: np.ndarray
    median: np.ndarray
    # The distance between the quartiles, or infinity for a constant column.
    spread: np.ndarray
    low: np.ndarray
    high: np.ndarray
    # Values this far from the median count as missing.
    reach: np.ndarray
    has_missing: np.ndarray
    # Whether any value lies between `low` and `high`, as none does in a column of 0 and 1.
    has_between: np.ndarray

    @classmethod
    def fit(cls, rows: Rows) -> tuple[Self, dict[int, Column]] | None:
        schema = rows.schema
        positions = np.arange(schema.width) if schema.source == "array" else positions_of(schema, *CYCLE_DAYS)
        if not len(positions):
            return None
        low, high, has_missing = extremes(rows, positions)
        sample = columns_at(rows.sample(sample_size(schema)).read_features(), positions).astype(np.float64)
        sample = np.where(np.isnan(sample).all(axis=0), np.nan_to_num(low), sample)
        median = _median(sample)
        sample = np.where(np.isnan(sample), median, sample)
        spread = _spread(sample, median, high - low)

        reach = np.full(len(positions), MAX_FLOAT32)
        for index in np.flatnonzero(np.fmax(high - median, median - low) > NO_DATA_GAP * spread):
            chunks = [columns_at(chunk.read_features(), positions[[index]]) for chunk in rows.chunks()]
            values = np.concatenate(chunks)[:, 0]
            distances = np.abs(values - median[index])
            reach[index] = _reach(distances)
            ordinary = values[distances < reach[index]]
            low[index], high[index] = ordinary.min(), ordinary.max()
            has_missing[index] = len(ordinary) < len(values)

        typical = np.where(np.abs(sample - median) < 3 * spread, sample, median).clip(-MAX_FLOAT32, MAX_FLOAT32)
        rounding = np.abs(typical.astype(np.float32) - typical).max(axis=0)
        origin = np.where(rounding > MAX_ROUNDING * spread, median, 0)
        # A column that was constant teaches nothing, so its later values must not reach untrained weights.
        spread = np.where(high > low, spread, np.inf)
        has_between = np.logical_or.reduce((low < sample) & (sample < high))
        encoder = cls(
            positions, origin, median - origin, spread, low - origin, high - origin, reach, has_missing, has_between
        )
        if not schema.columns:
            return encoder, {}
        ranges = zip(positions.tolist(), np.nan_to_num(low).tolist(), np.nan_to_num(high).tolist(), strict=True)
        return encoder, {at: replace(schema.columns[at], low=least, high=most) for at, least, most in ranges}

    def prepare(self, rows: Rows, values: Any, schema: Schema, training: bool) -> Arrays:
        numbers = columns_at(values, self.positions)
        if self.origin.any():
            numbers = numbers - self.origin
        with np.errstate(over="ignore"):
            return {"numbers": numbers.astype(np.float32, copy=False)}

    def prepare_in_keras(self, keras: Any, take: Callable[[np.ndarray], Tensor], schema: Schema) -> dict[str, Tensor]:
        in_float64, in_float32 = np.flatnonzero(self.origin), np.flatnonzero(self.origin == 0)
        if not len(in_float64):
            return {"numbers": take(self.positions)}
        parts = [keras.ops.cast(take(self.positions[in_float64]) - self.origin[in_float64], "float32")]
        if len(in_float32):
            parts.append(keras.ops.cast(take(self.positions[in_float32]), "float32"))
        own_order = np.argsort([*in_float64, *in_float32])
        return {"numbers": keras.ops.take(keras.ops.concatenate(parts, axis=1), own_order, axis=1)}

    def fit_transform_for(self, member: MemberData, schema: Schema) -> NumberTransform:
        hyperparameters = member.hyperparameters
        numbers, targets = self._sample(member, schema)
        centre, spread = self.median, self.spread
        if not hyperparameters.hidden:
            # The linear model gets standard scores, as it would from scikit-learn.
            centre, deviation = numbers.mean(axis=0), numbers.std(axis=0)
            spread = np.where((deviation > 0) & (spread < np.inf), deviation, spread)
        scaled = np.clip((numbers - centre) / spread, -MAX_SCALED, MAX_SCALED)

        lower_bound, upper_bound = np.full(len(centre), -MAX_SCALED), np.full(len(centre), MAX_SCALED)
        trend = growth = None
        if (column := self.time_column(schema)) is not None:
            # Past the training rows a network's guess at a trend is arbitrary, so it holds the last value it saw.
            times = scaled[:, [column]]
            is_ignored = member.time_mode == "ignored"
            lower_bound[column], upper_bound[column] = (0, 0) if is_ignored else (times.min(), times.max())
            head, columns, slope = member.head, np.array([column], np.int32), np.zeros(1)
            if member.time_mode == "trend":
                slope = np.linalg.lstsq(times - times.mean(), targets[:, 0])[0] * head.raw_spread
            if member.time_mode == "growth":
                rate = _growth_rate(times[:, 0], member.rows[self._chosen(member, schema)])
                if head.activation == "exponential":
                    # Under a log link, growth is a straight line in the network's output.
                    slope = rate
                else:
                    zero, has_softplus = np.array([[-head.offset / head.scale], [head.activation == "softplus"]])
                    growth = Growth(columns, *map(as_float32, (rate, zero, has_softplus)))
            trend = LinearTrend(columns, as_float32(slope))

        transform = NumberTransform(
            Imputer(as_float32(self.median), as_float32(self.reach)),
            Scaler(*map(as_float32, (centre, 1 / spread, lower_bound, upper_bound))),
            is_squashed=bool(hyperparameters.hidden),
            flagged_columns=np.flatnonzero(self.has_missing).astype(np.int32) if self.has_missing.any() else None,
            trend=trend,
            growth=growth,
        )
        if not hyperparameters.hidden:
            return transform
        return replace(
            transform,
            bins=bins.PiecewiseLinearBins.fit(np.clip(scaled, lower_bound, upper_bound), hyperparameters.bins),
            cycles=self.fit_cycles(schema, numbers),
            periodic=self._initial_periodic_embedding(member),
        )

    def fit_cycles(self, schema: Schema, numbers: np.ndarray) -> CalendarCycles | None:
        """The days, weeks and years that a column moves within and, if it is a date, goes through more than once."""
        if not schema.columns:
            return None
        columns, lengths = [], []
        for index, position in enumerate(self.positions):
            kind = schema.columns[position].kind
            for days in CYCLE_DAYS[kind]:
                repeats = kind == "time" or np.ptp(numbers[:, index]) > 1.5 * days
                if repeats and np.ptp(numbers[:, index] % days) > days / 20:
                    columns.append(index)
                    lengths.append(days)
        return CalendarCycles(np.array(columns, np.int32), as_float32(1 / np.array(lengths))) if columns else None

    def feature_blocks(
        self, transform: NumberTransform, hyperparameters: Hyperparameters | None = None
    ) -> list[FeatureBlock]:
        blocks = [FeatureBlock(self.positions, hyperparameters.value_scale if hyperparameters else 1.0)]
        if transform.flagged_columns is not None:
            blocks.append(FeatureBlock(self.positions[transform.flagged_columns]))
        if transform.bins:
            scale = hyperparameters.bin_scale if hyperparameters else 1.0
            blocks.append(FeatureBlock(self.positions[transform.bins.columns], scale))
        if transform.cycles:
            blocks.append(FeatureBlock(self.positions[np.tile(transform.cycles.columns, 2)]))
        if periodic := transform.periodic:
            blocks.append(FeatureBlock(self.positions[periodic.columns.repeat(periodic.phases.shape[1])]))
        return blocks

    def relevance(self, member: MemberData, transform: NumberTransform, schema: Schema) -> dict[int, float]:
        numbers, targets = self._sample(member, schema)
        scaler = transform.scaler
        scaled = np.clip((numbers - scaler.centre) * scaler.scale, scaler.lower_bound, scaler.upper_bound)
        max_bins = max(2, len(scaled) // bins.MIN_ROWS_PER_BIN)
        relevance = {}
        for position, values in zip(self.positions.tolist(), np.ascontiguousarray(scaled.T, np.float32), strict=True):
            levels = np.searchsorted(bins.bin_edges(values, RELEVANCE_BINS, max_bins), values)
            relevance[position] = explained_squares(levels, targets)
        return relevance

    def input_dtypes(self) -> dict[int, str]:
        return dict.fromkeys(self.positions[self.origin != 0].tolist(), "float64")

    def drift_counts(self, values: Any, prepared: Arrays) -> dict[str, np.ndarray]:
        numbers = prepared["numbers"]
        margin = DRIFT_MARGIN * (self.high - self.low)
        is_outside = (numbers < as_float32(self.low - margin)) | (numbers > as_float32(self.high + margin))
        is_no_data = (self.reach < MAX_FLOAT32) & (np.abs(numbers - self.median) >= self.reach)
        return {
            "Values missing where none were in training": np.isnan(numbers).sum(axis=0) * ~self.has_missing,
            "Values far outside the range of training": (is_outside & ~is_no_data).sum(axis=0),
        }

    def time_column(self, schema: Schema) -> int | None:
        """The --time column's index among the numbers, if it is one of the features."""
        if not schema.time or not schema.columns:
            return None
        names = [schema.columns[position].name for position in self.positions]
        return names.index(schema.time) if schema.time in names else None

    def _chosen(self, member: MemberData, schema: Schema) -> np.ndarray:
        """The positions of the member's rows that statistics come from."""
        return sample_of(np.arange(len(member.rows)), sample_size(schema))

    def _sample(self, member: MemberData, schema: Schema) -> tuple[np.ndarray, np.ndarray]:
        """Some of the member's rows with missing values filled in, and their standardised targets."""
        chosen = self._chosen(member, schema)
        numbers = columns_at(member.rows[chosen].read_features(), self.positions) - self.origin
        filled = np.where(np.abs(numbers - self.median) < self.reach, numbers, self.median)
        return filled, member.standardized_targets[chosen]

    def _initial_periodic_embedding(self, member: MemberData) -> PeriodicEmbedding | None:
        columns = np.flatnonzero(self.has_between).astype(np.int32)
        shape = (len(columns), member.hyperparameters.periodic_size)
        if not 0 < shape[0] * shape[1] <= MAX_PERIODIC_FEATURES:
            return None
        frequencies = member.random.normal(0, member.hyperparameters.periodic_frequency, shape)
        return PeriodicEmbedding(columns, frequencies.astype(np.float32), member.random.random(shape, np.float32))


def as_float32(values: np.ndarray) -> np.ndarray:
    return values.clip(-MAX_FLOAT32, MAX_FLOAT32).astype(np.float32)


def extremes(rows: Rows, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each column's least and greatest value and whether any is missing, over all rows: a sample misses rare ones."""
    lows, highs, missing = [], [], []
    for chunk in rows.chunks():
        values = columns_at(chunk.read_features(), positions)
        lows.append(np.fmin.reduce(values))
        highs.append(np.fmax.reduce(values))
        missing.append(np.isnan(values).any(axis=0))
    return np.fmin.reduce(lows, dtype=np.float64), np.fmax.reduce(highs, dtype=np.float64), np.any(missing, axis=0)


def _growth_rate(times: np.ndarray, rows: Rows) -> np.ndarray:
    """(1,): the slope of the logarithm of the mean target. Means allow targets of 0, and count large series most."""
    stretches = np.searchsorted(np.sort(times), times) * GROWTH_STRETCHES // len(times)
    weights = rows.read_weights()
    sizes, totals, time_totals = (np.bincount(stretches, weights * each) for each in (1, rows.read_targets(), times))
    is_known = totals > 0
    if is_known.sum() < 2:
        return np.zeros(1)
    return np.polyfit(time_totals[is_known] / sizes[is_known], np.log(totals[is_known] / sizes[is_known]), 1)[:1]


def _median(values: np.ndarray) -> np.ndarray:
    """`np.nanmedian` over rows, without its loop over the columns. It relies on NaN being sorted last."""
    ordered = np.sort(values, axis=0)
    counts = (~np.isnan(values)).sum(axis=0)
    below, above = np.take_along_axis(ordered, np.array([(counts - 1) // 2, counts // 2]), axis=0)
    return below / 2 + above / 2


def _spread(sample: np.ndarray, median: np.ndarray, span: np.ndarray) -> np.ndarray:
    """The distance between the quartiles or, in a column that is mostly one value, the usual distance of the rest."""
    distances = np.abs(sample - median)
    usual = _median(np.where(distances > 0, distances, np.nan))
    upper, lower = np.quantile(sample, [0.75, 0.25], axis=0)
    return np.where(upper > lower, upper - lower, np.where(usual > 0, usual, span))


def _reach(distances: np.ndarray) -> float:
    """A distance within the gap that parts the one or two farthest values from all others, if there is such a gap."""
    farthest = np.unique(distances[distances > 0])[-3:]
    gaps = np.flatnonzero(farthest[1:] / NO_DATA_GAP > farthest[:-1])
    return float(min(farthest[gaps[0]] * NO_DATA_GAP / 2, MAX_FLOAT32)) if len(gaps) else MAX_FLOAT32
