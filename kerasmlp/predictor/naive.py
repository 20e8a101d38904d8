"""The naive forecasts that a model under --time must beat: a series' last value, or its value a season earlier.

A *series* is the rows that share some columns, such as a shop and a product, and has about one row for each moment.
"""

import zlib
from dataclasses import dataclass
from typing import Self

import numpy as np

from kerasmlp.predictor.heads import Head
from kerasmlp.predictor.rows import Rows
from kerasmlp.predictor.scores import Scores

# In days. A year of whole weeks keeps the weekday, where the rows are close enough together to have one.
SEASONS = {"the same time a day earlier": 1.0, "the same time a week earlier": 7.0}
YEAR = "the same time a year earlier"
YEAR_DAYS, YEAR_OF_WEEKS = 365.25, 364.0
LAST_VALUE = "the last value"
MAX_KEPT_VALUES = 100_000
MAX_SAMPLE_ROWS = 20_000
MAX_CANDIDATE_COLUMNS = 32
MAX_SERIES_COLUMNS = 4
MIN_ROWS_PER_SERIES = 4
# Columns name the series if at least this share of the rows are then alone at their moment.
MIN_ALONE_SHARE = 0.95
# The key of the series of all rows together, which stands in for one that training has not seen.
ALL_ROWS = np.uint64(0)


@dataclass(frozen=True)
class NaiveForecaster:
    """The latest values of each series. All but `columns` are (values,), sorted by series and time."""

    # The positions of the columns that name a series.
    columns: np.ndarray
    series: np.ndarray
    times: np.ndarray
    # The mean target of the series at that time.
    values: np.ndarray

    @classmethod
    def fit(cls, rows: Rows) -> Self | None:
        """From the training `rows`, if they are those of a regression with a time."""
        if rows.time is None or rows.schema.classes:
            return None
        all_times, rows = rows.time, rows.counted()
        times = all_times[rows.index]
        columns = _series_columns(rows, times)
        keys = [np.full(len(rows), ALL_ROWS)] + ([_series_of(rows, columns)] if len(columns) else [])
        series, moments, values = map(np.concatenate, zip(*(_means(rows, key, times) for key in keys), strict=True))
        is_last = np.append(series[1:] != series[:-1], True)
        earliest = max(moments.max() - 1.1 * YEAR_DAYS, np.sort(moments)[-MAX_KEPT_VALUES:][0])
        # Only dates have seasons.
        is_kept = is_last | ((moments >= earliest) & rows.schema.has_dates_as_time)
        return cls(columns, series[is_kept], moments[is_kept], values[is_kept])

    def score(self, rows: Rows, head: Head) -> Scores | None:
        """The scores of the naive forecast that does best on `rows`, if they are later than the training rows."""
        if rows.time is None or rows.time[rows.index].min() <= self.times.max():
            return None
        times, series = rows.time[rows.index], _series_of(rows, self.columns)
        series = np.where(np.isin(series, self.series), series, ALL_ROWS)
        moments = self.times[self.series == ALL_ROWS]
        wanted_times = {LAST_VALUE: np.full(len(rows), moments[-1])}
        if len(moments) > 1:
            step = np.median(np.diff(moments))
            for name, days in (SEASONS | {YEAR: YEAR_OF_WEEKS if step <= 7 else YEAR_DAYS}).items():
                if 1.5 * step < days <= np.ptp(moments) + step:
                    # The nearest moment is taken, since months differ in length.
                    seasons_back = np.ceil((times - moments[-1] - step / 2) / days).clip(min=1)
                    wanted_times[name] = times - seasons_back * days + step / 2

        targets, weights = rows.read_targets(), rows.read_weights()
        outcomes = {
            name: head.outcomes(self._latest(series, wanted)[:, None], targets, weights)
            for name, wanted in wanted_times.items()
        }
        best = min(outcomes, key=lambda name: outcomes[name].loss)
        return {"forecast": best, **head.summary(outcomes[best])}

    def _latest(self, series: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Each series' latest value up to that time, or else its first one."""
        moments = np.unique(self.times)
        starts = np.searchsorted(self.series, series)
        own_starts = np.searchsorted(self.series, self.series)
        # One sorted whole number stands for a series and a moment together.
        keys = own_starts * len(moments) + np.searchsorted(moments, self.times)
        wanted = starts * len(moments) + np.searchsorted(moments, times, side="right") - 1
        return self.values[np.maximum(np.searchsorted(keys, wanted, side="right") - 1, starts)]


def _series_columns(rows: Rows, times: np.ndarray) -> np.ndarray:
    """A few columns that tell apart the rows of one moment, or none if there are no such columns."""
    latest = np.argsort(times, kind="stable")[-MAX_SAMPLE_ROWS:]
    if not rows.schema.columns:
        return np.zeros(0, np.intp)
    values = rows[latest].read_features()
    candidates: dict[int, np.ndarray] = {}
    for position, column in enumerate(rows.schema.columns):
        is_code = column.kind == "category" or (column.kind == "number" and (values[:, position] % 1 == 0).all())
        if is_code and column.name != rows.schema.time and len(candidates) < MAX_CANDIDATE_COLUMNS:
            candidates[position] = np.unique(values[:, position], return_inverse=True)[1]

    def joined(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.unique(first * len(latest) + second, return_inverse=True)[1]

    moments = np.unique(times[latest], return_inverse=True)[1]
    series = np.zeros(len(latest), np.intp)
    chosen: list[int] = []
    while (told_apart := joined(series, moments).max() + 1) < MIN_ALONE_SHARE * len(latest):
        # The best column tells the most rows apart with the fewest series, as a shop does and its sales do not.
        merits = {}
        for position, codes in candidates.items():
            finer = joined(series, codes)
            gain = (joined(finer, moments).max() + 1) / told_apart
            if gain > 1 and (finer.max() + 1) * MIN_ROWS_PER_SERIES <= len(latest):
                merits[position] = np.log(gain) / np.log((finer.max() + 1) / (series.max() + 1))
        if not merits or len(chosen) == MAX_SERIES_COLUMNS:
            return np.zeros(0, np.intp)
        chosen.append(max(merits, key=merits.__getitem__))
        series = joined(series, candidates[chosen[-1]])
    return np.array(chosen, np.intp)


def _series_of(rows: Rows, columns: np.ndarray) -> np.ndarray:
    """uint64 of shape (rows,), which is the same in any file for rows that are equal in those columns."""
    keys = np.zeros(len(rows), np.uint64)
    for position in columns.tolist():
        distinct, codes = np.unique(rows.values[rows.index, position], return_inverse=True)
        texts = rows.texts.get(position)
        names = [texts[int(value)] if texts else str(value) for value in distinct]
        checksums = np.array([zlib.crc32(name.encode(errors="replace")) + 1 for name in names], np.uint64)
        keys = keys * np.uint64(2**32 + 15) + checksums[codes]
    return keys


def _means(rows: Rows, series: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each pair of a series and a time, in order, with its mean target."""
    order = np.lexsort((times, series))
    series, times, weights = series[order], times[order], rows.read_weights()[order]
    starts = np.flatnonzero(np.append(True, (series[1:] != series[:-1]) | (times[1:] != times[:-1])))
    totals = np.add.reduceat(rows.read_targets()[order] * weights, starts)
    return series[starts], times[starts], totals / np.add.reduceat(weights, starts)
