"""The activations in NumPy, each under the name that `keras.activations` has for it.

To add one, write it here and list its name in `settings.config.ACTIVATIONS`. Training, `model.keras` and the exports
all take Keras's own function of that name.
"""

from collections.abc import Callable

import numpy as np


def sigmoid(x: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(0.5 * x)


def gelu(x: np.ndarray) -> np.ndarray:
    """The exact GELU. NumPy has no erf, so this uses formula 7.1.26 of Abramowitz and Stegun, good to 1.5e-7."""
    t = 1 / (1 + 0.23164189 * np.abs(x))
    series = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))))
    return np.maximum(x, 0) - 0.5 * np.abs(x) * series * np.exp(-0.5 * x * x)


def elu(x: np.ndarray, alpha: float = 1.0) -> np.ndarray:
    return np.maximum(x, 0) + alpha * np.expm1(np.minimum(x, 0))


# To save memory and time, each of these may overwrite its argument.
ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "relu": lambda x: np.maximum(x, 0, out=x),
    "gelu": gelu,
    "silu": lambda x: np.multiply(x, sigmoid(x), out=x),
    "tanh": np.tanh,
    "sigmoid": sigmoid,
    "elu": elu,
    "selu": lambda x: 1.05070098 * elu(x, 1.67326324),
    "leaky_relu": lambda x: np.maximum(x, 0.2 * x),
    "softplus": lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))),
    "exponential": np.exp,
    "linear": lambda x: x,
}
