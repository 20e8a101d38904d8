"""The linear job as it is usually written: `tfds.load`, a cached pipeline, and `fit`."""

import json

import keras
import tensorflow as tf
import tensorflow_datasets as tfds


def batches(split: str, shuffle: bool = False) -> tf.data.Dataset:
    examples = tfds.load("mnist", split=split, as_supervised=True, download=False)
    examples = examples.map(lambda image, label: (tf.cast(image, tf.float32) / 255, label), tf.data.AUTOTUNE).cache()
    return (examples.shuffle(len(examples)) if shuffle else examples).batch(128).prefetch(tf.data.AUTOTUNE)


model = keras.Sequential([keras.Input((28, 28, 1)), keras.layers.Flatten(), keras.layers.Dense(10)])
model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["accuracy"])
model.fit(batches("train[:90%]", shuffle=True), validation_data=batches("train[90%:]"), epochs=5, verbose=0)
print(json.dumps({"accuracy": model.evaluate(batches("test"), verbose=0)[1]}))
