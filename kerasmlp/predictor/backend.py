"""What the forward pass is written against: an array namespace, and one member's arrays by name.

This backend is NumPy's. Training and the Keras model each subclass it, with `keras.ops` as the namespace.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray]
# A NumPy array, a TensorFlow tensor or a symbolic Keras one.
Tensor = Any


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(0.5 * x)


def _gelu(x: np.ndarray) -> np.ndarray:
    """NumPy has no erf. This is formula 7.1.26 of Abramowitz and Stegun, which is within float32's rounding."""
    t = 1 / (1 + 0.23164189 * np.abs(x))
    series = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))))
    return np.maximum(x, 0) - 0.5 * np.abs(x) * series * np.exp(-0.5 * x * x)


def _elu(x: np.ndarray, alpha: float = 1.0) -> np.ndarray:
    return np.maximum(x, 0) + alpha * np.expm1(np.minimum(x, 0))


# Each may overwrite its argument.
ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "relu": lambda x: np.maximum(x, 0, out=x),
    "gelu": _gelu,
    "silu": lambda x: np.multiply(x, _sigmoid(x), out=x),
    "tanh": np.tanh,
    "sigmoid": _sigmoid,
    "elu": _elu,
    "selu": lambda x: 1.05070098 * _elu(x, 1.67326324),
    "leaky_relu": lambda x: np.maximum(x, 0.2 * x),
    "softplus": lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))),
    "linear": lambda x: x,
}


class Backend:
    ops: Any = np

    def __init__(self, arrays: Mapping[str, Tensor]) -> None:
        self.arrays = arrays

    def __contains__(self, name: str) -> bool:
        return name in self.arrays

    def __getitem__(self, name: str) -> Tensor:
        return self.arrays[name]

    def floats(self, values: Tensor) -> Tensor:
        return values.astype(np.float32)

    def columns(self, name: str, values: Tensor) -> Tensor:
        """The columns of `values` at the positions that the array `name` lists."""
        return self.ops.take(values, self[name], axis=1)

    def lookup(self, name: str, rows: Tensor) -> Tensor:
        return self.ops.take(self[name], rows, axis=0)

    def bag(self, name: str, rows: Tensor, factors: Tensor) -> Tensor:
        """For each example, a weighted sum of the table's `rows`: a product with a sparse matrix."""
        return self.ops.sum(self.lookup(name, rows) * self.ops.expand_dims(factors, 2), axis=1)

    def wave(self, turns: Tensor) -> Tensor:
        """The cosine of so many whole turns. Runtimes agree on it only for small angles."""
        return self.ops.cos((turns - self.ops.floor(turns)) * (2 * np.pi))

    def thinned(self, looked_up: Tensor) -> Tensor:
        """Training drops some of what each example looks up."""
        return looked_up

    def dense(self, name: str, inputs: Tensor) -> Tensor:
        outputs = inputs @ self[f"{name}/kernel"]
        outputs += self[f"{name}/bias"]
        return outputs

    def activate(self, activation: str, values: Tensor) -> Tensor:
        return ACTIVATIONS[activation](values)
