"""Numbers, dates and times of day: filled in, scaled, and spread over bins and waves."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from kerasmlp.predictor.backend import Arrays, Backend, Tensor
from kerasmlp.predictor.encoders import bins
from kerasmlp.predictor.encoders.base import (
    Encoded,
    FeatureEncoder,
    Start,
    gain,
    positions_of,
    rounded_up,
    sample_size,
    take_columns,
)
from kerasmlp.predictor.rows import Rows, sample_of
from kerasmlp.predictor.schema import Column, Schema

SQUASH_LIMIT = 3.0
# Keeps squares and products finite in float32, whatever a file holds.
FARTHEST = 1e9
LARGEST = 1e38
# A column is held from an origin of its own if float32 would move its values by this share of their spread.
ROUNDING = 1e-4
# A value this many times as far out as any other stands for "no data".
SENTINEL_GAP = 1000
# In training ranges: how far outside that range a value is worth a note.
CLEARLY_OUTSIDE = 0.25
CYCLE_DAYS = {"number": (), "time": (1.0,), "date": (1.0, 7.0, 365.25)}
MAX_WAVES = 1024
RELEVANCE_BINS = 32


@dataclass(frozen=True)
class Numbers(FeatureEncoder):
    # Subtracted in float64. The other fields are measured from it.
    origin: np.ndarray
    median: np.ndarray
    spread: np.ndarray
    low: np.ndarray
    high: np.ndarray
    # Values this far from the median count as missing.
    reach: np.ndarray
    has_missing: np.ndarray
    # Whether any value lies between the two ends.
    has_between: np.ndarray

    @classmethod
    def fit(cls, rows: Rows) -> tuple[Self, dict[int, Column]] | None:
        schema = rows.schema
        whole = schema.source == "array"
        positions = np.arange(math.prod(schema.input_shape)) if whole else positions_of(schema, *CYCLE_DAYS)
        if not len(positions):
            return None
        low, high, missing = _extremes(rows, positions)
        sample = take_columns(rows.sample(sample_size(schema)).read_features(), positions).astype(np.float64)
        sample = np.where(np.isnan(sample).all(axis=0), np.nan_to_num(low), sample)
        median = _median(sample)
        sample = np.where(np.isnan(sample), median, sample)
        spread = _spread(sample, median, high - low)
        reach = np.full(len(positions), LARGEST)
        for index in np.flatnonzero(np.fmax(high - median, median - low) > SENTINEL_GAP * spread):
            values = np.concatenate([take_columns(p.read_features(), positions[[index]]) for p in rows.chunks()])[:, 0]
            reach[index] = _reach(np.abs(values - median[index]))
            ordinary = values[np.abs(values - median[index]) < reach[index]]
            low[index], high[index], missing[index] = ordinary.min(), ordinary.max(), len(ordinary) < len(values)
        near = np.where(np.abs(sample - median) < 3 * spread, sample, median).clip(-LARGEST, LARGEST)
        origin = np.where(np.abs(near.astype(np.float32) - near).max(axis=0) > ROUNDING * spread, median, 0)
        # A column that was constant teaches nothing, so its values must not reach untrained weights later.
        spread = np.where(high > low, spread, np.inf)
        ranges = zip(positions.tolist(), np.nan_to_num(low).tolist(), np.nan_to_num(high).tolist(), strict=True)
        columns = {} if whole else {i: replace(schema.columns[i], low=least, high=most) for i, least, most in ranges}
        between = np.logical_or.reduce((low < sample) & (sample < high))
        figures = (median - origin, spread, low - origin, high - origin, reach, missing, between)
        return cls(positions, origin, *figures), columns

    def prepare(self, rows: Rows, values: Any, schema: Schema, training: bool) -> Arrays:
        numbers = take_columns(values, self.positions)
        with np.errstate(over="ignore"):
            return {"numbers": (numbers - self.origin if self.origin.any() else numbers).astype(np.float32, copy=False)}

    def start(self, member: Start, schema: Schema) -> None:
        network = member.network
        chosen = sample_of(np.arange(len(member.rows)), sample_size(schema))
        numbers = take_columns(member.rows[chosen].read_features(), self.positions) - self.origin
        numbers = np.where(np.abs(numbers - self.median) < self.reach, numbers, self.median)
        centre, spread = self.median, self.spread
        if not network.hidden:
            deviation = numbers.std(axis=0)
            centre, spread = numbers.mean(axis=0), np.where((deviation > 0) & (spread < np.inf), deviation, spread)
        scaled = np.clip((numbers - centre) / spread, -FARTHEST, FARTHEST)
        bounds = np.outer([-FARTHEST, FARTHEST], np.ones(len(centre)))
        arrays = {"fill": self.median, "reach": self.reach, "centre": centre, "scale": 1 / spread}
        arrays["flagged"] = np.flatnonzero(self.has_missing)
        clock = [
            i
            for i, position in enumerate(self.positions)
            if schema.time and schema.columns[position].name == schema.time
        ]
        if clock:
            # Past the training rows a network's guess at a trend is arbitrary, so it holds the last level it saw.
            times = scaled[:, clock]
            bounds[:, clock] = [[times.min()], [times.max()]] if network.time != "ignored" else 0
            slope = (
                np.linalg.lstsq(times - times.mean(), member.signals[chosen, :1])[0]
                * (network.time == "trend")
                * member.gain
            )
            arrays |= {"clock": np.array(clock), "trend": slope[0]}
        arrays |= {"least": bounds[0], "most": bounds[1]}
        member.add_features(self.positions, network.value_factor)
        member.add_features(self.positions[arrays["flagged"]])
        if network.hidden:
            arrays |= {"squash": np.array(SQUASH_LIMIT**-2)} | self._bins(member, np.clip(scaled, *bounds), chosen)
            arrays |= self._cycles(numbers, schema) | self._waves(member)
            member.add_features(self.positions[arrays["bin_columns"]], network.bin_factor)
            member.add_features(self.positions[np.tile(arrays["cycle_columns"], 2)])
            member.add_features(self.positions[arrays["wave_columns"].repeat(network.waves)])
        member.constants |= {f"numbers/{name}": _narrowed(values) for name, values in arrays.items() if values.size}

    def _bins(self, member: Start, scaled: np.ndarray, chosen: np.ndarray) -> Arrays:
        """Also measure each column's relevance, with its bins as levels."""
        network, columns, signals = member.network, list(np.ascontiguousarray(scaled.T)), member.signals[chosen]
        most = max(2, len(scaled) // bins.MIN_ROWS_PER_BIN)
        for position, values in zip(self.positions.tolist(), columns, strict=True) if network.relevance else ():
            levels = np.searchsorted(bins.edges(values, RELEVANCE_BINS, most), values.astype(np.float32))
            member.gains[position] = gain(levels, signals)
        arrays = bins.fit(columns, network.bins)
        # Bins that do nothing bring every fold to one shape, which is compiled once.
        count = len(arrays["bin_low"])
        shared = member.shapes.setdefault("bins", rounded_up(math.ceil(1.02 * count), 16))
        padded = shared if count <= shared else rounded_up(count, 16)
        return {name: np.pad(values, (0, padded - count)) for name, values in arrays.items()}

    def _waves(self, member: Start) -> Arrays:
        """Learned cosines (Gorishniy et al., 2022) of the columns that have more than two values."""
        network, columns = member.network, np.flatnonzero(self.has_between)
        shape = (len(columns), network.waves)
        if not 0 < math.prod(shape) <= MAX_WAVES:
            return {"wave_columns": columns[:0]}
        member.weights["numbers/frequencies"] = member.random.normal(0, network.frequency, shape).astype(np.float32)
        member.weights["numbers/phases"] = member.random.random(shape, np.float32)
        return {"wave_columns": columns}

    def _cycles(self, numbers: np.ndarray, schema: Schema) -> Arrays:
        """The days, weeks and years that a column moves within, and for a date goes through more than once."""
        kinds = [schema.columns[position].kind for position in self.positions] if schema.columns else []
        cycles = [
            (index, days)
            for index, kind in enumerate(kinds)
            for days in CYCLE_DAYS[kind]
            if (kind == "time" or np.ptp(numbers[:, index]) > 1.5 * days)
            and np.ptp(numbers[:, index] % days) > days / 20
        ]
        columns, days = np.array(cycles).reshape(-1, 2).T
        return {"cycle_columns": columns.astype(int), "cycle_rates": 1 / days}

    @staticmethod
    def encode(backend: Backend, inputs: Mapping[str, Tensor]) -> Encoded:
        ops, numbers = backend.ops, inputs["numbers"]
        # NaN is less than nothing. Every export format can say this, while some lack an "is NaN".
        present = ops.less(ops.abs(numbers - backend["numbers/fill"]), backend["numbers/reach"])
        centred = ops.where(present, numbers, backend["numbers/fill"]) - backend["numbers/centre"]
        unbounded = centred * backend["numbers/scale"]
        values = scaled = ops.minimum(ops.maximum(unbounded, backend["numbers/least"]), backend["numbers/most"])
        if "numbers/squash" in backend:
            # Far-out values are squashed smoothly, as in RealMLP (Holzmüller et al., 2024).
            values = scaled / ops.sqrt(ops.square(scaled) * backend["numbers/squash"] + 1.0)
        features = [values]
        if "numbers/flagged" in backend:
            features.append(1.0 - backend.columns("numbers/flagged", backend.floats(present)))
        if "numbers/bin_columns" in backend:
            # In place, since these are most of a table's inputs and NumPy would copy them at every step.
            ramps = backend.columns("numbers/bin_columns", scaled)
            ramps -= backend["numbers/bin_low"]
            ramps *= backend["numbers/bin_slope"]
            ramps = ops.clip(ramps, 0.0, bins.HEIGHT)
            ramps -= backend["numbers/bin_mean"]
            features.append(ramps)
        if "numbers/cycle_columns" in backend:
            turns = backend.columns("numbers/cycle_columns", centred) * backend["numbers/cycle_rates"]
            features += [backend.wave(turns - 0.25), backend.wave(turns)]
        if "numbers/wave_columns" in backend:
            turns = ops.expand_dims(backend.columns("numbers/wave_columns", values), 2) * backend["numbers/frequencies"]
            waves = backend.wave(turns + backend["numbers/phases"])
            features.append(ops.reshape(waves, (-1, math.prod(waves.shape[1:]))))
        if "numbers/trend" in backend:
            return Encoded(features, trends=[backend.columns("numbers/clock", unbounded) * backend["numbers/trend"]])
        return Encoded(features)

    def prepare_in_keras(self, keras: Any, raw: Any, schema: Schema) -> dict[str, Tensor]:
        ops, (plain, fine) = keras.ops, (np.flatnonzero(self.origin == 0), np.flatnonzero(self.origin))
        if not len(fine):
            return {"numbers": raw(self.positions)}
        parts = [ops.cast(raw(self.positions[fine]) - self.origin[fine], "float32")]
        parts += [ops.cast(raw(self.positions[plain]), "float32")] if len(plain) else []
        return {"numbers": ops.take(ops.concatenate(parts, axis=1), np.argsort([*fine, *plain]), axis=1)}

    def input_dtypes(self) -> dict[int, str]:
        return dict.fromkeys(self.positions[self.origin != 0].tolist(), "float64")

    def drift_counts(self, values: Any, prepared: Arrays) -> dict[str, np.ndarray]:
        numbers, margin = prepared["numbers"], CLEARLY_OUTSIDE * (self.high - self.low)
        least, most = (
            bound.clip(-LARGEST, LARGEST).astype(np.float32) for bound in (self.low - margin, self.high + margin)
        )
        sentinel = (self.reach < LARGEST) & (np.abs(numbers - self.median) >= self.reach)
        return {
            "Values missing where none were in training": np.isnan(numbers).sum(axis=0) * ~self.has_missing,
            "Values far outside the range of training": (((numbers < least) | (numbers > most)) & ~sentinel).sum(
                axis=0
            ),
        }


def _narrowed(values: np.ndarray) -> np.ndarray:
    return values.astype(np.int32) if values.dtype.kind == "i" else values.clip(-LARGEST, LARGEST).astype(np.float32)


def _extremes(rows: Rows, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each column's least and greatest value and whether any is missing, over all rows: a sample misses rare ones."""
    chunks = (take_columns(chunk.read_features(), positions) for chunk in rows.chunks())
    figures = [(np.fmin.reduce(chunk), np.fmax.reduce(chunk), np.isnan(chunk).any(axis=0)) for chunk in chunks]
    lows, highs, missing = np.array(figures, np.float64).swapaxes(0, 1)
    return np.fmin.reduce(lows), np.fmax.reduce(highs), missing.any(axis=0)


def _median(values: np.ndarray) -> np.ndarray:
    """`np.nanmedian` over rows, without its loop over the columns. NaN sorts last."""
    ordered, counts = np.sort(values, axis=0), (~np.isnan(values)).sum(axis=0)
    middle = np.take_along_axis(ordered, np.array([(counts - 1) // 2, counts // 2]), axis=0)
    return middle[0] / 2 + middle[1] / 2


def _spread(sample: np.ndarray, median: np.ndarray, span: np.ndarray) -> np.ndarray:
    """The distance between the quartiles or, in a column that is mostly one value, the usual distance of the rest."""
    distances = np.abs(sample - median)
    usual = _median(np.where(distances > 0, distances, np.nan))
    quartiles = np.subtract(*np.quantile(sample, [0.75, 0.25], axis=0))
    return np.where(quartiles > 0, quartiles, np.where(usual > 0, usual, span))


def _reach(distances: np.ndarray) -> float:
    """A distance within the gap that parts the one or two farthest values from all others, if there is one."""
    top = np.unique(distances[distances > 0])[-3:]
    gaps = np.flatnonzero(top[1:] / SENTINEL_GAP > top[:-1])
    return float(min(top[gaps[0]] * SENTINEL_GAP / 2, LARGEST)) if len(gaps) else LARGEST
