"""Keras's `fit` on arrays: stock, or with `steps_per_execution` and `jit_compile`."""

import time

import keras
import numpy as np
from common import finish, job, log_epoch, mnist

settings = job()
pixels, labels = mnist()
hidden = [keras.layers.Dense(units, "relu") for units in settings["hidden"]]
model = keras.Sequential([keras.Input((784,)), *hidden, keras.layers.Dense(10)])
tuning = {"steps_per_execution": 64, "jit_compile": True} if settings.get("tuned") else {}
model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["accuracy"], **tuning)
inputs, ends = pixels / np.float32(255), []


def epoch_ended(epoch: int, logs: dict[str, float]) -> None:
    log_epoch(epoch + 1, logs["loss"])
    ends.append(time.perf_counter())


ends.append(time.perf_counter())
callbacks = [keras.callbacks.LambdaCallback(on_epoch_end=epoch_ended)]
model.fit(inputs, labels, settings["batch_size"], settings["epochs"], verbose=0, callbacks=callbacks)
finish(np.diff(ends).tolist())
