"""Finding the columns of a table that make randomly chosen test rows too easy: dates, and repeated subjects.

A subject is whatever several rows describe, such as a patient or a customer. Only a column's values count here: not
its name, its place, or whether the model gets it.
"""

from typing import NamedTuple

import numpy as np

from kerasmlp.predictor.rows import Rows, sample_of

MIN_ROWS = 100
MAX_SAMPLE_ROWS = 20_000
MAX_SAMPLE_CELLS = 2_000_000
MIN_DATES = 10
MAX_MISSING_DATE_SHARE = 0.2
MIN_SUBJECTS = 8
# Fewer are more often an ordinary category, so they count only if their rows are alike in some measurement too.
MANY_SUBJECTS = 20
MIN_ROWS_PER_SUBJECT = 1.5
# A column of numbers needs this many different values to count as a measurement of subjects.
MIN_MEASURED_VALUES = 4
# Each of these is a share of some column's variance: what the subjects must explain of the target, what they must
# explain of a measurement for their rows to be alike, and what neighbouring numbers must not share to be codes.
MIN_TARGET_SHARE = 0.3
MIN_ALIKE_SHARE = 0.5
MIN_ROUGH_SHARE = 0.2
MAX_TARGET_CLASSES = 16
MAX_CANDIDATES = 16
MAX_SUBJECT_COLUMNS = 3
MIN_NUMBERED_LEVELS = 16
MIN_ROWS_PER_NUMBER = 10
# A numbering uses at least this share of the whole numbers between its ends.
MIN_NUMBERING_SHARE = 0.8
MISSING = -1


class Structure(NamedTuple):
    """A column that the rows might have to be split by.

    Attributes:
        column: Its name.
        by: The flag that would split by it: "time" or "group".
        ranks: int32 of shape (rows,): each row's place among the column's different values, or `MISSING`.
    """

    column: str
    by: str
    ranks: np.ndarray


def find_structure(rows: Rows) -> list[Structure]:
    """Return at most one date column and a few subject columns, the likeliest first. --time or --group leaves none."""
    schema = rows.schema
    if not schema.columns or len(rows) < MIN_ROWS or schema.group or schema.time:
        return []
    columns = dict(rows.unused)
    for index, column in enumerate(schema.columns):
        columns[column.name] = column.kind, rows.values[:, index]
    # In the order of their names, so that a tie is not decided by a column's place.
    names = sorted(columns)
    sample = sample_of(np.arange(len(rows)), min(MAX_SAMPLE_ROWS, MAX_SAMPLE_CELLS // len(names)))
    kinds = np.array([columns[name][0] for name in names])
    values = np.column_stack([columns[name][1][rows.index[sample]] for name in names])
    distinct_counts = 1 + (np.diff(np.sort(values, axis=0), axis=0) > 0).sum(axis=0)

    found = []
    is_filled = np.isnan(values).mean(axis=0) < MAX_MISSING_DATE_SHARE
    dates = np.flatnonzero((kinds == "date") & (distinct_counts >= MIN_DATES) & is_filled)
    if len(dates):
        found.append((names[dates[distinct_counts[dates].argmax()]], "time"))
    subjects = _find_subjects(values, kinds, distinct_counts, rows[sample], len(rows))
    found += [(names[index], "group") for index in subjects]
    return [Structure(name, by, _ranks(columns[name][1][rows.index])) for name, by in found]


def are_numbered_levels(values: np.ndarray, targets: np.ndarray) -> bool:
    """Whether whole numbers name things, as 1 to 45 name shops: each has a target of its own, unlike its neighbours'.

    `targets` are from `target_columns`, for the same rows.
    """
    levels = np.unique(values)
    is_numbering = not (levels % 1).any() and len(levels) >= MIN_NUMBERING_SHARE * (np.ptp(levels) + 1)
    if not is_numbering or not MIN_NUMBERED_LEVELS <= len(levels) <= len(values) / MIN_ROWS_PER_NUMBER:
        return False
    explained, rough = (shares.mean() for shares in _explained_shares(values, targets))
    return bool(rough >= max(MIN_ROUGH_SHARE, explained / 2))


def _find_subjects(
    values: np.ndarray, kinds: np.ndarray, distinct_counts: np.ndarray, sample: Rows, all_rows: int
) -> list[int]:
    """The columns of codes that explain much of the target. `values` are a `sample`'s, of shape (rows, columns)."""
    is_number = kinds == "number"
    is_whole = is_number & ((values == np.round(values)) | np.isnan(values)).all(axis=0)
    repeats = (distinct_counts >= MIN_SUBJECTS) & (distinct_counts * MIN_ROWS_PER_SUBJECT <= all_rows)
    candidates = np.flatnonzero((is_whole | np.isin(kinds, ("category", "text"))) & repeats)
    if not len(candidates):
        return []
    is_measurement = is_number & (distinct_counts >= MIN_MEASURED_VALUES)
    measurements = _standardized(values[:, is_measurement])
    targets = target_columns(sample.read_targets(), bool(sample.schema.classes))

    target_shares = {index: _explained_shares(values[:, index], targets)[0].mean() for index in candidates.tolist()}
    # The subjects may explain little of a quantity, and yet much of what the measurements leave unexplained.
    if not sample.schema.classes and 10 * measurements.shape[1] < len(values):
        residuals = _standardized(targets - measurements @ np.linalg.lstsq(measurements, targets)[0])
        for index, share in target_shares.items():
            target_shares[index] = max(share, _explained_shares(values[:, index], residuals)[0].mean())

    subjects = []
    by_share = sorted(target_shares, key=lambda index: (-round(target_shares[index], 2), -distinct_counts[index]))
    for index in by_share[:MAX_CANDIDATES]:
        if target_shares[index] < MIN_TARGET_SHARE:
            break
        others = measurements[:, np.flatnonzero(is_measurement) != index]
        explained, rough = _explained_shares(values[:, index], np.hstack([others, targets]))
        are_codes = not is_number[index] or rough.max() >= MIN_ROUGH_SHARE
        if is_number[index] and len(values) == all_rows:
            # A measurement may have a few favourite values, whereas most subjects come again.
            are_codes &= np.median(np.unique(values[:, index], return_counts=True)[1]) > 1
        are_alike = explained[: others.shape[1]].max(initial=0) >= MIN_ALIKE_SHARE
        if are_codes and (are_alike or distinct_counts[index] >= MANY_SUBJECTS):
            subjects.append(index)
    return subjects[:MAX_SUBJECT_COLUMNS]


def _explained_shares(codes: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A one-way analysis of variance of some standardised `columns`, of shape (rows, columns), by the rows' `codes`.

    Returns:
        For each column, the share of its variance that lies between the codes, and the part of that share which
        neighbouring codes do not have in common. A quantity, such as an age, has little of the second, since the rows
        of 40 and 41 are much alike. Subjects 40 and 41 are not.
    """
    order = np.argsort(codes, kind="stable")[: np.count_nonzero(~np.isnan(codes))]
    _, starts, sizes = np.unique(codes[order], return_index=True, return_counts=True)
    if len(order) - len(sizes) < MIN_SUBJECTS:
        return np.zeros(columns.shape[1]), np.zeros(columns.shape[1])
    means = np.add.reduceat(columns[order], starts) / sizes[:, None]
    within = np.square(columns[order] - means.repeat(sizes, axis=0)).sum(axis=0) / (len(order) - len(sizes))
    # The noise in a pair of neighbouring means is `within` over this many rows.
    pair_sizes = 1 / (1 / sizes[1:] + 1 / sizes[:-1])
    rough = (pair_sizes @ np.square(np.diff(means, axis=0)) - len(pair_sizes) * within) / (2 * pair_sizes.sum())
    return columns[order].var(axis=0) - within, rough


def target_columns(targets: np.ndarray, are_classes: bool) -> np.ndarray:
    """(rows, a few columns), standardised: the target, or a column of 0 and 1 for each of the commonest classes."""
    if not are_classes:
        return _standardized(targets[:, None])
    classes, counts = np.unique(targets, return_counts=True)
    return _standardized(targets[:, None] == classes[np.argsort(-counts, kind="stable")[:MAX_TARGET_CLASSES]])


def _standardized(columns: np.ndarray) -> np.ndarray:
    """Missing values become the mean. Values are clipped, since a code for "no data" would overflow when squared."""
    columns = columns.astype(np.float64).clip(-1e100, 1e100)
    is_present = ~np.isnan(columns)
    means = np.nansum(columns, axis=0) / np.maximum(1, is_present.sum(axis=0))
    centred = np.where(is_present, columns - means, 0.0)
    deviations = centred.std(axis=0)
    return centred / np.where(deviations > 0, deviations, 1.0)


def _ranks(values: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(values), MISSING, np.unique(values, return_inverse=True)[1]).astype(np.int32)
