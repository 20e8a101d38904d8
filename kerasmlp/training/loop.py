"""The compiled loop: many calls of a model's `train_step` in one call to TensorFlow, on one device.

`Model.fit` returns to Python for every batch, which for a dense network takes far longer than the step itself.
"""

import weakref
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from kerasmlp.training import xla
from kerasmlp.training.batches import Batches, Data, Steps

Logs = dict[str, Any]


class Loop:
    """Runs one of a model's step methods over batches that it gathers on the device.

    Args:
        model: A compiled Keras model.
        method: "train_step" or "test_step".
        batches: The source whose batches the loop will be given.
        worth_xla: Whether there are enough steps to repay a compilation with XLA.
    """

    def __init__(self, model: keras.Model, method: str, batches: Batches, worth_xla: bool) -> None:
        strategy = model.distribute_strategy
        self.device = device_of(strategy)
        self.is_on_gpu = "GPU" in self.device
        # The loop is kept for as long as the model lives, so it must not be what keeps the model alive.
        weak_model = weakref.ref(model)

        structure = tf.nest.map_structure(lambda _: 0, batches.sample)
        metric_names = model.get_metrics_result().keys()

        def step(*tensors: tf.Tensor) -> Logs:
            logs = strategy.run(getattr(weak_model(), method), args=(tf.nest.pack_sequence_as(structure, tensors),))
            # The metrics can be read after the loop, so their results need not be worked out at every step.
            return {} if logs.keys() == metric_names else logs

        def traced() -> tf.types.experimental.ConcreteFunction:
            specs = [tf.TensorSpec(array.shape, array.dtype) for array in tf.nest.flatten(batches.sample)]
            with tf.device(self.device):
                return tf.function(step, autograph=False).get_concrete_function(*specs)

        hashed_layers = xla.dropout_layers(model) if worth_xla and not self.is_on_gpu else []
        with xla.drawing_by_hash(hashed_layers):
            self.step = traced()
        self.uses_xla = worth_xla and xla.suits(model, self.step.graph, self.is_on_gpu)
        if hashed_layers and not self.uses_xla:
            # Without XLA, TensorFlow's generator is the faster one.
            self.step = traced()
        # A batch of another size, such as a short last one, is traced when it comes.
        self.step_of_any_size = tf.function(step, autograph=False, reduce_retracing=True)
        self.run_steps = tf.function(self._run_steps, jit_compile=self.uses_xla, autograph=False)

    def to_device(self, data: Data) -> list[tf.Tensor]:
        """Put aligned arrays on the device. On a CPU that copies nothing."""
        tensors = [tf.experimental.dlpack.from_dlpack(array.__dlpack__()) for array in tf.nest.flatten(data)]
        with tf.device(self.device):
            return [tf.identity(tensor) for tensor in tensors]

    def run(self, device_data: list[tf.Tensor], steps: Steps, steps_per_call: int) -> Logs:
        """Take the `steps` on their `device_data`. Return the last one's logs, unless they are the metrics."""
        with tf.device(self.device):
            if self.is_on_gpu:
                # Unless the count is a constant, the host waits at every step to learn whether there is another.
                count: Any = len(steps.indices)
                order = order_of(steps, count)
            else:
                # With the count as an argument, a call of fewer steps needs no compilation of its own.
                count = np.array(len(steps.indices), np.int64)
                order = order_of(steps, steps_per_call)
            try:
                return self.run_steps(device_data, order, count)
            except (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError):
                if not self.uses_xla:
                    raise
                # XLA refuses an operation while it compiles, so no step has been taken.
                self.uses_xla = False
                self.run_steps = tf.function(self._run_steps, autograph=False)
                return self.run_steps(device_data, order, count)

    def warm_up(self, device_data: list[tf.Tensor], steps: Steps, steps_per_call: int) -> None:
        """Compile now, so that no epoch's time includes it. On a GPU, this takes the steps."""
        self.run(device_data, steps if self.is_on_gpu else steps.first(0), steps_per_call)

    def run_one(self, batch: Data) -> Logs:
        """Take one step on a batch of any size, without XLA."""
        with tf.device(self.device):
            return self.step_of_any_size(*map(tf.constant, tf.nest.flatten(batch)))

    def _run_steps(self, data: list[tf.Tensor], order: list[tf.Tensor], count: tf.Tensor | int) -> Logs:
        def take_step(index: tf.Tensor, _: Logs) -> tuple[tf.Tensor, Logs]:
            indices, *sample_weights = (tf.gather(part, index) for part in order)
            batch = [tf.gather(values, indices) for values in data]
            return index + 1, self.step(*batch, *sample_weights)

        no_logs = tf.nest.map_structure(lambda log: tf.zeros(log.shape, log.dtype), self.step.structured_outputs)
        start = (tf.zeros((), tf.int64), no_logs)
        _, logs = tf.while_loop(lambda index, _: index < count, take_step, start, parallel_iterations=1)
        return logs


def device_of(strategy: tf.distribute.Strategy) -> str:
    """The device of a strategy's first replica. With no strategy, TensorFlow prefers a GPU."""
    if isinstance(strategy, tf.distribute.OneDeviceStrategy) or strategy.num_replicas_in_sync > 1:
        return strategy.extended.worker_devices[0]
    devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
    return devices[0].name


def order_of(steps: Steps, length: int) -> list[np.ndarray]:
    """The steps' indices, and their sample weights if they have any, padded to `length` steps."""
    order = [steps.indices.astype(np.int32, copy=False)]
    if steps.sample_weights is not None:
        order.append(steps.sample_weights)
    if len(steps.indices) == length:
        return order
    return [np.resize(part, (length, *part.shape[1:])) for part in order]
