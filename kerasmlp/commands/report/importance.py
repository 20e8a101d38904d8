"""Permutation importance: how much worse the model does when a column is shuffled among the rows."""

from collections.abc import Callable

import numpy as np

from kerasmlp.data.dataset import Examples
from kerasmlp.model.schema import Task
from kerasmlp.model.scores import quick_scores

MOST_GROUPS = 100
KEPT_GROUPS = 20
OPERATIONS_A_SHUFFLE = 4e8
ROW_LIMITS = (64, 5000)


def permutation_importance(
    forward: Callable[[list[np.ndarray]], np.ndarray], examples: Examples, task: Task, operations_a_row: int
) -> dict[int, float]:
    """Map columns to the rise in log loss or RMSE, largest first. Of a wide table, only the best are measured."""
    rows = int(np.clip(OPERATIONS_A_SHUFFLE / operations_a_row, *ROW_LIMITS))
    sample = examples.sample(rows)
    # A few rows are repeated, which averages over several shuffles.
    sample = sample[np.tile(np.arange(len(sample)), rows // len(sample))]
    features, targets = sample.read_features(), sample.read_targets()
    flat = features.reshape(len(features), -1)
    # One shuffle for all columns, so that chance does not decide their order.
    shuffled = flat[np.random.default_rng(0).permutation(len(flat))]

    def error(columns: np.ndarray) -> float:
        changed = flat.copy()
        changed[:, columns] = shuffled[:, columns]
        scores = quick_scores(forward([changed.reshape(features.shape)]), targets, task)
        return scores["rmse" if task == "regression" else "loss"]

    columns = np.arange(flat.shape[1])
    intact = error(columns[:0])
    # Shuffling whole groups and keeping the best takes a few hundred passes, however many columns there are.
    while len(columns) > MOST_GROUPS:
        groups = sorted(np.array_split(columns, MOST_GROUPS), key=error)
        columns = np.concatenate(groups[-KEPT_GROUPS:])
    rises = {int(column): error(np.array([column])) - intact for column in columns}
    return dict(sorted(rises.items(), key=lambda item: -item[1]))
