"""The principal components of pictures, in which a first layer learns faster and with far less work."""

import math

import numpy as np

from kerasmlp.settings.hyperparameters import FROM_THE_DATA

KEPT_VARIANCE = 0.92
MAX_COMPONENTS = 512
# Matrix products are fastest on a multiple of this.
STEP = 16
# Fewer pictures train in a moment anyway, and give poor components.
MIN_ROWS = 2000


def principal_components(pixels: np.ndarray, standardized_targets: np.ndarray, wanted: int) -> np.ndarray | None:
    """Orthonormal columns along which the pictures vary most, or None if projecting on them would not pay.

    Args:
        pixels: (rows, pixels), scaled. They are centred in place.
        standardized_targets: (rows, a few columns).
        wanted: The number of components, or FROM_THE_DATA.

    Returns:
        (pixels, components).
    """
    rows, width = pixels.shape
    pixels -= pixels.mean(axis=0)
    if wanted != FROM_THE_DATA:
        return _leading_components(pixels, min(wanted, rows)) if 0 < wanted < width else None
    max_count = min(MAX_COMPONENTS, width // 3)
    if rows < MIN_ROWS or max_count < 2 * STEP:
        return None

    # Components fit the rows that they came from too well, so other rows say how many are enough.
    held_out, fitted = np.split(pixels, [rows // 8])
    basis = _leading_components(fitted, min(max_count, len(fitted)))
    variances = np.square(held_out @ basis).sum(axis=0, dtype=np.float64)
    kept_variance = np.cumsum(variances) / np.square(held_out).sum(dtype=np.float64)
    if not kept_variance[-1] >= KEPT_VARIANCE:
        return None

    # A faint mark can tell the classes apart and hold little variance, so the classes' means are kept as well.
    class_means = pixels.T @ standardized_targets.astype(np.float32)
    classes = class_means.shape[1]
    count = STEP * math.ceil((np.searchsorted(kept_variance, KEPT_VARIANCE) + 1 + classes) / STEP)
    basis = basis[:, : count - classes]
    # In float32, one pass of Gram-Schmidt leaves them visibly off the right angle.
    for _ in range(2):
        class_means = np.linalg.qr(class_means - basis @ (basis.T @ class_means))[0]
    return np.hstack([basis, class_means])


def _leading_components(centred: np.ndarray, count: int) -> np.ndarray:
    """Subspace iteration (Halko et al., 2011), which never decomposes a matrix as large as the pictures."""
    width = centred.shape[1]
    # For small pictures it is cheaper to form the covariance once than to go through the rows at each iteration.
    covariance = centred.T @ centred if width <= 8 * count + 1024 else None
    basis = centred[: count + STEP].T + np.random.default_rng(0).normal(0, 1e-3, (width, 1)).astype(np.float32)
    for _ in range(2):
        basis = centred.T @ (centred @ basis) if covariance is None else covariance @ basis
        basis = basis.astype(np.float64)
        # Make the columns orthonormal, with the one of most variance first.
        squares, rotation = np.linalg.eigh(basis.T @ basis)
        is_kept = squares > 1e-13 * squares[-1]
        basis = (basis @ (rotation[:, is_kept] / np.sqrt(squares[is_kept]))).astype(np.float32)[:, ::-1].copy()
    return np.ascontiguousarray(basis[:, :count])
