"""Coordinates in which a first layer learns faster. It is multiplied back into an ordinary layer afterwards."""

import math
from collections.abc import Iterable

import numpy as np

from kerasmlp.predictor.backend import Arrays
from kerasmlp.settings.hyperparameters import FROM_THE_DATA

KEPT_VARIANCE = 0.92
MAX_DIRECTIONS = 512
STEP = 16
# Fewer pictures train in a moment anyway, and give poor directions.
MIN_ROWS = 2000
MAX_WHITENED_INPUTS = 2048
# The constants that `multiplied_back` uses up.
FOLDED = ("directions/", "whitening/", "inputs/", "output/")


def principal_directions(pixels: np.ndarray, signals: np.ndarray, wanted: int) -> np.ndarray | None:
    """Orthonormal columns along which a sample of scaled, flat pictures varies most, or None if none would pay."""
    rows, width = pixels.shape
    most = min(MAX_DIRECTIONS, width // 3) if wanted == FROM_THE_DATA else wanted
    if not 0 < most < width or (wanted == FROM_THE_DATA and (rows < MIN_ROWS or most < 2 * STEP)):
        return None
    pixels -= pixels.mean(axis=0)
    # Directions fit the rows that they came from too well, so other rows say how many are enough.
    checked, fitted = np.split(pixels, [rows // 8 if wanted == FROM_THE_DATA else 0])
    basis = _leading(fitted, min(most, len(fitted)))
    if wanted != FROM_THE_DATA:
        return basis
    kept = np.cumsum(np.square(checked @ basis).sum(axis=0, dtype=np.float64)) / np.square(checked).sum(
        dtype=np.float64
    )
    if not kept[-1] >= KEPT_VARIANCE:
        return None
    # A faint mark can tell the classes apart and hold little variance, so their means' directions are kept too.
    means = pixels.T @ signals.astype(np.float32)
    count = STEP * math.ceil((np.searchsorted(kept, KEPT_VARIANCE) + 1 + means.shape[1]) / STEP)
    basis = basis[:, : count - means.shape[1]]
    for _ in range(2):
        means = np.linalg.qr(means - basis @ (basis.T @ means))[0]
    return np.hstack([basis, means])


def _leading(centred: np.ndarray, count: int) -> np.ndarray:
    """Subspace iteration (Halko et al., 2011), which never decomposes a matrix as large as the pictures."""
    width = centred.shape[1]
    covariance = centred.T @ centred if width <= 8 * count + 1024 else None
    basis = centred[: count + STEP].T + np.random.default_rng(0).normal(0, 1e-3, (width, 1)).astype(np.float32)
    for _ in range(2):
        basis = (covariance @ basis if covariance is not None else centred.T @ (centred @ basis)).astype(np.float64)
        squares, turn = np.linalg.eigh(basis.T @ basis)
        kept = squares > 1e-13 * squares[-1]
        basis = (basis @ (turn[:, kept] / np.sqrt(squares[kept]))).astype(np.float32)[:, ::-1].copy()
    return np.ascontiguousarray(basis[:, :count])


def whitening(chunks: Iterable[np.ndarray]) -> Arrays:
    """The features' mean, and a matrix that decorrelates them.

    Gradient descent crawls along correlated columns. In these coordinates a linear model converges, and is the same
    model.
    """
    count, sums, products = 0, np.zeros(1), np.zeros(1)
    for chunk in chunks:
        features = chunk.astype(np.float64)
        count, sums, products = count + len(features), sums + features.sum(axis=0), products + features.T @ features
    mean = sums / count
    variances, directions = np.linalg.eigh(products / count - np.outer(mean, mean))
    # Directions with no variance, such as the sum of a category's levels, get no weight at all.
    scales = np.where(variances > 1e-9, np.maximum(variances, 1e-9) ** -0.5, 0)
    return {"whitening/mean": mean.astype(np.float32), "whitening/matrix": (directions * scales).T.astype(np.float32)}


def multiplied_back(weights: Arrays, constants: Arrays) -> Arrays:
    """The weights that give the same outputs on plain features."""
    if "directions/kernel" in constants:
        kernel = weights["hidden_1/kernel"]
        bias = weights["hidden_1/bias"] + constants["directions/bias"] @ kernel
        return weights | {"hidden_1/kernel": constants["directions/kernel"] @ kernel, "hidden_1/bias": bias}
    if "inputs/factors" in constants:
        factors, gain = constants["inputs/factors"] * weights["inputs/scales"], constants["output/gain"]
        weights = {name: values * gain if name.startswith("output/") else values for name, values in weights.items()}
        del weights["inputs/scales"]
        return weights | {"hidden_1/kernel": weights["hidden_1/kernel"] * factors[:, None]}
    if "whitening/matrix" in constants:
        kernel = constants["whitening/matrix"].T @ weights["output/kernel"]
        bias = weights["output/bias"] - constants["whitening/mean"] @ kernel
        return weights | {"output/kernel": kernel, "output/bias": bias}
    return weights
