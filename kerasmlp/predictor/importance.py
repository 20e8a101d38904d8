"""Permutation importance (Breiman, 2001): how much worse the model does when a column is shuffled among the rows."""

from collections.abc import Callable

import numpy as np

from kerasmlp.errors import UserError
from kerasmlp.hardware import single_threaded_blas
from kerasmlp.predictor.predictor import Predictor
from kerasmlp.predictor.rows import Rows

# More columns than this are first narrowed down in rounds. A round splits them into this many groups.
MAX_COLUMNS = 100
GROUPS_KEPT_PER_ROUND = 20
# Each shuffle is scored on as many rows as its budget of multiply-adds allows, within these limits.
MIN_ROWS = 64
MAX_ROWS = 5000
MULTIPLY_ADDS_PER_SHUFFLE = 10**9
# Encoding one of the first layer's inputs takes about as long as this many multiply-adds.
MULTIPLY_ADDS_PER_INPUT = 100


def permutation_importance(model: Predictor, rows: Rows) -> dict[str, float]:
    """Measure how much the model relies on each column.

    Args:
        model: The fitted model.
        rows: Labelled rows that it did not train on. A sample of them is used.

    Returns:
        The rise in log loss or RMSE by column name, largest first. Of more than `MAX_COLUMNS` columns, only the most
        important are included.
    """
    if model.schema.source == "sparse":
        raise UserError("Importance shuffles the columns of a table or an array, and this model takes sparse rows.")
    sample = _sample_within_budget(model, rows)
    features = sample.read_features()
    targets = sample.read_targets()
    weights = sample.read_weights()
    original = features.reshape(len(features), -1)
    # All columns share one permutation of the rows, so that chance does not decide their order.
    shuffled = np.random.default_rng(0).permutation(original)

    def error_with_shuffled(columns: np.ndarray) -> float:
        mixed = original.copy()
        mixed[:, columns] = shuffled[:, columns]
        mixed_rows = Rows.whole(rows.schema, mixed.reshape(features.shape), targets, texts=rows.texts, weights=weights)
        # BLAS's threads save little on such small products, and they stall on a busy machine.
        with single_threaded_blas():
            outcomes = model.outcomes(mixed_rows)
        return outcomes.loss if model.schema.classes else outcomes.rmse

    original_error = error_with_shuffled(np.array([], int))
    importances = {
        model.column_name(column): error_with_shuffled(np.array([column])) - original_error
        for column in _shortlist_columns(original.shape[1], error_with_shuffled)
    }
    return dict(sorted(importances.items(), key=lambda item: -item[1]))


def _sample_within_budget(model: Predictor, rows: Rows) -> Rows:
    multiply_adds_per_row = 0
    for member in model.members:
        multiply_adds_per_row += MULTIPLY_ADDS_PER_INPUT * member.widths[0]
        multiply_adds_per_row += sum(kernel.size for kernel in member.kernels.values())
    affordable_rows = int(np.clip(MULTIPLY_ADDS_PER_SHUFFLE / multiply_adds_per_row, MIN_ROWS, MAX_ROWS))
    sample = rows.counted().sample(affordable_rows)
    # A small sample is repeated to fill the budget, which has the effect of averaging over several shuffles.
    repeats = affordable_rows // len(sample)
    return sample[np.tile(np.arange(len(sample)), repeats)]


def _shortlist_columns(column_count: int, error_with_shuffled: Callable[[np.ndarray], float]) -> np.ndarray:
    """Return the positions of at most `MAX_COLUMNS` columns that are worth measuring one by one.

    Shuffling whole groups and keeping those that hurt most takes a few hundred passes, however wide the table is.
    """
    columns = np.arange(column_count)
    while len(columns) > MAX_COLUMNS:
        groups = sorted(np.array_split(columns, MAX_COLUMNS), key=error_with_shuffled)
        columns = np.concatenate(groups[-GROUPS_KEPT_PER_ROUND:])
    return columns
