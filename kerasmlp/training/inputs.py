"""From the data arguments of `Model.fit` to `Batches`."""

import math
import random
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from kerasmlp.training.batches import Batches, Data, PlainBatches, RowStore, flatten, map_arrays
from kerasmlp.training.streams import StreamBatches, Unsupported, as_array, with_class_weights

DEFAULT_BATCH_SIZE = 32


@dataclass(frozen=True)
class DataArguments:
    x: Any
    y: Any
    sample_weight: Any
    class_weight: dict[int, float] | None
    batch_size: int | None
    shuffle: bool
    steps_per_epoch: int | None
    validation_split: float
    validation_data: Any
    validation_steps: int | None
    validation_batch_size: int | None


def to_batches(arguments: DataArguments, strategy: tf.distribute.Strategy) -> tuple[Batches, Batches | None]:
    """The training batches, and the validation batches if there are any.

    Raises:
        Unsupported: For data that the loop cannot take. That includes mistakes, which `Model.fit` then explains.
    """
    if arguments.steps_per_epoch is not None or arguments.validation_steps is not None:
        raise Unsupported("steps_per_epoch or validation_steps is given")
    if not isinstance(arguments.shuffle, bool | int):
        raise Unsupported(f"shuffle is {arguments.shuffle!r}")
    if arguments.class_weight is not None and arguments.sample_weight is not None:
        raise Unsupported("both class_weight and sample_weight are given")
    # `keras.utils.set_random_seed` seeds this generator, so it fixes the order here as it does in Keras.
    seed = random.getrandbits(32) if arguments.shuffle and not isinstance(arguments.x, Batches) else None
    batch_size = arguments.batch_size or DEFAULT_BATCH_SIZE

    validation_data = arguments.validation_data
    if isinstance(arguments.x, Batches):
        training = arguments.x
    elif _is_stream(arguments.x):
        if arguments.y is not None or arguments.sample_weight is not None or arguments.validation_split:
            raise Unsupported("a dataset is given with y, sample_weight or validation_split")
        training = StreamBatches(arguments.x, seed, arguments.class_weight)
    else:
        data = _arrays(arguments.x, arguments.y, arguments.sample_weight)
        if arguments.validation_split and validation_data is None:
            data, validation_data = _split_off_the_last(data, arguments.validation_split)
        training = _array_batches(with_class_weights(data, arguments.class_weight), batch_size, seed)

    validation: Batches | None = None
    if isinstance(validation_data, Batches):
        validation = validation_data
    elif _is_stream(validation_data):
        validation = StreamBatches(validation_data, None, None)
    elif validation_data is not None:
        data = _arrays(*keras.utils.unpack_x_y_sample_weight(validation_data))
        validation = _array_batches(data, arguments.validation_batch_size or batch_size, None)

    for batches in filter(None, (training, validation)):
        if strategy.num_replicas_in_sync > 1 and isinstance(batches, StreamBatches):
            raise Unsupported("a dataset is to be shared out among several replicas")
        if batches.step_shape[-1] % strategy.num_replicas_in_sync:
            raise Unsupported("the replicas cannot share a batch equally")
    return training, validation


def _is_stream(x: Any) -> bool:
    return isinstance(x, tf.data.Dataset | keras.utils.PyDataset)


def _arrays(x: Any, y: Any, sample_weight: Any) -> Data:
    if sample_weight is not None and keras.tree.is_nested(y) and not keras.tree.is_nested(sample_weight):
        sample_weight = map_arrays(lambda _: sample_weight, y)
    data = keras.utils.pack_x_y_sample_weight(x, y, sample_weight)
    data = map_arrays(as_array, (x,) if y is None and sample_weight is None else data)
    lengths = {len(array) for array in flatten(data)}
    if len(lengths) != 1 or 0 in lengths:
        raise Unsupported("the arrays are empty or differ in their number of rows")
    return data


def _split_off_the_last(data: Data, share: float) -> tuple[Data, Data]:
    count = len(flatten(data)[0])
    kept = math.floor(count * (1 - share))
    if not 0 < kept < count:
        raise Unsupported("validation_split leaves one side with no rows")
    return map_arrays(lambda array: array[:kept], data), map_arrays(lambda array: array[kept:], data)


def _array_batches(data: Data, batch_size: int, seed: int | None) -> PlainBatches:
    count = len(flatten(data)[0])

    def read(rows: np.ndarray) -> Data:
        # When all rows are read in order, a slice saves a copy.
        is_everything = len(rows) == count and (np.diff(rows) == 1).all()
        return map_arrays(lambda array: array if is_everything else array[rows], data)

    return PlainBatches(RowStore(read, count), batch_size, seed)
