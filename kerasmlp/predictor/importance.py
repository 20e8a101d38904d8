"""Permutation importance: how much worse the model does when a column is shuffled among the rows."""

import numpy as np

from kerasmlp.errors import UserError
from kerasmlp.predictor.predictor import Predictor
from kerasmlp.predictor.rows import Rows

MAX_GROUPS, KEPT_GROUPS = 100, 20
MIN_ROWS, MAX_ROWS = 64, 5000
# In multiply-adds: one shuffle's budget, and the time that it takes to encode an input.
WORK_PER_SHUFFLE, WORK_PER_INPUT = 10**9, 100


def permutation_importance(model: Predictor, rows: Rows) -> dict[str, float]:
    """Map columns to the rise in log loss or RMSE, largest first. Of a wide table, only the best are measured."""
    from threadpoolctl import threadpool_limits

    if model.schema.source == "sparse":
        raise UserError("Importance shuffles the columns of a table or an array, and this model takes sparse rows.")
    work = sum(WORK_PER_INPUT * m.widths[0] + sum(map(np.size, m.kernels.values())) for m in model.members)
    count = int(np.clip(WORK_PER_SHUFFLE / work, MIN_ROWS, MAX_ROWS))
    sample = rows.counted().sample(count)
    # A few rows are repeated, which averages over several shuffles.
    sample = sample[np.tile(np.arange(len(sample)), count // len(sample))]
    values, targets, weights = sample.read_features(), sample.read_targets(), sample.read_weights()
    flat = values.reshape(len(values), -1)
    # One shuffle for all columns, so that chance does not decide their order.
    shuffled = np.random.default_rng(0).permutation(flat)

    def error(columns: np.ndarray) -> float:
        changed = flat.copy()
        changed[:, columns] = shuffled[:, columns]
        mixed = Rows.whole(rows.schema, changed.reshape(values.shape), targets, texts=rows.texts, weights=weights)
        # BLAS's threads gain little on such small products, and stall on a busy machine.
        with threadpool_limits(1, "blas"):
            outcomes = model.outcomes(mixed)
        return outcomes.loss if model.schema.classes else outcomes.rmse

    columns = np.arange(flat.shape[1])
    intact = error(columns[:0])
    # Shuffling whole groups and keeping the best takes a few hundred passes, however many columns there are.
    while len(columns) > MAX_GROUPS:
        columns = np.concatenate(sorted(np.array_split(columns, MAX_GROUPS), key=error)[-KEPT_GROUPS:])
    rises = {model.column_name(column): error(np.array([column])) - intact for column in columns}
    return dict(sorted(rises.items(), key=lambda item: -item[1]))
