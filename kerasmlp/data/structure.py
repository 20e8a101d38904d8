"""Finding the columns of a table that make randomly chosen test rows too easy: dates, and repeated subjects.

A subject is whatever several rows describe, such as a patient or a customer.
"""

import re
from typing import NamedTuple

import numpy as np

from kerasmlp.predictor.rows import Rows

MIN_ROWS = 200
MAX_SAMPLE_ROWS = 20_000
MAX_SAMPLE_CELLS = 2_000_000
MIN_DATES = 10
MAX_MISSING_DATE_SHARE = 0.2
MIN_SUBJECTS = 8
MIN_ROWS_PER_SUBJECT = 2
# A column of numbers needs this many different values to count as a measurement of subjects.
MIN_MEASURED_VALUES = 4
MAX_SUBJECT_CANDIDATES = 32
SUBJECT_NAME = re.compile(
    r"(?i:subject|patient|participant|person|customer|client|speaker|student|(^|[\W_])(id|user|subj)([\W_]|$))|[a-z](Id|ID)$"
)


class Structure(NamedTuple):
    """A column that the rows might have to be split by.

    Attributes:
        position: Its position in `Schema.columns`.
        by: The flag that would split by it: "time" or "group".
    """

    position: int
    by: str


def find_structure(rows: Rows) -> list[Structure]:
    """Return at most one date column and one subject column, or none if the user gave --time or --group."""
    schema = rows.schema
    if not schema.columns or len(rows) < MIN_ROWS or schema.group or schema.time:
        return []
    values = rows.sample(min(MAX_SAMPLE_ROWS, MAX_SAMPLE_CELLS // len(schema.columns))).read_features()
    distinct_counts = 1 + (np.diff(np.sort(values, axis=0), axis=0) > 0).sum(axis=0)
    kinds = np.array([column.kind for column in schema.columns])
    found = []

    is_filled = np.isnan(values).mean(axis=0) < MAX_MISSING_DATE_SHARE
    dates = np.flatnonzero((kinds == "date") & (distinct_counts >= MIN_DATES) & is_filled)
    if len(dates):
        found.append(Structure(int(dates[distinct_counts[dates].argmax()]), "time"))

    is_discrete = (kinds == "category") | ((kinds == "number") & (values == np.round(values)).all(axis=0))
    repeats = (distinct_counts >= MIN_SUBJECTS) & (distinct_counts * MIN_ROWS_PER_SUBJECT <= len(rows))
    candidates = np.flatnonzero(is_discrete & repeats).tolist()
    subjects = [position for position in candidates if SUBJECT_NAME.search(schema.columns[position].name)]
    if not subjects:
        candidates.sort(key=lambda position: (kinds[position] != "category", -distinct_counts[position]))
        likeliest = candidates[:MAX_SUBJECT_CANDIDATES]
        subjects = [position for position in likeliest if _is_subject(values, position, kinds, distinct_counts)]
    if subjects:
        found.append(Structure(subjects[0], "group"))
    return found


def _is_subject(values: np.ndarray, position: int, kinds: np.ndarray, distinct_counts: np.ndarray) -> bool:
    """Whether rows that are equal in this column also repeat a measurement, such as an age, that others may share.

    `values` has the shape (rows, columns), and `kinds` and `distinct_counts` the shape (columns,).
    """
    ordered = values[np.argsort(values[:, position], kind="stable")]
    same_subject = np.diff(ordered[:, position]) == 0
    measurements = np.flatnonzero((kinds == "number") & (distinct_counts >= MIN_MEASURED_VALUES))
    measurements = measurements[measurements != position]
    varies_within_subject = (np.abs(np.diff(ordered[:, measurements], axis=0)[same_subject]) > 0).any(axis=0)
    fixed_counts = distinct_counts[measurements[~varies_within_subject]]

    evidence = np.count_nonzero(fixed_counts < distinct_counts[position])
    # One column with as many values may only recode this one, as years of school do a degree. Two count as evidence.
    if np.count_nonzero(fixed_counts == distinct_counts[position]) > 1:
        evidence += 1
    min_evidence = 1 if kinds[position] == "category" else 2
    return bool(same_subject.mean() >= 0.5 and evidence >= min_evidence)
