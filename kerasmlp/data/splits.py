"""Splitting rows into training, validation and test rows: seeded, stratified, and true to groups and time."""

import math
from dataclasses import dataclass

import numpy as np

from kerasmlp.errors import UserError
from kerasmlp.predictor.rows import Rows
from kerasmlp.settings.config import Config
from kerasmlp.settings.defaults import VALIDATION_SPLIT, count_folds

TEST_SPLIT = 0.2
REGRESSION_STRATA = 10
STRETCHES = 20
# Besides the folds 0, 1 and so on, a row may be in:
ALWAYS_TRAINED, TEST = -1, -2


@dataclass(frozen=True)
class Splits:
    """Each row's fold. The members of fold k validate on its rows and train on all others that are not test rows."""

    folds: np.ndarray

    @property
    def count(self) -> int:
        """1 for a plain validation split, and 0 with no validation rows."""
        return max(0, int(self.folds.max()) + 1)

    @property
    def test(self) -> np.ndarray:
        return np.flatnonzero(self.folds == TEST)

    @property
    def trained(self) -> np.ndarray:
        """The rows that some member trains on."""
        return self.train(0) if self.count < 2 else np.flatnonzero(self.folds != TEST)

    @property
    def validated(self) -> np.ndarray:
        return np.flatnonzero(self.folds >= 0)

    def train(self, fold: int) -> np.ndarray:
        return np.flatnonzero((self.folds != TEST) & (self.folds != fold))

    def validation(self, fold: int) -> np.ndarray:
        return np.flatnonzero(self.folds == fold)


def split(rows: Rows, hashes: np.ndarray, config: Config, has_test_data: bool) -> Splits:
    schema, targets = rows.schema, rows.read_targets()
    units = _units(rows, hashes)
    strata = targets if schema.classes else quantile_strata(targets)
    random = np.random.default_rng([config.seed if config.split_seed is None else config.split_seed, 1])
    times = None if rows.time is None else _time_ranks(rows.time[rows.index], units)
    test_share = TEST_SPLIT * (not has_test_data) if config.test_split is None else config.test_split
    in_test = hold_out(strata, units, test_share, random) if times is None else times > 1 - test_share
    rest = np.flatnonzero(~in_test)
    strata, units = strata[rest], units[rest]
    times = None if rows.time is None else _time_ranks(rows.time[rows.index[rest]], units)
    count = count_folds(config, schema.source, len(rest), schema.width)
    share = (
        VALIDATION_SPLIT * (not config.validation_data) if config.validation_split is None else config.validation_split
    )
    folds = np.full(len(rows), TEST, np.int8)
    if count > 1:
        # Fold 0, on which kinds of member are compared, is the latest stretch.
        numbers = _deal(strata, units, count, random) if times is None else ((1 - times) * count).astype(int)
        folds[rest] = np.unique(numbers, return_inverse=True)[1] if np.ptp(numbers) else ALWAYS_TRAINED
    else:
        held = hold_out(strata, units, share, random) if times is None else _stretches(times, share)
        folds[rest] = np.where(held, 0, ALWAYS_TRAINED)
    splits = Splits(folds)
    lacking = not len(splits.train(0)) or (test_share and not in_test.any()) or (share and not splits.count)
    if lacking and (name := schema.group or schema.time):
        flag = "--group" if schema.group else "--time"
        raise UserError(f"The {flag} column {name!r} has too few different values to split the rows by.")
    return splits


def hold_out(strata: np.ndarray, units: np.ndarray, share: float, random: np.random.Generator) -> np.ndarray:
    """Mark about `share` of each stratum's rows, in whole units, leaving each stratum at least one unit."""
    _, first_rows, unit_of_row, sizes = np.unique(units, return_index=True, return_inverse=True, return_counts=True)
    order = _shuffled_by_stratum(strata[first_rows], random)
    held = np.zeros(len(sizes), bool)
    owed = 0.0
    for members in np.split(order, np.flatnonzero(np.diff(strata[first_rows[order]])) + 1):
        # Carrying the remainder from one stratum to the next makes the total come out right.
        owed += share * sizes[members].sum()
        candidates = members[:-1]
        taken = candidates[np.cumsum(sizes[candidates]) - sizes[candidates] / 2 <= owed]
        held[taken] = True
        owed -= sizes[taken].sum()
    return held[unit_of_row]


def quantile_strata(targets: np.ndarray) -> np.ndarray:
    count = int(np.clip(len(targets) // 20, 1, REGRESSION_STRATA))
    return np.searchsorted(np.quantile(targets, np.arange(1, count) / count), targets)


def _units(rows: Rows, hashes: np.ndarray) -> np.ndarray:
    """Number the sets of rows that stay on one side: groups, else moments in time, else duplicates."""
    if (given := rows.time if rows.groups is None else rows.groups) is not None:
        return np.unique(given[rows.index], return_inverse=True)[1]
    _, first_rows, copy_of = np.unique(hashes, return_index=True, return_inverse=True)
    if len(first_rows) == len(rows):
        return np.arange(len(rows))
    # Where few different rows are possible, new data will repeat them too, and training must see them all.
    possible = 5 * len(first_rows)
    if rows.schema.source != "sparse":
        columns = rows.sample(2000).read_features().reshape(min(len(rows), 2000), -1).T
        possible = min(possible, math.prod(len(np.unique(column)) for column in columns[:: 1 + len(columns) // 256]))
    return np.arange(len(rows)) if 2 * possible <= len(rows) else first_rows[copy_of]


def _time_ranks(times: np.ndarray, units: np.ndarray) -> np.ndarray:
    """For each row, the share of all rows that come before the middle of its unit."""
    _, unit_of_row, sizes = np.unique(units, return_inverse=True, return_counts=True)
    order = np.argsort(np.bincount(unit_of_row, times - times.min()) / sizes, kind="stable")
    middles = np.empty(len(sizes))
    middles[order] = (np.cumsum(sizes[order]) - sizes[order] / 2) / len(times)
    return middles[unit_of_row]


def _stretches(times: np.ndarray, share: float) -> np.ndarray:
    """Mark `share` of the rows in evenly spaced stretches of time. The latest rows stay for training."""
    count = max(1, round(share * STRETCHES))
    return np.abs(times * count % 1 - 0.5) < share / 2


def _deal(strata: np.ndarray, units: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    _, first_rows, unit_of_row = np.unique(units, return_index=True, return_inverse=True)
    return (np.argsort(_shuffled_by_stratum(strata[first_rows], random)) % count)[unit_of_row]


def _shuffled_by_stratum(strata: np.ndarray, random: np.random.Generator) -> np.ndarray:
    order = random.permutation(len(strata))
    return order[np.argsort(strata[order], kind="stable")]
