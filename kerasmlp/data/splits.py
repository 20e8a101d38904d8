"""Seeded, stratified splits that keep duplicate rows on one side."""

import numpy as np

from kerasmlp.settings.config import Config
from kerasmlp.model.schema import Task

DEFAULT_TEST_SPLIT = 0.2
REGRESSION_STRATA = 10


def split_rows(
    targets: np.ndarray, task: Task, config: Config, has_test_data: bool, groups: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the row numbers for training, validation and test. Rows of one group stay together."""
    groups = np.arange(len(targets)) if groups is None else groups
    strata = targets if task != "regression" else _quantile_strata(targets)
    random = np.random.default_rng([config.seed, 1])
    test_share = config.test_split
    if test_share is None:
        test_share = 0.0 if has_test_data else DEFAULT_TEST_SPLIT
    in_test = _hold_out(strata, groups, test_share, random)
    rest = np.flatnonzero(~in_test)
    in_validation = _hold_out(strata[rest], groups[rest], config.validation_split, random)
    return rest[~in_validation], rest[in_validation], np.flatnonzero(in_test)


def _quantile_strata(targets: np.ndarray) -> np.ndarray:
    count = int(np.clip(len(targets) // 20, 1, REGRESSION_STRATA))
    return np.searchsorted(np.quantile(targets, np.arange(1, count) / count), targets)


def _hold_out(strata: np.ndarray, groups: np.ndarray, share: float, random: np.random.Generator) -> np.ndarray:
    """Mark about `share` of each stratum's rows, in whole groups, leaving each stratum at least one group."""
    _, first_rows, group_of_row, sizes = np.unique(groups, return_index=True, return_inverse=True, return_counts=True)
    order = random.permutation(len(sizes))
    order = order[np.argsort(strata[first_rows[order]], kind="stable")]
    held = np.zeros(len(sizes), bool)
    owed = 0.0
    for members in np.split(order, np.flatnonzero(np.diff(strata[first_rows[order]])) + 1):
        # Carrying the remainder from one stratum to the next makes the total come out right.
        owed += share * sizes[members].sum()
        candidates = members[:-1]
        taken = candidates[np.cumsum(sizes[candidates]) - sizes[candidates] / 2 <= owed]
        held[taken] = True
        owed -= sizes[taken].sum()
    return held[group_of_row]
