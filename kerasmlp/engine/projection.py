"""Pictures in their principal directions. Finding and applying them counts as training time."""

import math
import time

import numpy as np

from kerasmlp.predictor import directions
from kerasmlp.predictor.backend import Arrays
from kerasmlp.predictor.encoders import Pixels
from kerasmlp.predictor.heads import Head
from kerasmlp.predictor.rows import Rows

SAMPLE_ROWS = 6000
SAMPLE_VALUES = 2**25


class Projection:
    def __init__(self, rows: Rows, pixels: Pixels, head: Head, wanted: int) -> None:
        started, width = time.perf_counter(), math.prod(rows.schema.input_shape)
        sample = rows.sample(min(SAMPLE_ROWS, max(directions.MIN_ROWS, SAMPLE_VALUES // width)))
        scaled = sample.read_features().reshape(-1, width) * pixels.scale
        self.mean = scaled.mean(axis=0)
        # None where projecting would not pay.
        self.basis = directions.principal_directions(scaled, head.signals(sample.read_targets()), wanted)
        self.pixels, self.seconds = pixels, time.perf_counter() - started

    @property
    def constants(self) -> Arrays:
        """The projection as a fixed layer on the scaled pixels."""
        if self.basis is None:
            return {}
        return {"directions/kernel": self.basis, "directions/bias": -(self.mean + self.pixels.offset) @ self.basis}

    def apply(self, rows: Rows, timed: bool) -> np.ndarray:
        assert self.basis is not None
        started, kernel = time.perf_counter(), self.basis * self.pixels.scale
        projected, first = np.empty((len(rows), kernel.shape[1]), np.float32), 0
        for chunk in rows.chunks(max(64, 2**20 // len(kernel))):
            flat = chunk.read_features().reshape(-1, len(kernel)).astype(np.float32)
            np.matmul(flat, kernel, out=projected[first : first + len(flat)])
            first += len(flat)
        projected -= self.mean @ self.basis
        self.seconds += (time.perf_counter() - started) * timed
        return projected
