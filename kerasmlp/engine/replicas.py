"""Many steps as one call, on several replicas: GPUs, workers or TPU cores.

A replica's step is one XLA function for its gradients, one all-reduce and one XLA function for the update. All that
they read is in variables on the replica's own device, so nothing else crosses between devices while the loop runs.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from kerasmlp.engine.loop import Loop, Names, grouped, padded, signature
from kerasmlp.engine.optimizers import Tensors
from kerasmlp.engine.step import Batch, Step


class Copies:
    """A variable on every replica for each of some tensors."""

    def __init__(self, strategy: tf.distribute.Strategy, examples: Tensors) -> None:
        self.dtypes = {name: tensor.dtype for name, tensor in examples.items()}
        self.variables = {name: _variable(strategy, tensor) for name, tensor in examples.items()}
        self.source: Tensors | None = None

    def assign(self, tensors: Tensors) -> None:
        """Inside `strategy.run`, set this replica's copy; outside, every local one."""
        for name, variable in self.variables.items():
            variable.assign(tf.cast(tensors[name], variable.dtype), read_value=False)

    def read(self) -> Tensors:
        return {name: tf.cast(variable.read_value(), self.dtypes[name]) for name, variable in self.variables.items()}


# The rows are large and seldom change, so all loops share their copies.
_rows: dict[tuple, Copies] = {}


class ReplicaLoop(Loop):
    """Between calls, tensors rest on `device`, the host. Members take turns, so that collectives keep one order."""

    def __init__(self, step: Step, device: str, strategy: tf.distribute.Strategy) -> None:
        super().__init__(step, device)
        self.strategy = strategy

    def __call__(self, state: Tensors, constants: Tensors, data: Tensors, batches: np.ndarray, most: int) -> Tensors:
        key, replicas = (self.strategy, signature(data)), self.strategy.num_replicas_in_sync
        if key not in _rows:
            _rows[key] = Copies(self.strategy, data)
        if _rows[key].source is not data:
            _rows[key].assign(data)
            _rows[key].source = data
        order = {"batches": padded(batches, most, replicas), "index": np.zeros((), np.int64)}
        groups = (state, constants, self.place(order), self.place({"steps": np.array(len(batches), np.int32)}))
        return self._run(groups, _rows[key])

    def _function(self, names: Names, rows: Copies) -> Any:
        copies: list[Copies] = []

        def run_steps(*tensors: tf.Tensor) -> list[tf.Tensor]:
            *groups, count = grouped(names, tensors)
            copies[:] = copies or [Copies(self.strategy, group) for group in groups]
            for each, group in zip(copies, groups, strict=True):
                each.assign(group)

            def one_step(index: tf.Tensor) -> list[tf.Tensor]:
                self.strategy.run(lambda: self._replica_step(rows, *copies))
                return [index + 1]

            tf.while_loop(lambda index: index < count["steps"], one_step, [0], parallel_iterations=1)
            return [copies[0].variables[name].values[0].read_value() for name in names[0]]

        return tf.function(run_steps, autograph=False)

    def _replica_step(self, rows: Copies, state: Copies, constants: Copies, order: Copies) -> None:
        context = tf.distribute.get_replica_context()
        size = order.variables["batches"].shape[1] // context.num_replicas_in_sync
        shapes: dict[str, tf.TensorShape] = {}

        def gradients() -> tf.Tensor:
            batches, index = (order.read()[name] for name in ("batches", "index"))
            batch = Batch.take(rows.read(), tf.gather(batches, index), context.replica_id_in_sync_group * size, size)
            gradients, sums = self.step.gradients(state.read(), constants.read(), batch)
            shapes.update({name: gradient.shape for name, gradient in gradients.items()})
            return tf.concat([*(tf.reshape(gradient, [-1]) for gradient in gradients.values()), sums], 0)

        def update(total: tf.Tensor) -> None:
            *parts, sums = tf.split(total, [*map(math.prod, shapes.values()), -1])
            gradients = {name: tf.reshape(part, shapes[name]) for name, part in zip(shapes, parts, strict=True)}
            state.assign(self.step.update(state.read(), constants.read(), gradients, sums))
            order.variables["index"].assign_add(1, read_value=False)

        before, after = (tf.function(part, jit_compile=True, autograph=False) for part in (gradients, update))
        after(context.all_reduce("SUM", before()))


def _variable(strategy: tf.distribute.Strategy, example: tf.Tensor) -> tf.Variable:
    # TensorFlow keeps int32 variables off GPUs.
    zeros = np.zeros(example.shape, np.int64 if example.dtype == tf.int32 else example.dtype.as_numpy_dtype)

    def without_broadcast(create: Callable, **settings: Any) -> tf.Variable:
        """Workers would fetch the chief's first value, which is slow for data and impossible for bytes."""
        return create(**settings | {"initial_value": zeros})

    with tf.init_scope(), tf.variable_creator_scope(without_broadcast), strategy.scope():
        return tf.Variable(zeros, trainable=False, synchronization=tf.VariableSynchronization.ON_READ)
