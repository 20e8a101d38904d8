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
class PrincipalAxes:
    """The directions along which some features are uncorrelated."""

    # (features,), (features, axes) and (axes,).
    mean: np.ndarray
    directions: np.ndarray
    variances: np.ndarray

    @classmethod
    def fit(cls, chunks: Iterable[np.ndarray]) -> Self:
        """From features in chunks of shape (rows, features). There are as many axes as features."""
        count, sums, products = 0, np.zeros(1), np.zeros(1)
        for chunk in chunks:
            features = chunk.astype(np.float64)
            count += len(features)
            sums = sums + features.sum(axis=0)
            products = products + features.T @ features
        mean = sums / count
        variances, directions = np.linalg.eigh(products / count - np.outer(mean, mean))
        return cls(mean, directions, variances)

    @classmethod
    def fit_wide(cls, features: np.ndarray) -> Self:
        """From fewer rows than features. There are as many axes as rows."""
        mean = features.mean(axis=0, dtype=np.float64)
        centred = features - mean
        squares, mixtures = np.linalg.eigh(centred @ centred.T)
        squares[squares < MIN_VARIANCE * max(squares[-1], len(features))] = 0
        lengths = np.sqrt(np.where(squares > 0, squares, np.inf))
        return cls(mean, centred.T @ (mixtures / lengths), squares / len(features))

    def varying(self) -> Self:
        """Without the axes that have no variance, such as the sum of a category's one-hot features."""
        varies = self.variances > MIN_VARIANCE
        return type(self)(self.mean, self.directions[:, varies], self.variances[varies])

    def rotate(self, features: np.ndarray) -> np.ndarray:
        return ((features - self.mean) @ self.directions).astype(np.float32)


@dataclass(frozen=True)
class Whitening(Reparameterization):
    """The linear model learns on decorrelated features, since gradient descent crawls along correlated ones."""

    # (features,) and (axes, features). The whitened features are `(features - mean) @ matrix.T`.
    mean: np.ndarray
    matrix: np.ndarray
    # (axes,): the factors of the learned weights' squares that add up to the L2 penalty on the plain weights.
    penalties: np.ndarray

    @classmethod
    def of(cls, axes: PrincipalAxes, l2_penalty: float, curvature: float) -> Self:
        """Scale each axis so that a loss of that `curvature` and the penalty together curve alike along all."""
        # An axis with no variance gets no weight at all.
        varies = axes.variances > MIN_VARIANCE
        scales = np.where(varies, axes.variances + l2_penalty / curvature, np.inf) ** -0.5
        figures = axes.mean, (axes.directions * scales).T, l2_penalty / 2 * scales**2
        return cls(*(each.astype(np.float32) for each in figures))

    def to_plain(self, weights: Arrays) -> Arrays:
        kernel = self.matrix.T @ weights["output/kernel"]
        return weights | {"output/kernel": kernel, "output/bias": weights["output/bias"] - self.mean @ kernel}
