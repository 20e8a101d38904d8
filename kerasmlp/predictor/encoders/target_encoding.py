"""Target encoding (Micci-Barreca, 2001): a level is replaced by its rows' mean target, and by their number.

A mean that held a training row's own target would leak it, and the network would trust the means far too much. So
they are cross-fitted, as in scikit-learn's `TargetEncoder`: the training rows are dealt into inner folds, and a row
gets the means of the other folds. All rows of a group share a fold, since they would give each other away too.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from kerasmlp.predictor.ops import Ops, Tensor
from kerasmlp.predictor.rows import Rows

INNER_FOLDS = 10
MAX_TARGET_COLUMNS = 8
# A level's mean counts this many rows of the overall mean besides its own, which keeps a rare level near that.
PRIOR_ROWS = 10
# The standard deviation that the log counts are given. The means get 1.
COUNT_SCALE = 0.5


@dataclass(frozen=True)
class TargetEncoding:
    """Levels of shape (rows, columns) give (rows, columns * statistics): a log count, and a mean for each target."""

    # (levels, statistics): from all training rows, for prediction.
    statistics: np.ndarray
    # (levels * INNER_FOLDS, statistics): from all inner folds but one, for training.
    cross_fitted: np.ndarray

    @classmethod
    def fit(
        cls,
        codes: np.ndarray,
        sizes: np.ndarray,
        length: int,
        folds: np.ndarray,
        targets: np.ndarray,
        weights: np.ndarray,
    ) -> Self:
        """Fit one table for several columns, with each column's levels following the last one's.

        Args:
            codes: (rows, columns).
            sizes: (columns,), the number of codes that each column has.
            length: The table is padded to this many levels.
            folds: (rows,), from `inner_folds`.
            targets: (rows, a few columns), standardised.
            weights: (rows,).
        """
        targets = targets[:, :MAX_TARGET_COLUMNS]
        parts = [
            _fit_column(column, size, folds, targets, weights) for column, size in zip(codes.T, sizes, strict=True)
        ]
        table = np.concatenate(parts).astype(np.float32)
        table = np.pad(table, [(0, length - len(table)), (0, 0), (0, 0)])
        return cls(table[:, INNER_FOLDS].copy(), table[:, :INNER_FOLDS].reshape(-1, table.shape[2]))

    def __call__(self, ops: Ops, levels: Tensor, folds: Tensor | None) -> Tensor:
        """Training passes the rows' inner `folds`, of shape (rows, 1)."""
        if folds is None:
            return ops.merge_last_axes(ops.lookup(self.statistics, levels))
        return ops.merge_last_axes(ops.lookup(self.cross_fitted, levels * INNER_FOLDS + folds))


def inner_folds(rows: Rows) -> np.ndarray:
    """(rows,): a fold that is a hash of the row's group, or else of its position, and so the same for every member."""
    keys = (rows.index if rows.groups is None else rows.groups[rows.index]).astype(np.uint64)
    hashes = keys * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(40)
    return (hashes % np.uint64(INNER_FOLDS)).astype(np.int32)


def _fit_column(
    codes: np.ndarray, size: int, folds: np.ndarray, targets: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """(size, INNER_FOLDS + 1, statistics): without each inner fold in turn, and last from all of them."""
    weights = weights / weights.mean()
    cells = codes * INNER_FOLDS + folds
    summed = [weights, *(targets.T * weights)]
    sums = np.stack([np.bincount(cells, values, size * INNER_FOLDS) for values in summed], axis=1)
    sums = sums.reshape(size, INNER_FOLDS, -1)
    total = sums.sum(axis=1, keepdims=True)
    # Scaled up to the size of all folds, so that counts and priors mean the same in training and in prediction.
    others = (total - sums) * INNER_FOLDS / (INNER_FOLDS - 1)

    sums = np.concatenate([others, total], axis=1)
    counts, target_sums = sums[..., :1], sums[..., 1:]
    statistics = np.concatenate([np.log1p(counts.clip(min=0)), target_sums / (counts + PRIOR_ROWS)], axis=2)

    in_training = statistics[codes, folds]
    scale = np.array([COUNT_SCALE] + [1.0] * targets.shape[1]) / (in_training.std(axis=0) + 0.01)
    return (statistics - in_training.mean(axis=0)) * scale
