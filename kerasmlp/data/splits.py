"""Splitting rows into training, validation and test rows: seeded, stratified, and true to groups and time.

A *unit* is a set of rows that must stay on one side of every split: a group, a moment in time, or copies of one row.
A *stratum* is a class, or for regression a quantile of the target. Both are given as one whole number a row.
"""

import math
from dataclasses import dataclass

import numpy as np

from kerasmlp.errors import UserError
from kerasmlp.predictor.rows import Rows
from kerasmlp.settings.config import Config
from kerasmlp.settings.defaults import VALIDATION_SPLIT, count_folds
from kerasmlp.settings.seeds import SeedStream

# Besides the folds 0, 1 and so on, a row may be in one of these.
ALWAYS_TRAINED = -1
TEST = -2

TEST_SPLIT = 0.2
MAX_REGRESSION_STRATA = 10
MIN_ROWS_PER_STRATUM = 20
# Under --time, each stretch of validation rows holds about one part in this many of the rows.
TIME_STRETCHES = 20
# The sample from which the number of possible rows is estimated.
SAMPLE_ROWS = 2000
SAMPLE_COLUMNS = 256


@dataclass(frozen=True)
class Splits:
    """Each row's fold. The members of fold k validate on its rows and train on all others that are not test rows.

    Every method but `count` returns positions among the rows.

    Attributes:
        folds: int8 of shape (rows,): a fold's number from 0, `ALWAYS_TRAINED` or `TEST`.
    """

    folds: np.ndarray

    @property
    def count(self) -> int:
        """The number of folds: 1 for a plain validation split, and 0 with no validation rows."""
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
        """The rows that some member validates on."""
        return np.flatnonzero(self.folds >= 0)

    def train(self, fold: int) -> np.ndarray:
        return np.flatnonzero((self.folds != TEST) & (self.folds != fold))

    def validation(self, fold: int) -> np.ndarray:
        return np.flatnonzero(self.folds == fold)


def split(rows: Rows, hashes: np.ndarray, config: Config, has_test_data: bool) -> Splits:
    """Hold out the test rows, and then divide the rest into folds or hold out a share of them to validate on.

    Args:
        rows: The rows of the training source.
        hashes: Their `row_hashes`, by which copies are found.
        config: The settings that give the shares and the seed.
        has_test_data: Whether test rows come from elsewhere, so that by default none are held out.
    """
    schema = rows.schema
    targets = rows.read_targets()
    units = _units(rows, hashes)
    strata = targets if schema.classes else quantile_strata(targets)
    seed = config.seed if config.split_seed is None else config.split_seed
    random = np.random.default_rng([seed, SeedStream.SPLITS])
    test_share = _share(config.test_split, TEST_SPLIT, has_test_data)
    validation_share = _share(config.validation_split, VALIDATION_SPLIT, bool(config.validation_data))

    if rows.time is None:
        is_test = hold_out(strata, units, test_share, random)
    else:
        is_test = _time_ranks(rows.time[rows.index], units) > 1 - test_share

    rest = np.flatnonzero(~is_test)
    fold_count = count_folds(config, schema.source, len(rest), schema.width)
    folds = np.full(len(rows), TEST, np.int8)
    if rows.time is None:
        folds[rest] = _random_folds(strata[rest], units[rest], fold_count, validation_share, random)
    else:
        ranks = _time_ranks(rows.time[rows.index[rest]], units[rest])
        folds[rest] = _time_folds(ranks, fold_count, validation_share)
    splits = Splits(folds)

    lacks_test = test_share and not is_test.any()
    lacks_validation = validation_share and not splits.count
    column = schema.group or schema.time
    if column and (lacks_test or lacks_validation or not len(splits.train(0))):
        flag = "--group" if schema.group else "--time"
        raise UserError(f"The {flag} column {column!r} has too few different values to split the rows by.")
    return splits


def hold_out(strata: np.ndarray, units: np.ndarray, share: float, random: np.random.Generator) -> np.ndarray:
    """Choose about `share` of each stratum's rows, in whole units, leaving each stratum at least one unit.

    Returns:
        A boolean mask of shape (rows,), true for the chosen rows.
    """
    _, first_rows, unit_of_row, sizes = np.unique(units, return_index=True, return_inverse=True, return_counts=True)
    unit_strata = strata[first_rows]
    order = _shuffled_by_stratum(unit_strata, random)
    stratum_starts = np.flatnonzero(np.diff(unit_strata[order])) + 1
    is_held = np.zeros(len(sizes), bool)
    rows_due = 0.0
    for stratum_units in np.split(order, stratum_starts):
        # Carrying the remainder from one stratum to the next makes the total come out right.
        rows_due += share * sizes[stratum_units].sum()
        candidates = stratum_units[:-1]
        taken = candidates[np.cumsum(sizes[candidates]) - sizes[candidates] / 2 <= rows_due]
        is_held[taken] = True
        rows_due -= sizes[taken].sum()
    return is_held[unit_of_row]


def quantile_strata(targets: np.ndarray) -> np.ndarray:
    """Return, for each regression target, the number of the quantile that it falls in."""
    count = int(np.clip(len(targets) // MIN_ROWS_PER_STRATUM, 1, MAX_REGRESSION_STRATA))
    return np.searchsorted(np.quantile(targets, np.arange(1, count) / count), targets)


def _share(asked: float | None, default: float, comes_apart: bool) -> float:
    if asked is not None:
        return asked
    return 0.0 if comes_apart else default


def _units(rows: Rows, hashes: np.ndarray) -> np.ndarray:
    """Return the number of each row's unit: its group, else its moment in time, else its set of copies."""
    keys = rows.time if rows.groups is None else rows.groups
    if keys is not None:
        return np.unique(keys[rows.index], return_inverse=True)[1]
    _, first_rows, copy_of = np.unique(hashes, return_index=True, return_inverse=True)
    if len(first_rows) == len(rows) or _repeats_by_nature(rows, len(first_rows)):
        return np.arange(len(rows))
    return first_rows[copy_of]


def _repeats_by_nature(rows: Rows, distinct_rows: int) -> bool:
    """Whether so few different rows are possible that new data will repeat them too, and training must see them all."""
    if 10 * distinct_rows <= len(rows):
        return True
    if rows.schema.source == "sparse":
        return False
    sample = rows.sample(SAMPLE_ROWS)
    columns = sample.read_features().reshape(len(sample), -1).T
    stride = 1 + len(columns) // SAMPLE_COLUMNS
    possible_rows = math.prod(len(np.unique(column)) for column in columns[::stride])
    return 2 * possible_rows <= len(rows)


def _time_ranks(times: np.ndarray, units: np.ndarray) -> np.ndarray:
    """For each row, return the share of all rows that come before the middle of its unit."""
    _, unit_of_row, sizes = np.unique(units, return_inverse=True, return_counts=True)
    mean_times = np.bincount(unit_of_row, times - times.min()) / sizes
    order = np.argsort(mean_times, kind="stable")
    middles = np.empty(len(sizes))
    middles[order] = (np.cumsum(sizes[order]) - sizes[order] / 2) / len(times)
    return middles[unit_of_row]


def _random_folds(
    strata: np.ndarray, units: np.ndarray, fold_count: int, validation_share: float, random: np.random.Generator
) -> np.ndarray:
    """Deal the units of each stratum out to the folds in turn, or for one fold hold out a share of them."""
    if fold_count <= 1:
        return np.where(hold_out(strata, units, validation_share, random), 0, ALWAYS_TRAINED)
    _, first_rows, unit_of_row = np.unique(units, return_index=True, return_inverse=True)
    turn_of_unit = np.argsort(_shuffled_by_stratum(strata[first_rows], random))
    return _without_empty_folds((turn_of_unit % fold_count)[unit_of_row])


def _time_folds(ranks: np.ndarray, fold_count: int, validation_share: float) -> np.ndarray:
    """Cut time into one stretch a fold, or for one fold hold out evenly spaced stretches."""
    if fold_count > 1:
        # Fold 0, on which the presets are compared, is the latest stretch.
        return _without_empty_folds(((1 - ranks) * fold_count).astype(int))
    # Each stretch lies in the middle of its period, so the latest rows stay for training.
    periods = max(1, round(validation_share * TIME_STRETCHES))
    place_in_period = ranks * periods % 1
    return np.where(np.abs(place_in_period - 0.5) < validation_share / 2, 0, ALWAYS_TRAINED)


def _without_empty_folds(folds: np.ndarray) -> np.ndarray:
    """Number the folds with no gap. A single fold would leave nothing to train on, so its rows are all trained on."""
    if folds.min() == folds.max():
        return np.full(len(folds), ALWAYS_TRAINED)
    return np.unique(folds, return_inverse=True)[1]


def _shuffled_by_stratum(strata: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Return positions that run through the strata in order, and through each stratum at random."""
    order = random.permutation(len(strata))
    return order[np.argsort(strata[order], kind="stable")]
