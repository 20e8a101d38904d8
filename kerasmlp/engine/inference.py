"""A network's outputs for any number of rows, in bounded memory."""

from collections.abc import Iterable

import keras
import numpy as np
import tensorflow as tf

from kerasmlp.engine.networks import dense_stack

VALUES_A_CALL = 2**20


class Forward:
    """Runs `network` as a graph. Without XLA, a new number of rows needs no new compilation."""

    def __init__(self, network: keras.Sequential, dtype: str) -> None:
        self.outputs = network.output_shape[-1]
        self.rows_a_call = max(64, VALUES_A_CALL // max(max(layer.kernel.shape) for layer in dense_stack(network)))
        graph = tf.function(lambda features: network(tf.cast(features, tf.float32)), autograph=False)
        self.run = graph.get_concrete_function(tf.TensorSpec(network.input_shape, dtype))

    def __call__(self, chunks: Iterable[np.ndarray]) -> np.ndarray:
        pieces = [
            self.run(tf.constant(features[start : start + self.rows_a_call])).numpy()
            for features in chunks
            for start in range(0, len(features), self.rows_a_call)
        ]
        return np.concatenate(pieces) if pieces else np.zeros((0, self.outputs), np.float32)
