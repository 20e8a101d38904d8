"""Finding the few columns that alone reproduce the target, and so may not be known when it is predicted."""

import numpy as np

from kerasmlp.data.tables.table import flag_for
from kerasmlp.errors import listing
from kerasmlp.predictor.rows import Rows

# With fewer rows, chance alone gives exact fits.
MIN_ROWS = 50
SAMPLE_ROWS = 2000
SAMPLE_CELLS = 4_000_000
MAX_COLUMNS = 3
TOLERANCE = 1e-3


def find_leaks(examples: Rows) -> tuple[str, ...]:
    """Return a caveat for the score, or none. `examples` must hold no duplicates, which would pass for a mapping."""
    columns, regression = examples.schema.columns, not examples.schema.classes
    if len(examples) < MIN_ROWS:
        return ()
    sample = examples.sample(min(SAMPLE_ROWS, SAMPLE_CELLS // len(columns)))
    # A sentinel such as 1e300 would overflow when squared.
    features, targets = sample.read_features().clip(-1e100, 1e100), sample.read_targets().clip(-1e100, 1e100)
    ordered = np.array([regression and column.kind not in ("category", "text") for column in columns])
    found = [index for index, values in enumerate(features.T) if _maps_to(values, targets, ordered[index])]
    each = " each" * (len(found) > 1)
    found = found or np.flatnonzero(ordered)[_linear_terms(features[:, ordered], targets)].tolist()
    # Where these are all the columns there are, the table is simply a formula to be learned.
    if not found or len(found) == len(columns):
        return ()
    names = [columns[index].name for index in found]
    verb, them = ("reproduces", "it") if len(names) == 1 else ("reproduce", "them")
    return (
        f"{listing(names).replace(', ', ' and ', len(names) == 2)} alone{each} {verb} the target. If you will not have "
        f"{them} at prediction, the score is too good: train with {flag_for('ignore', *names[:8])}.",
    )


def _maps_to(values: np.ndarray, targets: np.ndarray, ordered: bool) -> bool:
    """Whether equal values always have equal targets, or the targets rise or fall with the values throughout."""
    order = np.argsort(values)
    values, targets = values[order], targets[order]
    same, steps = (values[1:] == values[:-1]) | np.isnan(values[:-1]), np.diff(targets)
    if steps[same].any() or not steps.any():
        return False
    if same.mean() < 0.8:
        return ordered and bool(np.count_nonzero(steps) >= MIN_ROWS / 2 and (steps.min() >= 0 or steps.max() <= 0))
    # A rare class can have rare values to itself by chance.
    return bool(same.sum() - np.unique(targets[1:][same], return_counts=True)[1].max() >= 10)


def _linear_terms(features: np.ndarray, targets: np.ndarray) -> list[int]:
    """Return at most MAX_COLUMNS columns of which the targets are a linear function, by forward selection."""
    features = np.nan_to_num(features)
    features, targets = features - features.mean(0), targets - targets.mean()
    sizes, allowed = np.linalg.norm(features, axis=0), TOLERANCE * np.linalg.norm(targets)
    unexplained, residual = features.copy(), targets.copy()
    chosen: list[int] = []
    # Extra steps let the search recover from a wrong first choice, whose weight then comes out as 0.
    for _ in range(min(2 * MAX_COLUMNS, features.shape[1])):
        norms = np.linalg.norm(unexplained, axis=0)
        norms[norms <= 1e-6 * sizes] = np.inf
        chosen.append(int(np.argmax(np.abs(residual @ unexplained) / norms)))
        direction = unexplained[:, chosen[-1]] / norms[chosen[-1]]
        residual -= direction * (direction @ residual)
        unexplained -= np.outer(direction, direction @ unexplained)
        if np.linalg.norm(residual) < allowed:
            weights = np.linalg.lstsq(features[:, chosen], targets)[0]
            needed = sorted(i for i, weight in zip(chosen, weights, strict=True) if abs(weight) * sizes[i] > allowed)
            return needed if len(needed) <= MAX_COLUMNS else []
    return []
