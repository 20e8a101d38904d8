"""How much a column says about the target when taken alone, and how strongly a network should see it at first.

Dense layers are easily misled by useless columns (Grinsztajn et al., 2022). So such a column's features start faint,
and the network takes them up only if they prove useful.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from kerasmlp.predictor.encoders.base import FeatureBlock

# Added to every column's relevance, so that all count alike where none is clearly better than chance.
CHANCE = 0.5
FAINTEST = 0.1


def explained_squares(levels: np.ndarray, standardized_targets: np.ndarray) -> float:
    """The targets' sum of squares that their means by level explain, less what chance alone would explain.

    Args:
        levels: (rows,) whole numbers: a category's codes, or a number's bins.
        standardized_targets: (rows, a few columns).
    """
    counts = np.bincount(levels)
    squared_sums = sum(np.square(np.bincount(levels, target)) for target in standardized_targets.T)
    explained = float((squared_sums / np.maximum(counts, 1)).sum())
    degrees_of_freedom = np.count_nonzero(counts) - 1
    return max(0.0, explained - degrees_of_freedom)


def initial_scales(blocks: Sequence[FeatureBlock], relevance: Mapping[int, float], power: float) -> np.ndarray:
    """(features,): each feature's block's scale, times its column's share of the best relevance to some `power`."""
    best = max(relevance.values(), default=0.0)
    scales = []
    for block in blocks:
        known = relevance if block.follows_relevance else {}
        scores = np.array([known.get(column, best + CHANCE) for column in block.columns.tolist()])
        shares = (scores + CHANCE) / (best + CHANCE)
        scales.append(block.scale * np.maximum(shares**power, FAINTEST))
    return np.concatenate(scales).astype(np.float32)
