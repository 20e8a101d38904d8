"""An epoch of a model's `train_step` or `test_step`, in as few calls as will do."""

import weakref
from collections.abc import Callable
from typing import Any

import keras

from kerasmlp.training.batches import Batches, Data, OddBatch, Steps, map_arrays
from kerasmlp.training.call_length import steps_per_call
from kerasmlp.training.loop import Logs, Loop
from kerasmlp.training.replicas import ReplicaLoop

# Compiling with XLA takes about as long as it then saves in this many steps.
MIN_STEPS_FOR_XLA = 1000

# Traced loops, keyed by the model's `train_function` or `test_function`. `Model.compile` discards those functions, so
# compiling a model again drops its loops.
_loops: weakref.WeakKeyDictionary[Callable, dict[tuple, Loop | ReplicaLoop]] = weakref.WeakKeyDictionary()


class EpochRunner:
    """Takes a model through the epochs of some batches.

    Args:
        model: A compiled Keras model.
        batches: Its data.
        training: Whether to take training steps or test steps.
        epochs: How many epochs there will be, which decides whether a compilation pays.
        step_by_step: Return to Python after every step, for callbacks that act on each batch.
    """

    def __init__(
        self, model: keras.Model, batches: Batches, training: bool, epochs: int, step_by_step: bool = False
    ) -> None:
        self.model = model
        self.batches = batches
        self.training = training
        build(model, batches.sample)
        self.steps_per_call = 1 if step_by_step else steps_per_call(model, batches)
        steps = epochs * (batches.steps_per_epoch or MIN_STEPS_FOR_XLA)
        self.loop = self._loop(worth_xla=model.jit_compile or steps >= MIN_STEPS_FOR_XLA)
        # The data that is on the device, and what it has become there.
        self.data: Data = None
        self.device_data: Any = None

    def run(self, epoch: int, callbacks: keras.callbacks.CallbackList, first_step: int = 0) -> Logs:
        """Run one epoch and return its logs. As under `steps_per_execution`, the batch hooks come once a call."""
        if self.training:
            before, after = callbacks.on_train_batch_begin, callbacks.on_train_batch_end
        else:
            before, after = callbacks.on_test_batch_begin, callbacks.on_test_batch_end
        logs: Logs = {}
        step = first_step
        for part in self.batches.epoch(epoch, first_step, self.steps_per_call):
            before(step)
            if isinstance(part, OddBatch):
                logs = self.loop.run_one(part.data)
                step += 1
            else:
                logs = self.loop.run(self._on_device(part), part, self.steps_per_call)
                step += len(part.indices)
            # Reading the logs also waits for the device, so an epoch is over when this loop ends.
            logs = {name: value.numpy().tolist() for name, value in (logs or self.model.get_metrics_result()).items()}
            after(step - 1, logs)
            if self.training and self.model.stop_training:
                break
        return logs

    def warm_up(self) -> None:
        """Compile the loop ahead of the first epoch. It may take steps, so set the model's state afterwards."""
        first = next(self.batches.epoch(0, 0, self.steps_per_call))
        if isinstance(first, Steps):
            self.loop.warm_up(self._on_device(first), first, self.steps_per_call)

    def _on_device(self, steps: Steps) -> Any:
        if steps.data is not self.data:
            # The last shard must leave the device before the next one arrives.
            self.device_data = None
            self.data, self.device_data = steps.data, self.loop.to_device(steps.data)
        return self.device_data

    def _loop(self, worth_xla: bool) -> Loop | ReplicaLoop:
        """The loop of an earlier fit on batches of this form, if there was one, since tracing takes time."""
        model, batches = self.model, self.batches
        if self.training:
            model.make_train_function()
            method, loops = "train_step", _loops.setdefault(model.train_function, {})
        else:
            model.make_test_function()
            method, loops = "test_step", _loops.setdefault(model.test_function, {})
        form = repr(map_arrays(lambda array: (array.shape, array.dtype), batches.sample))
        key = (form, worth_xla)
        if key not in loops:
            if model.distribute_strategy.num_replicas_in_sync > 1:
                loops[key] = ReplicaLoop(model, method, batches)
            else:
                loops[key] = Loop(model, method, batches, worth_xla)
        return loops[key]


def build(model: keras.Model, batch: Data) -> None:
    """Create the variables of the model, its metrics and its optimizer, as `Model.fit` does under a strategy.

    TensorFlow would trace a step twice if the first trace created any.
    """
    with model.distribute_strategy.scope():
        model._symbolic_build(data_batch=batch)
