"""What a model has trained on, and so must not be scored on: rows and, under --group, whole groups."""

from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from kerasmlp.data.folds import ALWAYS_TRAINED, TEST
from kerasmlp.data.hashes import row_hashes
from kerasmlp.predictor.rows import Rows
from kerasmlp.predictor.scores import Scores


class RowsToScore(NamedTuple):
    """Labelled rows, less those that were trained on. If none would be left, they are all here."""

    rows: Rows
    trained_on: int = 0
    is_training_score: bool = False

    @property
    def remarks(self) -> Scores:
        """What goes beside the scores of these rows."""
        return {"trained_on": self.trained_on, "is_training_score": self.is_training_score}


@dataclass(frozen=True)
class KnownFolds:
    """Some rows or groups by their hashes, each with the fold that it was in, which may be `TEST`."""

    hashes: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint64))
    folds: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int8))

    @property
    def trained(self) -> np.ndarray:
        """The hashes of those that trained or validated."""
        return self.hashes[self.folds >= ALWAYS_TRAINED]

    def followed_by(self, hashes: np.ndarray | None, folds: np.ndarray) -> Self:
        """With those of a later run. Its fold replaces an earlier one, but `TEST` replaces none."""
        if hashes is None:
            return self
        is_trained, is_test = folds >= ALWAYS_TRAINED, folds == TEST
        all_folds = np.concatenate([folds[is_trained], self.folds, folds[is_test]])
        hashes, first = np.unique(np.concatenate([hashes[is_trained], self.hashes, hashes[is_test]]), return_index=True)
        return type(self)(hashes, all_folds[first])


@dataclass(frozen=True)
class TrainedOn:
    """The rows and groups of a run's training source, and those of any run that it started from.

    Attributes:
        rows: By `hashes.row_hashes`.
        groups: By `hashes.label_hashes`.
        chance_of_repeat: The share of new rows that will equal one of the rows by chance.
    """

    rows: KnownFolds = field(default_factory=KnownFolds)
    groups: KnownFolds = field(default_factory=KnownFolds)
    chance_of_repeat: float = 0.0

    def followed_by(
        self, folds: np.ndarray, hashes: np.ndarray, group_hashes: np.ndarray | None, chance_of_repeat: float
    ) -> Self:
        """With the rows of a run that starts from this one."""
        rows, groups = self.rows.followed_by(hashes, folds), self.groups.followed_by(group_hashes, folds)
        return type(self)(rows, groups, max(chance_of_repeat, self.chance_of_repeat))

    def includes(self, rows: Rows) -> np.ndarray:
        """A boolean mask of shape (rows,). Equal rows do not count where chance would give about as many."""
        is_trained_on = np.isin(row_hashes(rows), self.rows.trained)
        if is_trained_on.sum() <= 2 * self.chance_of_repeat * len(rows):
            is_trained_on[:] = False
        if (group_hashes := rows.read_group_hashes()) is not None:
            is_trained_on |= np.isin(group_hashes, self.groups.trained)
        return is_trained_on

    def to_score(self, rows: Rows) -> RowsToScore:
        is_trained_on = self.includes(rows)
        count = int(is_trained_on.sum())
        unseen = rows[np.flatnonzero(~is_trained_on)]
        if count and not unseen.read_weights().any():
            return RowsToScore(rows, count, is_training_score=True)
        return RowsToScore(unseen, count)
