"""Keras's Muon, extended to an ensemble's stacked kernels and to a rate of its own for each weight."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from kerasmlp.layers.bfloat16 import product


@keras.saving.register_keras_serializable("kerasmlp")
class Muon(keras.optimizers.Muon):
    """Muon (Jordan et al., 2024) orthogonalises the momentum of some kernels. Adam updates all other weights.

    Weights are named by their `path`.

    Args:
        learning_rate: A number or a `keras.optimizers.schedules.LearningRateSchedule`.
        muon_paths: The kernels that get Muon's update. Each is a matrix, or a stack of matrices.
        rate_multipliers: Some weights' learning rates, as multiples of `learning_rate`.
        decays: Some weights' decoupled decay. Each step shrinks such a weight by this times `learning_rate`.
        product_dtype: The precision of the orthogonalisation's matrix products.
        **kwargs: For `keras.optimizers.Muon`.

    Example:
        >>> hidden_kernels = [layer.kernel.path for layer in model.layers[:-1]]
        >>> model.compile(Muon(0.02, hidden_kernels), loss)
    """

    def __init__(
        self,
        learning_rate: Any,
        muon_paths: Sequence[str],
        rate_multipliers: Mapping[str, float] | None = None,
        decays: Mapping[str, float] | None = None,
        product_dtype: str = "float32",
        **kwargs: Any,
    ) -> None:
        # A few hundred steps need less momentum than a language model's, and a rougher orthogonalisation will do.
        defaults = {"momentum": 0.7, "ns_steps": 3, "rms_rate": None, "weight_decay": None, "adam_weight_decay": None}
        super().__init__(learning_rate, **defaults | kwargs)
        self.muon_paths = list(muon_paths)
        self.rate_multipliers = dict(rate_multipliers or {})
        self.decays = dict(decays or {})
        self.product_dtype = product_dtype

    def build(self, var_list: Sequence[keras.Variable]) -> None:
        super().build(var_list)
        # `update_step` is given TensorFlow's variables, which have no path.
        self.paths = [variable.path for variable in var_list]

    def _should_use_adamw(self, variable: keras.Variable) -> bool:
        return variable.path not in self.muon_paths

    def update_step(self, gradient: tf.Tensor, variable: tf.Variable, learning_rate: tf.Tensor) -> None:
        path = self.paths[self._get_variable_index(variable)]
        if decay := self.decays.get(path):
            self.assign(variable, variable * (1 - decay * learning_rate))
        super().update_step(gradient, variable, learning_rate * self.rate_multipliers.get(path, 1.0))

    def zeropower_via_newtonschulz5(self, x: tf.Tensor, steps: int) -> tf.Tensor:
        """The Newton-Schulz iteration, on the last two axes, with fewer products for an oblong matrix.

        Each step multiplies x by a polynomial in its Gram matrix. For an oblong x that matrix is small, and the steps
        can be taken on it alone. That leaves two products with x itself, however many steps there are.
        """
        rows, columns = x.shape[-2:]
        is_tall = rows > columns
        identity = np.eye(min(rows, columns), dtype=np.float32)

        def gram_of(x: tf.Tensor) -> tf.Tensor:
            return self._product(x, x, transpose_a=is_tall, transpose_b=not is_tall)

        def polynomial_of(gram: tf.Tensor) -> tf.Tensor:
            return self.muon_a * identity + self.muon_b * gram + self.muon_c * self._product(gram, gram)

        def times(x: tf.Tensor, factor: tf.Tensor) -> tf.Tensor:
            return self._product(x, factor) if is_tall else self._product(factor, x)

        x = x / (tf.sqrt(tf.reduce_sum(tf.square(x), axis=(-2, -1), keepdims=True)) + 1e-7)
        if max(rows, columns) <= 1.5 * min(rows, columns):
            for _ in range(steps):
                x = times(x, polynomial_of(gram_of(x)))
            return x
        gram = gram_of(x)
        factor = polynomial = polynomial_of(gram)
        for _ in range(steps - 1):
            gram = self._product(self._product(polynomial, gram), polynomial)
            polynomial = polynomial_of(gram)
            factor = self._product(factor, polynomial)
        return times(x, factor)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "muon_paths": list(self.muon_paths),
            "rate_multipliers": dict(self.rate_multipliers),
            "decays": dict(self.decays),
            "product_dtype": self.product_dtype,
        }

    def _product(self, left: tf.Tensor, right: tf.Tensor, **transposes: bool) -> tf.Tensor:
        return product(left, right, self.product_dtype, **transposes)
