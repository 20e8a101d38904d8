"""The loop on several replicas: GPUs, workers or TPU cores.

Each replica holds a copy of the rows and takes its share of every batch from it, so that only the gradients cross
between devices while the loop runs.
"""

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from kerasmlp.training.batches import Batches, Data, Steps
from kerasmlp.training.loop import Logs, order_of

# Under XLA an all-reduce between GPUs may hang, so these operations stay outside the compiled parts of a step.
EXCHANGES = ("Collective", "Nccl")
# These passes of TensorFlow's graph optimizer make new operations, which would lie outside the compiled parts and cut
# them into many small ones. XLA does the same work by itself.
REWRITES = ("arithmetic_optimization", "remapping")


class ReplicaLoop:
    """Has the methods of `Loop`, for a model whose strategy has several replicas. Its logs are the metrics."""

    def __init__(self, model: keras.Model, method: str, batches: Batches) -> None:
        # The loop is kept for as long as the model lives, so it must not be what keeps the model alive.
        self.model = weakref.proxy(model)
        self.method = method
        self.strategy = model.distribute_strategy
        self.structure = tf.nest.map_structure(lambda _: 0, batches.sample)
        self.dtypes = [array.dtype for array in tf.nest.flatten(batches.sample)]
        self.data: list[tf.Variable] = []
        self.order: list[tf.Variable] = []
        self.index = self._variable_like(np.zeros((), np.int64))
        self.run_steps = tf.function(self._run_steps, autograph=False)

    def to_device(self, data: Data) -> list[tf.Variable]:
        """Copy the arrays to every replica."""
        self.data = self._assigned(self.data, tf.nest.flatten(data))
        return self.data

    def run(self, device_data: list[tf.Variable], steps: Steps, steps_per_call: int) -> Logs:
        self.order = self._assigned(self.order, order_of(steps, steps_per_call))
        self.index.assign(0, read_value=False)
        with _without_rewrites():
            self.run_steps(np.array(len(steps.indices), np.int32))
        return {}

    def warm_up(self, device_data: list[tf.Variable], steps: Steps, steps_per_call: int) -> None:
        """Compile now, so that no epoch's time includes it. This takes a step."""
        self.run(device_data, steps.first(1), steps_per_call)

    def run_one(self, batch: Data) -> Logs:
        """Take one step on a batch of any size. Keras's own function shares it out among the replicas."""
        dataset = self.strategy.experimental_distribute_dataset(tf.data.Dataset.from_tensors(batch))
        if self.method == "train_step":
            self.model.train_function(iter(dataset))
        else:
            self.model.test_function(iter(dataset))
        return {}

    def _run_steps(self, count: tf.Tensor) -> None:
        def take_step(index: tf.Tensor) -> list[tf.Tensor]:
            with tf.xla.experimental.jit_scope(lambda node: not node.op.startswith(EXCHANGES)):
                self.strategy.run(self._replica_step)
            return [index + 1]

        tf.while_loop(lambda index: index < count, take_step, [0], parallel_iterations=1)

    def _replica_step(self) -> None:
        context = tf.distribute.get_replica_context()
        size = self.order[0].shape[-1] // context.num_replicas_in_sync
        replica_slots = context.replica_id_in_sync_group * size + tf.range(size)
        indices, *sample_weights = (
            tf.gather(tf.gather(part.read_value(), self.index), replica_slots, axis=-1) for part in self.order
        )
        batch = [*(tf.gather(values.read_value(), indices) for values in self.data), *sample_weights]
        batch = [tf.cast(values, dtype) for values, dtype in zip(batch, self.dtypes, strict=True)]
        getattr(self.model, self.method)(tf.nest.pack_sequence_as(self.structure, batch))
        self.index.assign_add(1, read_value=False)

    def _assigned(self, variables: list[tf.Variable], arrays: list[np.ndarray]) -> list[tf.Variable]:
        if [variable.shape for variable in variables] != [array.shape for array in arrays]:
            variables = [self._variable_like(array) for array in arrays]
            # The traced loop reads the variables that these replace.
            self.run_steps = tf.function(self._run_steps, autograph=False)
        for variable, array in zip(variables, arrays, strict=True):
            variable.assign(array.astype(variable.dtype.as_numpy_dtype, copy=False), read_value=False)
        return variables

    def _variable_like(self, array: np.ndarray) -> tf.Variable:
        """A variable of which each replica has its own copy, never synchronised with the others."""
        # TensorFlow keeps int32 variables off GPUs.
        zeros = np.zeros(array.shape, np.int64 if array.dtype == np.int32 else array.dtype)

        def without_broadcast(create: Callable, **settings: Any) -> tf.Variable:
            """Workers would otherwise fetch the chief's first value, which is slow for data and fails for bytes."""
            return create(**settings | {"initial_value": zeros})

        with tf.variable_creator_scope(without_broadcast), self.strategy.scope():
            return tf.Variable(zeros, trainable=False, synchronization=tf.VariableSynchronization.ON_READ)


@contextmanager
def _without_rewrites() -> Iterator[None]:
    before = tf.config.optimizer.get_experimental_options()
    tf.config.optimizer.set_experimental_options(dict.fromkeys(REWRITES, False))
    try:
        yield
    finally:
        tf.config.optimizer.set_experimental_options({name: before.get(name) for name in REWRITES})
