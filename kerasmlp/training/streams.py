"""A `tf.data.Dataset` or a `keras.utils.PyDataset` as `Batches`.

Such a source may shuffle or augment anew in every epoch, so it is read again in each, a shard at a time.
"""

import itertools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from kerasmlp.training.batches import Batches, Data, OddBatch, Steps, aligned, flatten, map_arrays, permutation

# Small, since the first shard of an epoch is read while the device waits.
SHARD_BYTES = 8 * 2**20


class Unsupported(Exception):
    """The compiled loop cannot do what `Model.fit` would. The message completes "since ..."."""


class StreamBatches(Batches):
    """Batches of the first one's shape go through the compiled loop. Any other is a step of its own.

    Args:
        source: A finite dataset of batches.
        seed: Seed of the order of a PyDataset's batches, or None to keep it. Keras never shuffles a `tf.data.Dataset`.
        class_weight: As for `Model.fit`.
    """

    def __init__(self, source: Any, seed: int | None, class_weight: dict[int, float] | None) -> None:
        self.source = source
        self.seed = seed
        self.class_weight = class_weight
        if isinstance(source, tf.data.Dataset):
            self.steps_per_epoch, first = _inspect_dataset(source)
        else:
            self.steps_per_epoch, first = _inspect_py_dataset(source)
        self.sample = self._converted(first)
        self.shapes = _shapes(self.sample)
        self.step_shape = self.shapes[0][:1]
        self.steps_per_shard = SHARD_BYTES // max(1, sum(array.nbytes for array in flatten(self.sample)))

    def epoch(self, number: int, first_step: int, steps_per_call: int) -> Iterator[Steps | OddBatch]:
        if isinstance(self.source, tf.data.Dataset):
            yield from _read_ahead(self._grouped(self.source.as_numpy_iterator(), steps_per_call))
            return
        count = self.source.num_batches
        order = np.arange(count) if self.seed is None else permutation(count, self.seed, number)
        self.source.on_epoch_begin()
        yield from _read_ahead(self._grouped(map(self.source.__getitem__, order.tolist()), steps_per_call))
        self.source.on_epoch_end()

    def _grouped(self, batches: Iterator[Any], length: int) -> Iterator[Steps | OddBatch]:
        for is_usual, run in itertools.groupby(map(self._converted, batches), lambda b: _shapes(b) == self.shapes):
            if not is_usual:
                yield from map(OddBatch, run)
                continue
            while shard := list(itertools.islice(run, length)):
                indices = np.arange(len(shard) * self.step_shape[0]).reshape(len(shard), -1)
                # A short shard is filled up with repeats, since another size would be compiled anew.
                shard += shard[-1:] * (length - len(shard))
                yield Steps(tf.nest.map_structure(lambda *parts: aligned(np.concatenate(parts)), *shard), indices)

    def _converted(self, batch: Any) -> Data:
        data = map_arrays(as_array, batch if isinstance(batch, tuple | list) else (batch,))
        return with_class_weights(data, self.class_weight)


def as_array(values: Any) -> np.ndarray:
    """An array, a frame or a tensor as an array of numbers, with floats in Keras's own type."""
    is_frame = hasattr(values, "iloc")
    if not (is_frame or isinstance(values, np.ndarray | tf.Tensor)):
        raise Unsupported(f"the data holds a {type(values).__name__}, and the loop takes dense arrays")
    array = np.asarray(values)
    if array.dtype.kind not in "biuf" or not array.ndim:
        raise Unsupported("the data is not rows of numbers")
    if is_frame and array.ndim == 1:
        array = array[:, None]
    return array.astype(keras.config.floatx(), copy=False) if array.dtype.kind == "f" else array


def with_class_weights(data: Data, class_weight: dict[int, float] | None) -> Data:
    """Add a sample weight to (x, y). As in Keras, labels may be one-hot, and a class that is not listed weighs 1."""
    if class_weight is None:
        return data
    if len(data) != 2 or not isinstance(data[1], np.ndarray) or data[1].ndim > 2:
        raise Unsupported("class_weight is given for other data than one label a row")
    x, y = data
    labels = y.argmax(axis=1) if y.ndim == 2 and y.shape[1] > 1 else np.rint(y.reshape(-1)).astype(int)
    weights = np.ones(len(labels), keras.config.floatx())
    for label, weight in class_weight.items():
        weights[labels == label] = weight
    return x, y, weights


def _inspect_dataset(dataset: tf.data.Dataset) -> tuple[int | None, Any]:
    """Its number of batches, if that is known, and one batch."""
    count = int(dataset.cardinality())
    if count in (tf.data.INFINITE_CARDINALITY, 0):
        raise Unsupported("the dataset is empty or has no end")
    specs = tf.nest.flatten(dataset.element_spec)
    if not all(isinstance(spec, tf.TensorSpec) and spec.shape[1:].is_fully_defined() for spec in specs):
        raise Unsupported("the dataset's rows are not dense arrays of one shape")
    first = next(dataset.as_numpy_iterator(), None)
    if first is None:
        raise Unsupported("the dataset is empty")
    return None if count == tf.data.UNKNOWN_CARDINALITY else count, first


def _inspect_py_dataset(dataset: keras.utils.PyDataset) -> tuple[int, Any]:
    """Its number of batches, and one batch."""
    if not dataset.num_batches:
        raise Unsupported("the dataset is empty or has no end")
    if dataset.workers > 1 or dataset.use_multiprocessing:
        raise Unsupported("the dataset is read by workers")
    first, last = dataset[0], dataset[dataset.num_batches - 1]
    if [np.shape(part)[1:] for part in flatten(first)] != [np.shape(part)[1:] for part in flatten(last)]:
        raise Unsupported("the dataset's rows are not of one shape")
    return dataset.num_batches, first


def _shapes(batch: Data) -> list[tuple[int, ...]]:
    return [array.shape for array in flatten(batch)]


def _read_ahead(parts: Iterator[Steps | OddBatch]) -> Iterator[Steps | OddBatch]:
    """Yield the parts, while another thread reads the next one."""
    with ThreadPoolExecutor(1) as reader:
        upcoming = reader.submit(next, parts, None)
        while (part := upcoming.result()) is not None:
            upcoming = reader.submit(next, parts, None)
            yield part
