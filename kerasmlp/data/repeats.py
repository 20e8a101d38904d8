"""Telling copies from rows that are equal by chance.

A join or a careless merge makes *copies*, and a model that is scored on a copy of a training row is flattered. A table
of a few categories has equal rows *by chance*. New data will repeat them too, so they are scored like any others.
"""

import numpy as np

from kerasmlp.data.hashes import MULTIPLIER, feature_hashes, mix
from kerasmlp.predictor.rows import Rows

# With a smaller share of rows that repeat, it makes no difference what they are.
MIN_REPEATED_SHARE = 0.02
# So few different rows, each of which occurs so often, are all that there are to be had.
FEW_ROWS = 20
MANY_REPEATS = 10
MAX_SAMPLE_ROWS = 50_000
# More columns allow too many different rows for any table to crowd them.
MAX_CROWDED_COLUMNS = 64


def row_counts(rows: Rows) -> np.ndarray:
    """How many examples each row stands for: its weight if all weights are whole numbers, and else 1."""
    weights = rows.read_weights()
    return weights if (weights == np.round(weights)).all() else np.ones(len(rows))


def chance_of_repeat(rows: Rows, hashes: np.ndarray) -> float:
    """The share of new rows that will equal one of `rows` by chance. It is 0 if the rows that repeat are copies.

    Where chance makes rows equal, it also makes many that differ in a single column, or in the target alone. Copying
    makes none of those. They are counted among the different rows, so the number of copies does not matter.
    """
    _, first_rows, copy_of = np.unique(hashes, return_index=True, return_inverse=True)
    counts = np.bincount(copy_of, row_counts(rows))
    is_repeated = counts > 1
    repeated_share = float(counts[is_repeated].sum() / counts.sum())
    if repeated_share < MIN_REPEATED_SHARE or rows.schema.source == "pictures":
        return 0.0
    if len(counts) <= FEW_ROWS and counts.mean() >= MANY_REPEATS:
        return repeated_share

    different = rows[np.sort(first_rows)]
    _, first_with_features, targets = np.unique(feature_hashes(different), return_index=True, return_counts=True)
    with_another_target = targets[targets > 1].sum() / len(different)
    chance = max(with_another_target, _crowding(different[np.sort(first_with_features)]))
    return repeated_share if chance >= is_repeated.mean() / 2 else 0.0


def _crowding(rows: Rows) -> float:
    """Of the rows that would differ from one of `rows` in a single column, the share that are among `rows` too."""
    if rows.schema.source == "sparse" or rows.schema.width > MAX_CROWDED_COLUMNS or len(rows) < 2:
        return 0.0
    sample = rows.sample(MAX_SAMPLE_ROWS)
    columns = sample.read_features().reshape(len(sample), -1).T
    codes = np.array([np.unique(column, return_inverse=True)[1] for column in columns], np.uint64)
    # A row's terms add up to a hash, so the sum less one term is a hash of the other columns.
    terms = mix(codes + np.arange(len(codes), dtype=np.uint64)[:, None] * MULTIPLIER)
    total = terms.sum(axis=0)
    neighbours = other_values = 0.0
    for term in terms:
        agreement = _agreement(term)
        if not agreement:
            return 0.0
        neighbours += _agreement(total - term) * (len(rows) - 1)
        other_values += 1 / agreement - 1
    return neighbours / other_values if other_values else 0.0


def _agreement(values: np.ndarray) -> float:
    """The chance that two rows have the same one of `values`."""
    _, counts = np.unique(values, return_counts=True)
    return float((counts * (counts - 1)).sum() / (len(values) * (len(values) - 1)))
