"""Ways to divide rows into sides of a split. `splits.py` chooses among them.

A *unit* is a set of rows that must stay on one side: a group, a moment in time, or copies of one row. A *stratum* is a
class, or for regression a quantile of the target. Both are given as one whole number a row. A row's *count* is the
number of examples that it stands for.
"""

import numpy as np

# Besides the folds 0, 1 and so on, a row may be in one of these.
ALWAYS_TRAINED = -1
TEST = -2
# A row of --validation_data that training has too, so that it is not validated on.
UNUSED = -3
# Under --group and --time together, an earlier row of a test row's group. Only the refit trains on it.
RESERVED = -4

MAX_REGRESSION_STRATA = 10
MIN_ROWS_PER_STRATUM = 20
# A unit with over this share of the rows is placed by its size, and not in its turn.
LARGE_UNIT_SHARE = 0.01
# Under --time, each stretch of validation rows holds about one part in this many of the rows.
TIME_STRETCHES = 20
# Under --time, every member trains on this share of the rows, the latest, since they say the most about the future.
LATEST_SHARE = 0.1


def quantile_strata(targets: np.ndarray) -> np.ndarray:
    """Return, for each regression target, the number of the quantile that it falls in."""
    count = int(np.clip(len(targets) // MIN_ROWS_PER_STRATUM, 1, MAX_REGRESSION_STRATA))
    return np.searchsorted(np.quantile(targets, np.arange(1, count) / count), targets)


def hold_out(
    strata: np.ndarray, units: np.ndarray, share: float, random: np.random.Generator, counts: np.ndarray | None = None
) -> np.ndarray:
    """Choose about `share` of each stratum's rows, in whole units, leaving each stratum at least one unit.

    Format 1 runs did not store their splits, and draw them again with this. So its choices must never change.

    Returns:
        A boolean mask of shape (rows,), true for the chosen rows.
    """
    _, first_rows, unit_of_row = np.unique(units, return_index=True, return_inverse=True)
    sizes = np.bincount(unit_of_row, counts)
    unit_strata = strata[first_rows]
    order = _shuffled_by_stratum(unit_strata, random)
    stratum_starts = np.flatnonzero(np.diff(unit_strata[order])) + 1
    is_held = np.zeros(len(sizes), bool)
    rows_due = 0.0
    for stratum_units in np.split(order, stratum_starts):
        # Carrying the remainder from one stratum to the next makes the total come out right.
        rows_due += share * sizes[stratum_units].sum()
        candidates = stratum_units[:-1]
        taken = candidates[np.cumsum(sizes[candidates]) - sizes[candidates] / 2 <= rows_due]
        is_held[taken] = True
        rows_due -= sizes[taken].sum()
    return is_held[unit_of_row]


def hold_out_groups(
    strata: np.ndarray, groups: np.ndarray, share: float, random: np.random.Generator, counts: np.ndarray
) -> np.ndarray:
    """Do what `hold_out` does for groups, which may be few and unequal. Of two or more, at least one is chosen."""
    _, first_rows, group_of_row = np.unique(groups, return_index=True, return_inverse=True)
    sizes = np.bincount(group_of_row, counts)
    is_held = np.zeros(len(groups), bool)
    if not share or len(sizes) < 2:
        return is_held
    # One group that would fill the share alone is a poor sample of the groups.
    is_free = (sizes <= share * sizes.sum())[group_of_row]
    if is_free.any():
        free_share = min(0.5, share * counts.sum() / (counts[is_free].sum() or 1)) if not is_free.all() else share
        is_held[is_free] = hold_out(strata[is_free], groups[is_free], free_share, random, counts[is_free])
    if is_held.any():
        return is_held
    # Take the smallest group of a stratum that has another, so that no class is lost to training.
    group_strata = strata[first_rows]
    has_another = np.bincount(group_strata)[group_strata] > 1
    candidates = random.permutation(np.flatnonzero(has_another))
    return group_of_row == candidates[sizes[candidates].argmin()] if len(candidates) else is_held


def deal(
    strata: np.ndarray, units: np.ndarray, fold_count: int, random: np.random.Generator, counts: np.ndarray
) -> np.ndarray:
    """Deal the units of each stratum out to folds of about equal size, and return each row's fold."""
    _, first_rows, unit_of_row = np.unique(units, return_index=True, return_inverse=True)
    sizes = np.bincount(unit_of_row, counts)
    order = _shuffled_by_stratum(strata[first_rows], random)
    folds = np.full(len(sizes), ALWAYS_TRAINED)

    # A unit that is twice as large as the other folds would be is never held out. Its fold would stand for little
    # else, and the members of that fold would lack much of the data.
    largest = order[sizes[order].argmax()]
    other_folds = min(fold_count, len(sizes)) - 1
    if other_folds and sizes[largest] > 2 * (sizes.sum() - sizes[largest]) / other_folds:
        order = order[order != largest]
    total = sizes[order].sum()
    large = order[sizes[order] > LARGE_UNIT_SHARE * total]
    small = order[sizes[order] <= LARGE_UNIT_SHARE * total]

    fold_sizes = np.zeros(fold_count)
    for unit in large[np.lexsort((-sizes[large], strata[first_rows[large]]))]:
        folds[unit] = fold_sizes.argmin()
        fold_sizes[folds[unit]] += sizes[unit]
    if len(small):
        folds[small] = _turns(np.maximum(total / fold_count - fold_sizes, 1e-9), len(small))
    return without_gaps(folds[unit_of_row])


def time_ranks(times: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """For each row, return the share of all rows that come before the middle of its moment."""
    _, moment_of_row = np.unique(times, return_inverse=True)
    sizes = np.bincount(moment_of_row, counts)
    return ((np.cumsum(sizes) - sizes / 2) / sizes.sum())[moment_of_row]


def latest(ranks: np.ndarray, share: float) -> np.ndarray:
    """A mask of about that share of the rows. It has at least the last moment, and never the first."""
    is_late = (ranks > 1 - share) | (ranks == ranks.max())
    return is_late & (ranks > ranks.min()) & (share > 0)


def time_folds(ranks: np.ndarray, fold_count: int, validation_share: float) -> np.ndarray:
    """Deal stretches of all but the latest rows out to the folds, or for one fold hold out evenly spaced stretches.

    With one long stretch a fold, a member might lack a whole season, and its errors there would choose the epochs.
    """
    is_latest = latest(ranks, LATEST_SHARE)
    if is_latest.any() and fold_count > 1:
        stretches = ((1 - ranks / ranks[is_latest].min()) * TIME_STRETCHES).astype(int)
        # Where moments are coarse, some stretches are empty, and must not cost a fold its turn.
        turns = np.unique(stretches.clip(0, TIME_STRETCHES - 1), return_inverse=True)[1]
        return without_gaps(np.where(is_latest, ALWAYS_TRAINED, turns % fold_count))
    if not is_latest.any() or not validation_share:
        return np.full(len(ranks), ALWAYS_TRAINED)
    # Each stretch lies in the middle of its period. Where moments are too coarse for that, the nearest is taken.
    periods = max(1, round(validation_share * TIME_STRETCHES))
    distances = np.where(ranks < ranks.max(), np.abs(ranks * periods % 1 - 0.5), np.inf)
    return np.where((distances < validation_share / 2) | (ranks == ranks[distances.argmin()]), 0, ALWAYS_TRAINED)


def without_gaps(folds: np.ndarray) -> np.ndarray:
    """Number the folds from 0 with no gap. A fold that would leave nothing to train on is trained on instead."""
    if (folds == folds[0]).all():
        return np.minimum(folds, ALWAYS_TRAINED)
    folds = folds.copy()
    folds[folds >= 0] = np.unique(folds[folds >= 0], return_inverse=True)[1]
    return folds


def _turns(room: np.ndarray, count: int) -> np.ndarray:
    """The folds of `count` units in a row. The folds take turns, each as often as its share of the `room` says."""
    turns = np.ceil(room / room.sum() * count).astype(int)
    folds = np.repeat(np.arange(len(room)), turns)
    times = np.concatenate([np.arange(0.5, own_turns) for own_turns in turns]) / room[folds]
    return folds[np.argsort(times, kind="stable")][:count]


def _shuffled_by_stratum(strata: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Return positions that run through the strata in order, and through each stratum at random."""
    order = random.permutation(len(strata))
    return order[np.argsort(strata[order], kind="stable")]
