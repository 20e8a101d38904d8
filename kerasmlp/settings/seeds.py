"""The uses of a run's one seed."""

from enum import IntEnum


class SeedStream(IntEnum):
    """Each use draws from `np.random.default_rng([seed, stream])`, so that no two get the same numbers."""

    SPLITS = 1
    INITIAL_WEIGHTS = 2
    ORDER = 3
    PROBES = 4
    NOISE = 5
