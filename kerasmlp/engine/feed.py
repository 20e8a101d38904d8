"""The rows that learners share: on the device whole, or a slab at a time where they are too large for it."""

import threading
from typing import NamedTuple

import numpy as np

from kerasmlp.engine.loop import Loop
from kerasmlp.engine.optimizers import Tensors
from kerasmlp.engine.plan import Job, Plan
from kerasmlp.predictor.backend import Arrays


class Validation(NamedTuple):
    chunks: list[Arrays]
    targets: np.ndarray
    weights: np.ndarray


class Feed:
    def __init__(self, plan: Plan, slab_bytes: int) -> None:
        self.plan = plan
        trained = plan.splits.trained
        self.is_resident = len(trained) * plan.row_bytes <= slab_bytes
        # In one call.
        self.most_rows = 2**40 if self.is_resident else slab_bytes // plan.row_bytes
        self.resident_rows = np.zeros(len(plan.rows), np.int32)
        self.resident_rows[trained] = np.arange(len(trained))
        self.resident: Tensors = {}
        self.validations: dict[bytes, Validation] = {}
        self.lock = threading.Lock()

    def take(self, positions: np.ndarray, size: int, loop: Loop) -> tuple[Tensors, np.ndarray]:
        """Return data on the device, and the rows of it that stand for `positions`. A slab has `size` rows."""
        if not self.is_resident:
            return loop.place(self.plan.training_data(np.resize(positions, size))), np.arange(len(positions))
        with self.lock:
            if not self.resident:
                self.resident = loop.adopt(self.plan.resident)
                del self.plan.resident
        return self.resident, self.resident_rows[positions]

    def validation(self, job: Job, rows_per_chunk: int = 1024) -> Validation:
        key = job.validation[:: 1 + len(job.validation) // 64].tobytes()
        with self.lock:
            if key not in self.validations:
                sample = self.plan.validation_sample(job.validation)
                parts = np.split(sample, range(rows_per_chunk, len(sample), rows_per_chunk))
                rows = self.plan.rows[sample]
                chunks = [self.plan.inputs(part, training=False) for part in parts]
                self.validations[key] = Validation(chunks, rows.read_targets(), rows.read_weights())
        return self.validations[key]
