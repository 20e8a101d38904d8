"""Finding target leaks: a few columns that alone reproduce the target, and so may not be known when it is predicted."""

import numpy as np

from kerasmlp.data.structure import MANY_SUBJECTS
from kerasmlp.data.tables.table import flag_for
from kerasmlp.errors import listing
from kerasmlp.predictor.rows import Rows

# With fewer rows, chance alone gives exact fits.
MIN_ROWS = 50
MAX_SAMPLE_ROWS = 2000
MAX_SAMPLE_CELLS = 4_000_000
MAX_LINEAR_TERMS = 3
# A linear fit counts as exact if its residual is below this share of the targets' spread.
MAX_RESIDUAL_SHARE = 1e-3
# Values are clipped to this, since a sentinel such as 1e300 would overflow when squared.
MAX_MAGNITUDE = 1e100
# A column is discrete if at least this share of its sorted values equal the one before.
MIN_REPEATED_SHARE = 0.8
# A rare class can have rare values to itself by chance, so this many repeats must lie outside the commonest target.
MIN_MINORITY_REPEATS = 10
MAX_COLUMNS_IN_MESSAGE = 8


def find_leaks(examples: Rows) -> tuple[str, ...]:
    """Return a caveat for the score, or none. `examples` must hold no duplicates, which would pass for a mapping."""
    columns = examples.schema.columns
    if len(examples) < MIN_ROWS:
        return ()
    sample = examples.sample(min(MAX_SAMPLE_ROWS, MAX_SAMPLE_CELLS // len(columns)))
    features = sample.read_features().clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)
    targets = sample.read_targets().clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)
    is_regression = not examples.schema.classes
    is_ordered = np.array([is_regression and column.kind not in ("category", "text") for column in columns])

    leaks = [index for index, values in enumerate(features.T) if _maps_to(values, targets, is_ordered[index])]
    each_suffices = bool(leaks)
    if not leaks:
        leaks = np.flatnonzero(is_ordered)[_linear_terms(features[:, is_ordered], targets)].tolist()
    # Where these are all the columns there are, the table is simply a formula to be learned.
    if not leaks or len(leaks) == len(columns):
        return ()
    caveat = _caveat([columns[index].name for index in leaks], each_suffices)
    # A subject's name also gives the target away, and leaving it out does not keep the model from knowing the subject.
    subjects = [index for index in leaks if each_suffices and _may_name_subjects(features[:, index])]
    if subjects and not examples.schema.group:
        caveat += f" If it names a subject, such as a patient, use {flag_for('group', columns[subjects[0]].name)}."
    return (caveat,)


def _may_name_subjects(values: np.ndarray) -> bool:
    return bool((values % 1 == 0).all() and MANY_SUBJECTS <= len(np.unique(values)) <= len(values) / 2)


def _caveat(names: list[str], each_suffices: bool) -> str:
    subject = " and ".join(names) if len(names) == 2 else listing(names, MAX_COLUMNS_IN_MESSAGE)
    if len(names) == 1:
        verb, pronoun = "reproduces", "it"
    else:
        verb, pronoun = "each reproduce" if each_suffices else "reproduce", "them"
    return (
        f"{subject} alone {verb} the target. If you will not have {pronoun} at prediction, the score is too good: "
        f"train with {flag_for('ignore', *names[:MAX_COLUMNS_IN_MESSAGE])}."
    )


def _maps_to(values: np.ndarray, targets: np.ndarray, is_ordered: bool) -> bool:
    """Whether equal values always have equal targets, or the targets rise or fall with the values throughout."""
    order = np.argsort(values)
    values, targets = values[order], targets[order]
    # Missing values are sorted last, and count as equal to each other.
    is_repeat = (values[1:] == values[:-1]) | np.isnan(values[:-1])
    steps = np.diff(targets)
    if steps[is_repeat].any() or not steps.any():
        return False
    if is_repeat.mean() < MIN_REPEATED_SHARE:
        is_monotonic = steps.min() >= 0 or steps.max() <= 0
        return bool(is_ordered and is_monotonic and np.count_nonzero(steps) >= MIN_ROWS / 2)
    _, repeats_by_target = np.unique(targets[1:][is_repeat], return_counts=True)
    return bool(is_repeat.sum() - repeats_by_target.max() >= MIN_MINORITY_REPEATS)


def _linear_terms(features: np.ndarray, targets: np.ndarray) -> list[int]:
    """Return a few columns of which the targets are a linear function, or none, by forward selection.

    `features` has the shape (rows, columns), and `targets` the shape (rows,).
    """
    features = np.nan_to_num(features)
    features = features - features.mean(0)
    targets = targets - targets.mean()
    column_norms = np.linalg.norm(features, axis=0)
    tolerance = MAX_RESIDUAL_SHARE * np.linalg.norm(targets)
    # These two hold what is orthogonal to the columns chosen so far.
    remaining = features.copy()
    residual = targets.copy()
    chosen: list[int] = []
    # Extra steps let the search recover from a wrong first choice, whose weight then comes out as 0.
    for _ in range(min(2 * MAX_LINEAR_TERMS, features.shape[1])):
        norms = np.linalg.norm(remaining, axis=0)
        # A column that the chosen ones already span must not be chosen for its rounding errors.
        norms[norms <= 1e-6 * column_norms] = np.inf
        best = int(np.argmax(np.abs(residual @ remaining) / norms))
        chosen.append(best)
        direction = remaining[:, best] / norms[best]
        residual -= direction * (direction @ residual)
        remaining -= np.outer(direction, direction @ remaining)
        if np.linalg.norm(residual) < tolerance:
            weights = np.linalg.lstsq(features[:, chosen], targets)[0]
            contributions = np.abs(weights) * column_norms[chosen]
            needed = sorted(index for index, size in zip(chosen, contributions, strict=True) if size > tolerance)
            return needed if len(needed) <= MAX_LINEAR_TERMS else []
    return []
