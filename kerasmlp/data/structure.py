"""Finding the columns of a table that make randomly chosen test rows too easy: dates, and repeated subjects."""

import re
from typing import NamedTuple

import numpy as np

from kerasmlp.predictor.rows import Rows

MIN_ROWS = 200
SAMPLE_ROWS = 20_000
MIN_DATES = 10
MIN_SUBJECTS = 8
MIN_ROWS_PER_SUBJECT = 2
MAX_CANDIDATES = 32
SUBJECT_NAME = re.compile(
    r"(?i:subject|patient|participant|person|customer|client|speaker|student|(^|[\W_])(id|user|subj)([\W_]|$))|[a-z](Id|ID)$"
)


class Structure(NamedTuple):
    position: int
    # "time" or "group", as the flag is called.
    by: str


def find_structure(rows: Rows) -> list[Structure]:
    """At most one date and one subject, of those that the user has not named already."""
    schema = rows.schema
    if not schema.columns or len(rows) < MIN_ROWS or schema.group or schema.time:
        return []
    values = rows.sample(min(SAMPLE_ROWS, 2_000_000 // len(schema.columns))).read_features()
    counts = 1 + (np.diff(np.sort(values, axis=0), axis=0) > 0).sum(axis=0)
    kinds = np.array([column.kind for column in schema.columns])
    dates = np.flatnonzero((kinds == "date") & (counts >= MIN_DATES) & (np.isnan(values).mean(axis=0) < 0.2))
    whole = (kinds == "category") | ((kinds == "number") & (values == np.round(values)).all(axis=0))
    whole &= (counts >= MIN_SUBJECTS) & (counts * MIN_ROWS_PER_SUBJECT <= len(rows))
    repeated = np.flatnonzero(whole).tolist()
    named = [position for position in repeated if SUBJECT_NAME.search(schema.columns[position].name)]
    measured = np.flatnonzero((kinds == "number") & (counts >= MIN_SUBJECTS / 2))
    by_count = sorted(repeated, key=lambda position: (kinds[position] != "category", -counts[position]))
    subjects = named or [p for p in by_count[:MAX_CANDIDATES] if _is_subject(values, p, measured, counts, kinds[p])]
    found = [Structure(int(max(dates, key=counts.__getitem__)), "time")] if len(dates) else []
    return found + ([Structure(int(subjects[0]), "group")] if subjects else [])


def _is_subject(values: np.ndarray, position: int, measured: np.ndarray, counts: np.ndarray, kind: str) -> bool:
    """A subject's rows repeat some measure of it, such as an age, which other subjects may share."""
    ordered = values[np.argsort(values[:, position], kind="stable")]
    same = np.diff(ordered[:, position]) == 0
    others = measured[measured != position]
    fixed = others[~(np.abs(np.diff(ordered[:, others], axis=0)[same]) > 0).any(axis=0)]
    # A column that only recodes another, as years of school do a degree, says nothing of subjects.
    telling = (counts[fixed] < counts[position]).sum() + ((counts[fixed] == counts[position]).sum() > 1)
    return bool(same.mean() >= 0.5 and telling >= (1 if kind == "category" else 2))
