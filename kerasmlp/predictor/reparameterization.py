"""Coordinates in which a network learns faster.

Each is linear, so it is multiplied into the neighbouring Dense layer afterwards, and the saved network is an ordinary
one.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from kerasmlp.predictor.ops import Arrays

MIN_VARIANCE = 1e-9


class Reparameterization:
    """This one changes nothing."""

    def to_plain(self, weights: Arrays) -> Arrays:
        """The weights that give the same outputs on the plain features."""
        return weights


@dataclass(frozen=True)
class Projected(Reparameterization):
    """The first layer learns on pictures' principal components: a fixed Dense layer on the scaled pixels."""

    # (pixels, components) and (components,).
    kernel: np.ndarray
    bias: np.ndarray

    def to_plain(self, weights: Arrays) -> Arrays:
        kernel, bias = weights["hidden_1/kernel"], weights["hidden_1/bias"]
        return weights | {"hidden_1/kernel": self.kernel @ kernel, "hidden_1/bias": bias + self.bias @ kernel}


@dataclass(frozen=True)
class FeatureScales(Reparameterization):
    """A table's features are scaled by their relevance and by a learned weight, "inputs/scales"."""

    # (features,)
    fixed_scales: np.ndarray
    # The head's `raw_spread`. The output is multiplied by it, so the last layer learns at one scale under every head.
    output_scale: float

    def to_plain(self, weights: Arrays) -> Arrays:
        plain = dict(weights)
        scales = self.fixed_scales * plain.pop("inputs/scales")
        plain["hidden_1/kernel"] = weights["hidden_1/kernel"] * scales[:, None]
        for name in ("output/kernel", "output/bias"):
            plain[name] = weights[name] * np.float32(self.output_scale)
        return plain


@dataclass(frozen=True)
class Whitening(Reparameterization):
    """The linear model learns on decorrelated features, since gradient descent crawls along correlated ones."""

    # (features,) and (features, features). The whitened features are `(features - mean) @ matrix.T`.
    mean: np.ndarray
    matrix: np.ndarray

    @classmethod
    def fit(cls, chunks: Iterable[np.ndarray]) -> Self:
        """From features in chunks of shape (rows, features)."""
        count, sums, products = 0, np.zeros(1), np.zeros(1)
        for chunk in chunks:
            features = chunk.astype(np.float64)
            count += len(features)
            sums = sums + features.sum(axis=0)
            products = products + features.T @ features
        mean = sums / count
        variances, directions = np.linalg.eigh(products / count - np.outer(mean, mean))
        # Directions with no variance, such as the sum of a category's one-hot features, get no weight at all.
        scales = np.where(variances > MIN_VARIANCE, np.maximum(variances, MIN_VARIANCE) ** -0.5, 0)
        return cls(mean.astype(np.float32), (directions * scales).T.astype(np.float32))

    def to_plain(self, weights: Arrays) -> Arrays:
        kernel = self.matrix.T @ weights["output/kernel"]
        return weights | {"output/kernel": kernel, "output/bias": weights["output/bias"] - self.mean @ kernel}
