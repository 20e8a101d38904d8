"""The array operations that a column's transforms are written with.

Each transform is written once, and takes an `Ops` as its first argument. This one computes with NumPy, for
prediction. Its subclasses run the same code on tensors: in training (`layers/encoding.py`), and to build
`model.keras` and the exports (`network/keras_file.py`).
"""

from typing import Any

import numpy as np

from kerasmlp.predictor.activations import ACTIVATIONS

Arrays = dict[str, np.ndarray]
# A NumPy array, a TensorFlow tensor or a symbolic Keras tensor.
Tensor = Any


class Ops:
    """Shapes are given for prediction. In training, each has one more axis in front, for the ensemble's members."""

    # `numpy` or `keras.ops`, for all that the two spell alike.
    math: Any = np

    def to_float(self, values: Tensor) -> Tensor:
        return values.astype(np.float32)

    def take_columns(self, values: Tensor, columns: Tensor) -> Tensor:
        """(rows, n) and (k,) give (rows, k)."""
        return self.math.take(values, columns, axis=1)

    def merge_last_axes(self, values: Tensor) -> Tensor:
        """(rows, a, b) gives (rows, a * b)."""
        *middle, a, b = values.shape[1:]
        return self.math.reshape(values, (-1, *middle, a * b))

    def lookup(self, table: Tensor, codes: Tensor) -> Tensor:
        """(entries, width) and (rows, k) give (rows, k, width)."""
        return self.math.take(table, codes, axis=0)

    def embedding_bag(self, table: Tensor, codes: Tensor, amounts: Tensor) -> Tensor:
        """Each row's weighted sum of some entries of a table: (entries, width) and two (rows, k) give (rows, width)."""
        return self.math.sum(self.lookup(table, codes) * self.math.expand_dims(amounts, -1), axis=-2)

    def embedding_dropout(self, values: Tensor) -> Tensor:
        """In training, drop some of the k things that each row looks up: (rows, k), or (rows, k, width)."""
        return values

    def cosine(self, turns: Tensor) -> Tensor:
        """The cosine of an angle in whole turns. It is reduced first, since runtimes agree only on small angles."""
        return self.math.cos((turns - self.math.floor(turns)) * (2 * np.pi))

    def dense(self, name: str, inputs: Tensor, kernel: np.ndarray, bias: np.ndarray) -> Tensor:
        outputs = inputs @ kernel
        outputs += bias
        return outputs

    def call_keras(self, part: Any, inputs: Tensor) -> Tensor:
        """Apply a `KerasPart`."""
        return part(inputs)

    def activate(self, activation: str, values: Tensor) -> Tensor:
        return ACTIVATIONS[activation](values)


NUMPY = Ops()
