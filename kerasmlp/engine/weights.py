"""The variables that training updates, in the form that trains fastest, and their way back into the Keras model."""

import keras
import numpy as np
import tensorflow as tf

from kerasmlp.data.dataset import Examples
from kerasmlp.engine.heads import Head
from kerasmlp.engine.networks import dense_stack, encode
from kerasmlp.engine.noise import Noise

MOST_WHITENED_INPUTS = 2048
WHITENING_PRODUCTS = 2 * 10**11


def product(left: tf.Tensor, right: tf.Tensor, precision: str, **transposes: bool) -> tf.Tensor:
    """A matrix product in `precision`. Everything around it stays in float32."""
    return tf.cast(tf.matmul(tf.cast(left, precision), tf.cast(right, precision), **transposes), tf.float32)


class Weights:
    """A kernel and a bias for each Dense layer of `network`. Build it in the strategy's scope.

    The output kernel starts at zero and is kept transposed: a few long rows suit vector instructions better than many
    short ones. Given a `whitening` of the inputs, it is learned in those coordinates.
    """

    def __init__(
        self, network: keras.Sequential, dropout: float, precision: str, whitening: np.ndarray | None = None
    ) -> None:
        self.layers = dense_stack(network)
        self.dropout, self.precision, self.whitening = dropout, precision, whitening
        self.variables = []
        for layer in self.layers:
            kernel, bias = layer.get_weights()
            if layer is self.layers[-1]:
                kernel = np.zeros_like(kernel.T)
            self.variables += [
                keras.Variable(kernel, name=f"{layer.name}_kernel"),
                keras.Variable(bias, name=f"{layer.name}_bias"),
            ]

    def forward(self, inputs: tf.Tensor, noise: Noise | None) -> tf.Tensor:
        """The Dense stack on encoded inputs, with dropout if there is a source of `noise`."""
        *hidden, kernel, bias = (tf.convert_to_tensor(variable.value) for variable in self.variables)
        for layer, hidden_kernel, hidden_bias in zip(self.layers, hidden[::2], hidden[1::2], strict=False):
            inputs = layer.activation(product(inputs, hidden_kernel, self.precision) + hidden_bias)
            if noise and self.dropout:
                inputs *= tf.where(noise.uniform(layer.units) < self.dropout, 0.0, 1 / (1 - self.dropout))
        if self.whitening is not None:
            inputs, kernel = inputs - self.whitening[0], kernel @ self.whitening[1:]
        return product(inputs, kernel, self.precision, transpose_b=True) + bias

    def for_network(self, values: list[np.ndarray], head: Head) -> list[np.ndarray]:
        """Turn values of these variables into the Keras model's weights, which give the target's own units."""
        *hidden, kernel, bias = values
        if self.whitening is not None:
            kernel = kernel @ self.whitening[1:]
            bias = bias - kernel @ self.whitening[0]
        return [*hidden, kernel.T * head.spread, bias * head.spread + head.mean]


def fit_whitening(network: keras.Sequential, train: Examples) -> np.ndarray | None:
    """The mean of the encoded inputs, stacked on a matrix that decorrelates them.

    Gradient descent crawls along correlated columns. In these coordinates a linear model converges, and is the same
    model.
    """
    width = dense_stack(network)[0].kernel.shape[0]
    if width > MOST_WHITENED_INPUTS:
        return None
    sample = train.sample(WHITENING_PRODUCTS // width**2)
    sums, products = np.zeros(width), np.zeros((width, width))
    for start in range(0, len(sample), 4096):
        inputs = encode(network, sample[start : start + 4096].read_features()).numpy().astype(np.float64)
        sums += inputs.sum(axis=0)
        products += inputs.T @ inputs
    mean = sums / len(sample)
    variances, directions = np.linalg.eigh(products / len(sample) - np.outer(mean, mean))
    # Directions with no variance, such as the sum of a category's levels, get no weight at all.
    scales = np.where(variances > 1e-9, np.maximum(variances, 1e-9) ** -0.5, 0)
    return np.vstack([mean, (directions * scales).T]).astype(np.float32)
