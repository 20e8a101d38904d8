"""An epoch as one compiled call, or one call for each slab of data that is too large for the device."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from kerasmlp.data.dataset import Examples
from kerasmlp.engine.cluster import Cluster
from kerasmlp.engine.step import Batch, Step

PADDING = -1


def epoch_order(seed: int, epoch: int, rows: int) -> np.ndarray:
    return np.random.default_rng([seed, 3, epoch]).permutation(rows)


class Loop:
    """Feeds `train` to `step`. Every shape is static, so each function is compiled once."""

    def __init__(self, step: Step, cluster: Cluster, train: Examples, batch_size: int, slab_bytes: int) -> None:
        self.step, self.cluster, self.train, self.batch_size = step, cluster, train, batch_size
        steps = math.ceil(len(train) / batch_size)
        resident = len(train) * train.row_bytes <= slab_bytes
        self.slab_steps = steps if resident else max(1, slab_bytes // (batch_size * train.row_bytes))
        self.replica_rows = math.ceil(batch_size / cluster.replicas)
        self.resident = self._to_device(train) if resident else None
        self.run_steps: Any = None

    def compile(self) -> None:
        """Take one step and undo it, so that no epoch's time includes compilation."""
        before = [variable.numpy() for variable in self.step.variables]
        self._run(next(self._slabs(np.arange(1))))
        for variable, value in zip(self.step.variables, before, strict=True):
            variable.assign(value)

    def run_epoch(self, order: np.ndarray) -> np.ndarray:
        """Train on each row once, and return the sums of this worker's losses and hits."""
        return np.sum(list(map(self._run, self._slabs(order))), axis=0)

    def _run(self, slab: tuple[tf.Tensor, tf.Tensor, np.ndarray]) -> np.ndarray:
        features, targets, order = slab
        steps = math.ceil(len(order) / self.batch_size)
        batches = np.pad(order, (0, self.slab_steps * self.batch_size - len(order)), constant_values=PADDING)
        spare = self.replica_rows * self.cluster.replicas - self.batch_size
        batches = np.pad(batches.reshape(-1, self.batch_size), [(0, 0), (0, spare)], constant_values=PADDING)
        with tf.device(self.cluster.device):
            arguments = (features, targets, tf.constant(batches, tf.int32), tf.constant(steps))
            if self.run_steps is None:
                function = tf.function(self._run_steps, jit_compile=self.cluster.is_one_device, autograph=False)
                self.run_steps = function.get_concrete_function(*arguments)
            return self.run_steps(*arguments).numpy().astype(np.float64)

    def _slabs(self, order: np.ndarray) -> Iterator[tuple[tf.Tensor, tf.Tensor, np.ndarray]]:
        """Yield features, targets, and the order in which to take their rows."""
        if self.resident:
            yield *self.resident, order
            return
        size = self.slab_steps * self.batch_size
        for start in range(0, len(order), size):
            rows = order[start : start + size]
            yield *self._to_device(self.train[np.resize(rows, size)]), np.arange(len(rows))

    def _to_device(self, examples: Examples) -> tuple[tf.Tensor, tf.Tensor]:
        targets = self.step.head.scale_targets(examples.read_targets())
        with tf.device(self.cluster.device):
            return tf.identity(examples.read_features()), tf.identity(targets)

    def _run_steps(self, features: tf.Tensor, targets: tf.Tensor, batches: tf.Tensor, steps: tf.Tensor) -> tf.Tensor:
        strategy = self.cluster.strategy

        def one_step(index: tf.Tensor, sums: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            real = tf.cast(batches[index] != PADDING, tf.float32)
            shares, rows = real / tf.reduce_sum(real), tf.maximum(batches[index], 0)

            def batch_for(context: tf.distribute.experimental.ValueContext) -> Batch:
                first = context.replica_id_in_sync_group * self.replica_rows
                part = slice(first, first + self.replica_rows)
                taken = rows[part]
                return Batch(tf.gather(features, taken), tf.gather(targets, taken), shares[part], tf.constant(first))

            results = strategy.run(self.step, [strategy.experimental_distribute_values_from_function(batch_for)])
            return index + 1, sums + tf.add_n(strategy.experimental_local_results(results))

        # One step at a time: overlapping steps could reorder the workers' collectives.
        return tf.while_loop(lambda index, _: index < steps, one_step, (0, tf.zeros(2)), parallel_iterations=1)[1]
