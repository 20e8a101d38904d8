"""Five epochs of a stock Keras model, by `kerasmlp.fit` or by `Model.fit`."""

import json
import time

import keras
import numpy as np
from common import job, log_epoch, mnist
from keras import layers

import kerasmlp


def hidden_layers(name: str) -> list[keras.Layer]:
    if name == "linear":
        return [layers.Flatten()]
    if name == "mlp":
        return [layers.Flatten(), layers.Dense(256, "relu"), layers.Dense(128, "relu")]
    if name == "regularised":
        stack = [layers.Flatten()]
        for units in (256, 128):
            stack += [layers.Dense(units), layers.BatchNormalization(), layers.ReLU(), layers.Dropout(0.2)]
        return stack
    stack = []
    for filters in (16, 32):
        stack += [layers.Conv2D(filters, 3, activation="relu"), layers.MaxPooling2D()]
    return [*stack, layers.Flatten()]


settings = job()
pixels, labels = mnist()
rows = 12_000 if settings["model"] == "convolutional" else len(pixels)
inputs = pixels[:rows].reshape(-1, 28, 28, 1) / np.float32(255)
model = keras.Sequential([keras.Input((28, 28, 1)), *hidden_layers(settings["model"]), layers.Dense(10)])
model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["accuracy"])
logger = keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: log_epoch(epoch + 1, logs["loss"]))

started = time.perf_counter()
fit = kerasmlp.fit if settings["trainer"] == "kerasmlp" else keras.Model.fit
fit(model, inputs, labels[:rows], batch_size=128, epochs=5, verbose=0, callbacks=[logger])
print(json.dumps({"call": time.perf_counter() - started}))
