"""Which rows each training step takes. This is NumPy alone, so it can run while TensorFlow is being imported.

The compiled loop does not receive batches. It receives the rows once, and for each step the positions of that
step's rows, which it gathers on the device.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from kerasmlp.settings.seeds import SeedStream

# (x,), (x, y) or (x, y, sample_weight), as `train_step` takes it. Each may be an array, or a list or dict of arrays.
Data = Any
# A shard is the rows that are on the device at one time. In a run, --slab_mb sets its size.
DEFAULT_SHARD_BYTES = 1024 * 10**6
# TensorFlow takes an array without copying it if its address is a multiple of this.
ALIGNMENT = 64


class Steps(NamedTuple):
    """Consecutive steps, which the loop takes in one call."""

    data: Data
    # Positions in `data`, of shape (steps, batch), or (steps, members, batch) for an ensemble.
    indices: np.ndarray
    # Of the same shape, where they are not part of `data`.
    sample_weights: np.ndarray | None = None

    def first(self, count: int) -> "Steps":
        sample_weights = None if self.sample_weights is None else self.sample_weights[:count]
        return Steps(self.data, self.indices[:count], sample_weights)


class OddBatch(NamedTuple):
    """One batch of another shape than the rest, such as a short last one. It is not worth a compilation."""

    data: Data


class RowStore:
    """The training rows, which are read all at once if they fit on the device, and else a shard at a time.

    Args:
        read: Returns the data of the rows at some positions.
        count: The number of rows.
    """

    def __init__(self, read: Callable[[np.ndarray], Data], count: int) -> None:
        self.read = read
        self.count = count
        self.sample = read(np.arange(1))
        self.row_bytes = max(1, sum(array.nbytes for array in flatten(self.sample)))

    @cached_property
    def all_rows(self) -> Data:
        return map_arrays(aligned, self.read(np.arange(self.count)))

    def fits_in(self, shard_bytes: int) -> bool:
        return self.count * self.row_bytes <= shard_bytes


class Batches(ABC):
    """A source of training steps for `fit`."""

    # One batch, which shows the loop the structure, types and shapes of all others.
    sample: Data
    # The shape of one step's rows: (batch,), or (members, batch).
    step_shape: tuple[int, ...]
    # None where that is known only once an epoch has ended.
    steps_per_epoch: int | None
    # The most steps whose rows fit on the device together.
    steps_per_shard: int

    @abstractmethod
    def epoch(self, number: int, first_step: int, steps_per_call: int) -> Iterator[Steps | OddBatch]:
        """Yield the steps of epoch `number`, counted from 0, from its step `first_step` on."""


class StoredBatches(Batches):
    """Batches from a `store`, of which at most `shard_bytes` are on the device at one time."""

    steps_per_epoch: int

    def __init__(self, store: RowStore, step_shape: tuple[int, ...], steps_per_epoch: int, shard_bytes: int) -> None:
        self.store = store
        self.step_shape = step_shape
        self.steps_per_epoch = steps_per_epoch
        self.is_sharded = not store.fits_in(shard_bytes)
        step_bytes = math.prod(step_shape) * store.row_bytes
        self.steps_per_shard = shard_bytes // step_bytes if self.is_sharded else steps_per_epoch
        self.sample = map_arrays(lambda row: np.broadcast_to(row[0], (*step_shape, *row.shape[1:])), store.sample)

    def calls(
        self, indices: np.ndarray, sample_weights: np.ndarray | None, first_step: int, length: int
    ) -> Iterator[Steps]:
        """Cut an epoch's `indices` and `sample_weights` into calls of `length` steps, each with the data it needs."""
        for step in range(first_step, len(indices), length):
            call_indices = indices[step : step + length]
            call_weights = None if sample_weights is None else sample_weights[step : step + length]
            if self.is_sharded:
                # The last shard is filled up with repeats, since another size would be compiled anew.
                shard = map_arrays(aligned, self.store.read(np.resize(call_indices, length * indices[0].size)))
                yield Steps(shard, np.arange(call_indices.size).reshape(call_indices.shape), call_weights)
            else:
                yield Steps(self.store.all_rows, call_indices, call_weights)


class PlainBatches(StoredBatches):
    """Batches as `Model.fit` makes them: all of `batch_size` rows, but for a short last one.

    Args:
        store: The rows.
        batch_size: Rows in a step.
        seed: Seed of the shuffle, or None to keep the rows' order.
        shard_bytes: The most bytes of rows that may be on the device at one time.
    """

    def __init__(
        self, store: RowStore, batch_size: int, seed: int | None, shard_bytes: int = DEFAULT_SHARD_BYTES
    ) -> None:
        super().__init__(store, (batch_size,), math.ceil(store.count / batch_size), shard_bytes)
        self.seed = seed

    def epoch(self, number: int, first_step: int, steps_per_call: int) -> Iterator[Steps | OddBatch]:
        count, (batch_size,) = self.store.count, self.step_shape
        order = np.arange(count) if self.seed is None else permutation(count, self.seed, number)
        full_steps = count // batch_size
        indices, left_over = np.split(order, [full_steps * batch_size])
        yield from self.calls(indices.reshape(full_steps, batch_size), None, first_step, steps_per_call)
        if len(left_over) and first_step <= full_steps:
            yield OddBatch(self.store.read(left_over))


class MemberBatches(StoredBatches):
    """Batches of one shape for members that each train on rows of their own, as the folds of an ensemble do.

    Each member sees each of its rows once an epoch. Its rows are spread evenly over the steps, and the slots that
    are left get a sample weight of 0. So no batch is short, and members of unequal size take the same steps.

    Args:
        store: The rows of all members, as (x, y).
        member_rows: For each member, the positions of its rows in the store.
        seeds: For each member, the seed of its shuffle.
        sample_weight: A weight for each row of the store.
        batch_size: The most rows that a member has in a step.
        has_member_axis: Whether the model takes inputs of shape (members, batch, ...). If not, there is one member.
        replicas: Batches are widened, with slots of no weight, until so many replicas can share them equally.
        shard_bytes: The most bytes of rows that may be on the device at one time.
    """

    def __init__(
        self,
        store: RowStore,
        member_rows: Sequence[np.ndarray],
        seeds: Sequence[int],
        sample_weight: np.ndarray,
        batch_size: int,
        has_member_axis: bool,
        replicas: int = 1,
        shard_bytes: int = DEFAULT_SHARD_BYTES,
    ) -> None:
        width = math.ceil(batch_size / replicas) * replicas
        step_shape = (len(member_rows), width) if has_member_axis else (width,)
        super().__init__(store, step_shape, math.ceil(max(map(len, member_rows)) / batch_size), shard_bytes)
        self.sample = (*self.sample, np.ones(step_shape, np.float32))
        self.member_rows = member_rows
        self.seeds = seeds
        # For each member: which of an epoch's (steps, width) slots its rows take, and those rows' weights.
        self.slots = []
        self.member_weights = []
        for positions in member_rows:
            rows_in_step = np.diff(np.arange(self.steps_per_epoch + 1) * len(positions) // self.steps_per_epoch)
            is_taken = np.arange(width) < rows_in_step[:, None]
            self.slots.append(is_taken)
            # Keras divides the loss by the number of slots, taken or not. This makes it the rows' weighted mean.
            weights = sample_weight[positions]
            self.member_weights.append((weights * (is_taken.size / weights.sum())).astype(np.float32))

    def epoch(self, number: int, first_step: int, steps_per_call: int) -> Iterator[Steps | OddBatch]:
        indices = np.zeros((self.steps_per_epoch, len(self.member_rows), self.step_shape[-1]), np.int32)
        weights = np.zeros(indices.shape, np.float32)
        for member, is_taken in enumerate(self.slots):
            order = permutation(len(self.member_rows[member]), self.seeds[member], number)
            indices[:, member][is_taken] = self.member_rows[member][order]
            weights[:, member][is_taken] = self.member_weights[member][order]
        shape = (self.steps_per_epoch, *self.step_shape)
        return self.calls(indices.reshape(shape), weights.reshape(shape), first_step, steps_per_call)


def permutation(count: int, seed: int, epoch: int) -> np.ndarray:
    """An epoch's order depends on nothing but the seed and the epoch, so a resumed run needs no generator's state."""
    return np.random.default_rng([seed, SeedStream.ORDER, epoch + 1]).permutation(count)


def aligned(array: np.ndarray) -> np.ndarray:
    """A copy that TensorFlow can use as it is. TensorFlow's own copying is several times as slow."""
    buffer = np.empty(array.nbytes + ALIGNMENT, np.uint8)
    start = -buffer.ctypes.data % ALIGNMENT
    copy = buffer[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def map_arrays(function: Callable[[Any], Any], data: Data) -> Data:
    """Apply `function` to each array in nested tuples, lists and dicts, as `keras.tree` would with Keras imported."""
    if isinstance(data, dict):
        return {name: map_arrays(function, part) for name, part in data.items()}
    if isinstance(data, tuple | list):
        return tuple(map_arrays(function, part) for part in data)
    return function(data)


def flatten(data: Data) -> list[np.ndarray]:
    arrays: list[np.ndarray] = []
    map_arrays(arrays.append, data)
    return arrays
