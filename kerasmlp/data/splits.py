"""Splitting rows into training, validation and test rows: seeded, stratified, and true to groups and time.

`folds.py` has the ways to divide them, and says what a unit, a stratum and a count are.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from kerasmlp.data import folds as dividing
from kerasmlp.data.folds import ALWAYS_TRAINED, RESERVED, TEST
from kerasmlp.data.hashes import look_up
from kerasmlp.data.repeats import row_counts
from kerasmlp.errors import UserError
from kerasmlp.predictor.rows import Rows
from kerasmlp.settings.config import Config
from kerasmlp.settings.defaults import MIN_ROWS_FOR_FOLDS, VALIDATION_SPLIT, count_folds
from kerasmlp.settings.seeds import SeedStream

TEST_SPLIT = 0.2
# Where this share of new rows will repeat a training row by chance, equal rows need not stay together.
USUAL_REPEAT = 0.5
# Under --group and --time together, at least this share of the latest rows is of groups that are held out.
MIN_UNSEEN_SHARE = 0.3


class Pieces(NamedTuple):
    """Rows whose counts were divided among the splits. Both fields have the shape (pieces,)."""

    # The position of the row that each is a piece of, and its share of that row's weight.
    rows: np.ndarray
    shares: np.ndarray


@dataclass(frozen=True)
class Splits:
    """Each row's fold. The members of fold k validate on its rows, and train on the other folds' and `ALWAYS_TRAINED`.

    `test`, `trained`, `validated`, `train` and `validation` give positions among the rows.

    Attributes:
        folds: int8 of shape (rows,): a fold's number from 0, or one of the negative codes of `folds.py`.
        pieces: If rows were divided, `folds` are those of these pieces.
        is_validation_trained_on: Whether the validation rows are all copies of training rows, or of trained groups.
    """

    folds: np.ndarray
    pieces: Pieces | None = None
    is_validation_trained_on: bool = False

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
        return self.train(0) if self.count < 2 else np.flatnonzero(self.folds >= ALWAYS_TRAINED)

    @property
    def validated(self) -> np.ndarray:
        """The rows that some member validates on."""
        return np.flatnonzero(self.folds >= 0)

    def train(self, fold: int) -> np.ndarray:
        return np.flatnonzero((self.folds >= ALWAYS_TRAINED) & (self.folds != fold))

    def validation(self, fold: int) -> np.ndarray:
        return np.flatnonzero(self.folds == fold)

    def for_refit(self, group_hashes: np.ndarray | None) -> Self:
        """The splits in which the test rows are trained on too. A row whose group is in a fold joins that fold."""
        is_added = np.isin(self.folds, (TEST, RESERVED))
        folds = np.where(is_added, ALWAYS_TRAINED, self.folds)
        if group_hashes is not None:
            validated = self.validated
            folds[is_added] = look_up(group_hashes[validated], folds[validated], group_hashes[is_added], ALWAYS_TRAINED)
        return replace(self, folds=folds)


class Splitter:
    """Holds out the test rows, and then divides the rest into folds or holds out a share of them to validate on.

    Args:
        config: The settings that give the shares and the seed.
        has_test_data: Whether test rows come from elsewhere, so that by default none are held out.
        chance_of_repeat: From `repeats.chance_of_repeat`.
    """

    def __init__(self, config: Config, has_test_data: bool, chance_of_repeat: float) -> None:
        self.config = config
        self.test_share = _share(config.test_split, TEST_SPLIT, has_test_data)
        self.validation_share = _share(config.validation_split, VALIDATION_SPLIT, bool(config.validation_data))
        self.repeats_are_usual = chance_of_repeat >= USUAL_REPEAT
        seed = config.seed if config.split_seed is None else config.split_seed
        self.random = np.random.default_rng([seed, SeedStream.SPLITS])

    def split(self, rows: Rows, hashes: np.ndarray) -> Splits:
        """Split the rows of a training source, given their `row_hashes`, by which copies are found."""
        schema = rows.schema
        column = schema.time or schema.group
        if self.repeats_are_usual and not column and row_counts(rows).max() > 1:
            return self._split_counts(rows)
        folds = self.test_folds(rows, hashes, self.test_share)
        if column and self.test_share and TEST not in folds:
            named = " and ".join(f"--{flag}={name}" for flag in ("group", "time") if (name := getattr(schema, flag)))
            raise UserError(
                f"With {named}, no rows can be held out that leave every class to train on. Split by another column."
            )
        rest = np.flatnonzero(folds == ALWAYS_TRAINED)
        folds[rest] = self.validation_folds(rows[rest], hashes[rest], self.count_folds(rows, len(rest)))
        return Splits(folds)

    def count_folds(self, rows: Rows, count: int) -> int:
        return count_folds(self.config, rows.schema.source, count, rows.schema.width)

    def test_folds(self, rows: Rows, hashes: np.ndarray, share: float) -> np.ndarray:
        """Return `TEST` for about that share of the rows, and `RESERVED` or `ALWAYS_TRAINED` for the others."""
        folds = np.full(len(rows), ALWAYS_TRAINED, np.int8)
        if rows.time is None:
            folds[self._hold_out(rows, hashes, share)] = TEST
            return folds
        is_test = dividing.latest(dividing.time_ranks(rows.time[rows.index], row_counts(rows)), share)
        if rows.groups is not None and is_test.any():
            folds[self._unseen_groups(rows.groups[rows.index], is_test)] = RESERVED
        folds[is_test] = TEST
        return folds

    def validation_folds(self, rows: Rows, hashes: np.ndarray, fold_count: int) -> np.ndarray:
        """Return each row's fold, or `ALWAYS_TRAINED`."""
        counts = row_counts(rows)
        if rows.time is not None and rows.groups is None:
            ranks = dividing.time_ranks(rows.time[rows.index], counts)
            return dividing.time_folds(ranks, fold_count, self.validation_share)
        if fold_count > 1:
            return dividing.deal(_strata(rows), self._units(rows, hashes), fold_count, self.random, counts)
        return np.where(self._hold_out(rows, hashes, self.validation_share), 0, ALWAYS_TRAINED)

    def _hold_out(self, rows: Rows, hashes: np.ndarray, share: float) -> np.ndarray:
        hold_out = dividing.hold_out if rows.groups is None else dividing.hold_out_groups
        return hold_out(_strata(rows), self._units(rows, hashes), share, self.random, row_counts(rows))

    def _units(self, rows: Rows, hashes: np.ndarray) -> np.ndarray:
        """Return the number of each row's unit: its group, or else its set of copies."""
        if rows.groups is not None:
            return rows.groups[rows.index]
        if self.repeats_are_usual:
            return np.arange(len(rows))
        _, first_rows, copy_of = np.unique(hashes, return_index=True, return_inverse=True)
        return first_rows[copy_of]

    def _unseen_groups(self, groups: np.ndarray, is_late: np.ndarray) -> np.ndarray:
        """A mask of the rows of the groups to hold out whole: those that cost training the fewest earlier rows."""
        _, group_of_row = np.unique(groups, return_inverse=True)
        late, earlier = np.bincount(group_of_row, is_late), np.bincount(group_of_row, ~is_late)
        order = self.random.permutation(np.flatnonzero(late))
        order = order[np.argsort(earlier[order] / late[order], kind="stable")]
        is_needed = np.cumsum(late[order]) - late[order] < MIN_UNSEEN_SHARE * late.sum()
        leaves_training_rows = np.cumsum(earlier[order]) < earlier.sum()
        return np.isin(group_of_row, order[is_needed & leaves_training_rows])

    def _split_counts(self, rows: Rows) -> Splits:
        """Divide each row's count among the splits at random, as that many equal rows would be divided."""
        counts = row_counts(rows).astype(np.int64)
        enough_for_folds = min(MIN_ROWS_FOR_FOLDS, int(counts.sum() * (1 - self.test_share)))
        fold_count = self.count_folds(rows, max(len(rows), enough_for_folds))
        if fold_count > 1:
            shares = dict.fromkeys(range(fold_count), 1 / fold_count)
        else:
            shares = {0: self.validation_share, ALWAYS_TRAINED: 1 - self.validation_share}
        shares = {TEST: self.test_share} | {fold: share * (1 - self.test_share) for fold, share in shares.items()}
        drawn = self.random.multinomial(counts, list(shares.values()))
        # A row of weight 0 stays as one piece, so that every row of the source is accounted for.
        drawn[counts == 0, -1] = 1
        positions, sides = np.nonzero(drawn)
        folds = dividing.without_gaps(np.array(list(shares), np.int8)[sides])
        return Splits(folds, Pieces(positions, drawn[positions, sides] / counts[positions].clip(min=1)))


def _share(asked: float | None, default: float, comes_apart: bool) -> float:
    if asked is not None:
        return asked
    return 0.0 if comes_apart else default


def _strata(rows: Rows) -> np.ndarray:
    """Each row's stratum. All rows of a group have that of its rarest class, or of its mean target."""
    targets = rows.read_targets()
    if rows.groups is None:
        return targets if rows.schema.classes else dividing.quantile_strata(targets)
    _, group_of_row, sizes = np.unique(rows.groups[rows.index], return_inverse=True, return_counts=True)
    if not rows.schema.classes:
        return dividing.quantile_strata(np.bincount(group_of_row, targets) / sizes)[group_of_row]
    rarity = np.argsort(np.argsort(-np.bincount(targets), kind="stable"))
    rarest = np.zeros(len(sizes), np.intp)
    np.maximum.at(rarest, group_of_row, rarity[targets])
    return rarest[group_of_row]
