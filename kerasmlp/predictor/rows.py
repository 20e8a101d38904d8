"""The rows that every reader gives, and that a model is fitted on or applied to."""

import errno
import mmap
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import IO, Any

import numpy as np

from kerasmlp.errors import UserError
from kerasmlp.predictor.schema import Schema

WINDOW_BYTES = 32 * 2**20
TIME_CLUSTERS = 10


def sample_of(positions: np.ndarray, most: int) -> np.ndarray:
    """At most `most` of the positions, in their order, and the same ones on every call."""
    if most >= len(positions):
        return positions
    return positions[np.sort(np.random.default_rng(0).choice(len(positions), most, replace=False))]


@dataclass(frozen=True)
class Rows:
    """The rows at `index` of some arrays. Subsets share the arrays, which may be mapped from disk."""

    schema: Schema
    # uint8 for pictures, float64 for a table, float32 or float64 for an array, or a CSR matrix.
    values: Any
    index: np.ndarray
    targets: np.ndarray | None = None
    # By column position: the different texts that a category's or a text's values point into.
    texts: Mapping[int, Sequence[str]] = field(default_factory=dict)
    # Each row's number in its source, from 0, where the reader left some rows out.
    source_rows: np.ndarray | None = None
    weights: np.ndarray | None = None
    # Whole numbers that are equal within a group, and float64 that rises with time.
    groups: np.ndarray | None = None
    time: np.ndarray | None = None
    # Columns that `predict` copies ahead of its own: pictures' file names, and those named by --keep.
    kept: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def whole(cls, schema: Schema, values: Any, targets: np.ndarray | None = None, **more: Any) -> "Rows":
        return cls(schema, values, np.arange(values.shape[0]), targets, **more)

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, positions: np.ndarray | slice) -> "Rows":
        return replace(self, index=self.index[positions])

    @property
    def row_bytes(self) -> int:
        stored = self.values.data if self.schema.source == "sparse" else self.values
        return max(1, stored.nbytes // max(1, self.values.shape[0]))

    def sample(self, most: int) -> "Rows":
        return replace(self, index=sample_of(self.index, most))

    def counted(self) -> "Rows":
        """The rows whose weight is not 0."""
        return self[np.flatnonzero(self.read_weights())]

    def read_targets(self) -> np.ndarray:
        assert self.targets is not None
        return np.asarray(self.targets[self.index])

    def read_weights(self) -> np.ndarray:
        return np.ones(len(self)) if self.weights is None else self.weights[self.index]

    def read_clusters(self) -> np.ndarray | None:
        """A number that is equal for rows which are not independent: those of a group, or else of a stretch of time."""
        if self.groups is not None:
            return np.unique(self.groups[self.index], return_inverse=True)[1]
        if self.time is None:
            return None
        return np.searchsorted(np.sort(times := self.time[self.index]), times) * TIME_CLUSTERS // max(1, len(self))

    def read_source_rows(self) -> np.ndarray:
        return self.index if self.source_rows is None else self.source_rows[self.index]

    def read_features(self) -> Any:
        if self.schema.source == "sparse":
            return self.values[self.index]
        mapping = self.values.base
        if not (isinstance(mapping, mmap.mmap) and hasattr(mapping, "madvise") and len(mapping) > 2 * WINDOW_BYTES):
            in_order = (
                len(self) and self.index[-1] - self.index[0] == len(self) - 1 and (np.diff(self.index) == 1).all()
            )
            return np.asarray(self.values[self.index[0] : self.index[-1] + 1] if in_order else self.values[self.index])
        # Go through a large file a window at a time and hand its pages back, so that memory follows the rows asked for.
        features = np.empty((len(self), *self.values.shape[1:]), self.values.dtype)
        order = np.argsort(self.index, kind="stable")
        windows = self.index[order] * self.row_bytes // WINDOW_BYTES
        for positions in np.split(order, np.flatnonzero(np.diff(windows)) + 1):
            features[positions] = self.values[self.index[positions]]
            mapping.madvise(mmap.MADV_DONTNEED)
        return features

    def chunks(self, most: int | None = None) -> Iterator["Rows"]:
        """Yield the rows in order, in chunks of bounded size and of at most `most` rows."""
        size = max(1, min(WINDOW_BYTES // self.row_bytes, most or len(self)))
        return (self[start : start + size] for start in range(0, len(self), size))


@contextmanager
def scratch_file() -> Iterator[IO[bytes]]:
    """Yield a temporary file with no name. Running out of room for it is not blamed on the data."""
    try:
        with tempfile.TemporaryFile() as file:
            yield file
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise UserError(
            f"Cannot hold the data in {tempfile.gettempdir()}: {error.strerror}. Set TMPDIR to a folder with more room."
        ) from None


def spool(chunks: Iterable[np.ndarray], dtype: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Join the chunks in a mapped file with no name, so that users' data neither fills memory nor outlives the run."""
    with scratch_file() as file:
        for chunk in chunks:
            file.write(np.ascontiguousarray(chunk, dtype).data)
        file.flush()
        return np.memmap(file, dtype, "r", shape=shape)
