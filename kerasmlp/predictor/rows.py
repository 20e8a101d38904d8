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

# The most bytes of rows that are read, converted or kept mapped at one time.
WINDOW_BYTES = 32 * 2**20
# Under --time, standard errors treat the rows as this many independent stretches.
TIME_CLUSTERS = 10


def sample_of(positions: np.ndarray, most: int) -> np.ndarray:
    """Return a random choice of at most `most` positions, in their order, and the same one on every call."""
    if most >= len(positions):
        return positions
    return positions[np.sort(np.random.default_rng(0).choice(len(positions), most, replace=False))]


@dataclass(frozen=True)
class Rows:
    """The rows at `index` of some arrays. `rows[positions]` is a subset that shares the arrays, and copies nothing.

    The arrays hold all the stored rows, so read them through the `read_*` methods, which apply `index`.

    Attributes:
        schema: The form of the features and the meaning of the targets.
        values: The features, of shape (stored rows, *schema.input_shape), which may be mapped from disk. They are
            uint8 for pictures, float64 for a table, float32 or float64 for an array, or a CSR matrix.
        index: The positions of these rows among the stored rows.
        targets: int32 class indices or float64 numbers, of shape (stored rows,). None for rows to predict on.
        texts: By column position, the different texts that a category's or a text column's values point into.
        source_rows: Each stored row's number in its source, from 0. None if the reader left no row out.
        weights: Each stored row's weight in the loss and the scores. None if all are equal.
        groups: For each stored row, a whole number that is equal within a --group.
        group_hashes: For each stored row, a hash of its group's name, which is the same in any file.
        time: For each stored row, a float64 that rises with --time.
        kept: Columns that `predict` copies ahead of its own: pictures' file names, and those named by --keep.
        unused: By name, the kind and the values of each column of a training table that the model does not get.
    """

    schema: Schema
    values: Any
    index: np.ndarray
    targets: np.ndarray | None = None
    texts: Mapping[int, Sequence[str]] = field(default_factory=dict)
    source_rows: np.ndarray | None = None
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None
    group_hashes: np.ndarray | None = None
    time: np.ndarray | None = None
    kept: Mapping[str, Any] = field(default_factory=dict)
    unused: Mapping[str, tuple[str, np.ndarray]] = field(default_factory=dict)

    @classmethod
    def whole(cls, schema: Schema, values: Any, targets: np.ndarray | None = None, **more: Any) -> "Rows":
        """Return all the rows of `values`. `more` sets any of the other attributes."""
        return cls(schema, values, np.arange(values.shape[0]), targets, **more)

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, positions: np.ndarray | slice) -> "Rows":
        return replace(self, index=self.index[positions])

    @property
    def row_bytes(self) -> int:
        """The size of one row's features, or for a sparse matrix the mean size."""
        stored = self.values.data if self.schema.source == "sparse" else self.values
        return max(1, stored.nbytes // max(1, self.values.shape[0]))

    def sample(self, most: int) -> "Rows":
        """Return a random choice of at most `most` rows, in their order, and the same one on every call."""
        return replace(self, index=sample_of(self.index, most))

    def counted(self) -> "Rows":
        """Return the rows whose weight is not 0."""
        return self[np.flatnonzero(self.read_weights())]

    def read_targets(self) -> np.ndarray:
        assert self.targets is not None
        return np.asarray(self.targets[self.index])

    def read_weights(self) -> np.ndarray:
        """Return float64 of shape (rows,), which is all ones for rows with no weights."""
        return np.ones(len(self)) if self.weights is None else self.weights[self.index]

    def read_clusters(self) -> np.ndarray | None:
        """Return a number a row, equal for rows that are not independent: those of a group, or of a stretch of time.

        Rows with neither groups nor time give None.
        """
        if self.groups is not None:
            return np.unique(self.groups[self.index], return_inverse=True)[1]
        if self.time is None:
            return None
        times = self.time[self.index]
        ranks = np.searchsorted(np.sort(times), times)
        return ranks * TIME_CLUSTERS // max(1, len(self))

    def read_group_hashes(self) -> np.ndarray | None:
        return None if self.group_hashes is None else self.group_hashes[self.index]

    def read_source_rows(self) -> np.ndarray:
        """Return each row's number in its source, from 0."""
        return self.index if self.source_rows is None else self.source_rows[self.index]

    def read_features(self) -> Any:
        """Return the features, of shape (rows, *schema.input_shape). They may be a view, so do not write to them."""
        if self.schema.source == "sparse":
            return self.values[self.index]
        mapping = self.values.base
        if isinstance(mapping, mmap.mmap) and hasattr(mapping, "madvise") and len(mapping) > 2 * WINDOW_BYTES:
            return self._read_by_window(mapping)
        if self._is_consecutive():
            return np.asarray(self.values[self.index[0] : self.index[-1] + 1])
        return np.asarray(self.values[self.index])

    def chunks(self, most: int | None = None) -> Iterator["Rows"]:
        """Yield the rows in order, in chunks of bounded size and of at most `most` rows."""
        size = max(1, min(WINDOW_BYTES // self.row_bytes, most or len(self)))
        return (self[start : start + size] for start in range(0, len(self), size))

    def _is_consecutive(self) -> bool:
        if not len(self) or self.index[-1] - self.index[0] != len(self) - 1:
            return False
        return bool((np.diff(self.index) == 1).all())

    def _read_by_window(self, mapping: mmap.mmap) -> np.ndarray:
        """Go through a large file a window at a time, and hand its pages back so that they do not fill memory."""
        features = np.empty((len(self), *self.values.shape[1:]), self.values.dtype)
        order = np.argsort(self.index, kind="stable")
        windows = self.index[order] * self.row_bytes // WINDOW_BYTES
        for positions in np.split(order, np.flatnonzero(np.diff(windows)) + 1):
            features[positions] = self.values[self.index[positions]]
            mapping.madvise(mmap.MADV_DONTNEED)
        return features


@contextmanager
def scratch_file() -> Iterator[IO[bytes]]:
    """Yield a temporary file with no name. If the disk fills up, the error says how to choose another."""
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
    """Concatenate chunks of rows on disk, and return them as a read-only mapped array of this `dtype` and `shape`.

    The file has no name, so that users' data neither fills memory nor outlives the run.
    """
    with scratch_file() as file:
        for chunk in chunks:
            file.write(np.ascontiguousarray(chunk, dtype).data)
        file.flush()
        return np.memmap(file, dtype, "r", shape=shape)
