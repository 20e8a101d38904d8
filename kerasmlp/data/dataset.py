"""The arrays that every source of data becomes."""

import mmap
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kerasmlp.model.schema import Schema

WINDOW_BYTES = 32 * 2**20


@dataclass(frozen=True)
class Examples:
    """Some `rows` of two arrays. Splits share the arrays, which may be mapped from disk, so nothing is copied."""

    features: np.ndarray
    targets: np.ndarray
    rows: np.ndarray

    @classmethod
    def whole(cls, features: np.ndarray, targets: np.ndarray) -> "Examples":
        return cls(features, targets, np.arange(len(targets)))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, positions: np.ndarray | slice) -> "Examples":
        return Examples(self.features, self.targets, self.rows[positions])

    @property
    def row_bytes(self) -> int:
        return self.features.itemsize * int(np.prod(self.features.shape[1:]))

    def sample(self, most: int) -> "Examples":
        """Return at most `most` of the examples, the same ones on every call."""
        return self[np.sort(np.random.default_rng(0).choice(len(self), min(most, len(self)), replace=False))]

    def read_targets(self) -> np.ndarray:
        return np.asarray(self.targets[self.rows])

    def read_features(self) -> np.ndarray:
        mapping = self.features.base
        if not (isinstance(mapping, mmap.mmap) and hasattr(mapping, "madvise") and len(mapping) > 2 * WINDOW_BYTES):
            return np.asarray(self.features[self.rows])
        # Go through a large file a window at a time and hand its pages back, so that memory follows the rows asked for.
        features = np.empty((len(self), *self.features.shape[1:]), self.features.dtype)
        order = np.argsort(self.rows, kind="stable")
        windows = self.rows[order] * self.row_bytes // WINDOW_BYTES
        for positions in np.split(order, np.flatnonzero(np.diff(windows)) + 1):
            features[positions] = self.features[self.rows[positions]]
            mapping.madvise(mmap.MADV_DONTNEED)
        return features

    def chunks(self) -> Iterator[np.ndarray]:
        """Yield the features in order, in pieces of bounded size."""
        size = max(1, WINDOW_BYTES // self.row_bytes)
        for start in range(0, len(self), size):
            yield self[start : start + size].read_features()

    def checksum(self) -> int:
        checksum = zlib.crc32(self.read_targets().data)
        for chunk in self.chunks():
            checksum = zlib.crc32(np.ascontiguousarray(chunk).data, checksum)
        return checksum


@dataclass(frozen=True)
class Dataset:
    """Three splits and their schema. `validation` and `test` may be empty."""

    schema: Schema
    train: Examples
    validation: Examples
    test: Examples

    @cached_property
    def fingerprint(self) -> str:
        """A short text that changes when any example, label or column name does."""
        names = repr((self.schema.classes, [(column.name, column.levels) for column in self.schema.columns]))
        checksums = [
            zlib.crc32(names.encode()),
            *(part.checksum() for part in (self.train, self.validation, self.test)),
        ]
        return "-".join(f"{checksum:08x}" for checksum in checksums)


@dataclass(frozen=True)
class Inputs:
    """A piece of the input to prediction. `files` names each row where the rows are picture files."""

    features: np.ndarray
    files: tuple[str, ...] = ()
