"""Keras callbacks for a run that can stop and go on: early stopping, checkpoints and signals."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras

BATCH_HOOKS = (
    *("on_batch_begin", "on_batch_end"),
    *("on_train_batch_begin", "on_train_batch_end"),
    *("on_test_batch_begin", "on_test_batch_end"),
)


class EarlyStopping(keras.callbacks.EarlyStopping):
    """Keras's early stopping, which here can also go on from a checkpoint and keep a moving average's weights.

    Args:
        monitor: The name of the loss to watch.
        patience: Stop after this many epochs with no gain.
        read_weights: Returns the weights to keep, which `best_weights` then holds.
        history: The logs of the epochs that came before a checkpoint.
        best_weights: The weights of the best of those epochs.
        exact_share: Never stop while the best loss is below this share of the first epoch's training loss. Such a fit
            has no noise to overfit, and only waits for the learning rate to fall.
    """

    def __init__(
        self,
        monitor: str,
        patience: int,
        read_weights: Callable[[], Any],
        history: Sequence[Mapping[str, float]] = (),
        best_weights: Any = None,
        exact_share: float = 0.0,
    ) -> None:
        super().__init__(monitor, patience=patience, mode="min")
        self.read_weights = read_weights
        self.earlier_epochs = list(history)
        self.earlier_best_weights = best_weights
        self.exact_share = exact_share
        self.exact_loss = -math.inf

    def on_train_begin(self, logs: Any = None) -> None:
        super().on_train_begin(logs)
        for epoch, earlier_logs in enumerate(self.earlier_epochs):
            self._judge(epoch, earlier_logs)
        self.best_weights = self.earlier_best_weights

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._judge(epoch, logs)
        if self.best_epoch == epoch:
            self.best_weights = self.read_weights()

    def _judge(self, epoch: int, logs: Mapping[str, float]) -> None:
        if epoch == 0 and self.exact_share:
            self.exact_loss = self.exact_share * logs["loss"]
        if self.best is not None and self.best < self.exact_loss:
            self.wait = -1
        super().on_epoch_end(epoch, logs)


class Checkpoint(keras.callbacks.Callback):
    """Saves every so often at the end of an epoch, and at once when asked to stop.

    Args:
        save: Writes a checkpoint. It is given the number of steps that the present epoch has taken.
        seconds: The least time between two checkpoints.
        stop_request: Asked between the loop's calls. It returns the exception to stop with, or None to go on.
    """

    def __init__(
        self, save: Callable[[int], None], seconds: float, stop_request: Callable[[], BaseException | None]
    ) -> None:
        super().__init__()
        self.save = save
        self.seconds = seconds
        self.stop_request = stop_request
        self.last_saved = time.monotonic()

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        if stop := self.stop_request():
            self.save(batch)
            raise stop

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        # The caller saves a finished model. A checkpoint from here would have a stopped one train on.
        is_last = self.model.stop_training or epoch + 1 == self.params["epochs"]
        if not is_last and time.monotonic() - self.last_saved >= self.seconds:
            self.save(0)
            self.last_saved = time.monotonic()


def acts_on_each_batch(callback: keras.callbacks.Callback) -> bool:
    """Whether a callback would miss something if its batch hooks came only once for many steps."""
    harmless: list[type] = [keras.callbacks.Callback, keras.callbacks.ProgbarLogger, Checkpoint]
    # A loss that has become NaN is still NaN at the end of the call.
    harmless.append(keras.callbacks.TerminateOnNaN)
    if getattr(callback, "save_freq", None) == "epoch":
        harmless += [keras.callbacks.ModelCheckpoint, keras.callbacks.BackupAndRestore]
    if getattr(callback, "update_freq", None) == "epoch" and not getattr(callback, "write_steps_per_second", False):
        harmless.append(keras.callbacks.TensorBoard)
    for hook in BATCH_HOOKS:
        # `LambdaCallback` holds plain functions, where other callbacks have methods.
        function = getattr(getattr(callback, hook), "__func__", None)
        if not any(function is getattr(known, hook) for known in harmless):
            return True
    return False
