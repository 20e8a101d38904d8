"""Finding pictures' principal components, and projecting rows on them."""

import numpy as np

from kerasmlp.network import principal_components
from kerasmlp.predictor.encoders import PixelEncoder
from kerasmlp.predictor.heads import Head
from kerasmlp.predictor.reparameterization import Projected
from kerasmlp.predictor.rows import Rows

SAMPLE_ROWS = 6000
SAMPLE_VALUES = 2**25


def fit_projection(rows: Rows, pixels: PixelEncoder, head: Head, wanted: int) -> Projected | None:
    """The projection on `wanted` components of a sample of the rows, or None where it would not pay."""
    width = rows.schema.width
    sample = rows.sample(min(SAMPLE_ROWS, max(principal_components.MIN_ROWS, SAMPLE_VALUES // width)))
    scaled = sample.read_features().reshape(-1, width) * pixels.scale
    mean = scaled.mean(axis=0) + pixels.offset
    basis = principal_components.principal_components(scaled, head.standardize(sample.read_targets()), wanted)
    return None if basis is None else Projected(basis, -mean @ basis)


def project(rows: Rows, pixels: PixelEncoder, projection: Projected) -> np.ndarray:
    """(rows, components). The pixels' scaling is folded into the projection, which saves two passes over them."""
    kernel = projection.kernel * pixels.scale
    projected = np.empty((len(rows), kernel.shape[1]), np.float32)
    start = 0
    for chunk in rows.chunks(max(64, 2**20 // len(kernel))):
        flat = chunk.read_features().reshape(len(chunk), -1).astype(np.float32)
        np.matmul(flat, kernel, out=projected[start : start + len(chunk)])
        start += len(chunk)
    projected += projection.bias + pixels.offset * projection.kernel.sum(axis=0)
    return projected
