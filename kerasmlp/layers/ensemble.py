"""Dense layers with a leading axis for an ensemble's members, so that all members train in one step."""

from typing import Any

import keras
import tensorflow as tf

from kerasmlp.layers.bfloat16 import product


class EnsembleDense(keras.Layer):
    """A Dense layer for each member: (members, batch, inputs) gives (members, batch, units).

    It also takes a pair, of the inputs and of something to add before the activation, which is how bags of words reach
    the first layer. Its weights start at 0, for the caller to set.

    Args:
        members: The number of networks.
        inputs: The number of inputs.
        units: The number of outputs.
        activation: An activation's name in Keras.
        transposed: Store the kernel as (members, units, inputs), which is faster on a CPU where there are few units.
        product_dtype: The precision of the matrix product.
    """

    def __init__(
        self,
        members: int,
        inputs: int,
        units: int,
        activation: str | None = None,
        transposed: bool = False,
        product_dtype: str = "float32",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.product_dtype = product_dtype
        self.activation = keras.activations.get(activation)
        self.transposed = transposed
        self.kernel = self.add_zeros("kernel", (members, units, inputs) if transposed else (members, inputs, units))
        self.bias = self.add_zeros("bias", (members, 1, units))
        self.built = True

    def add_zeros(self, name: str, shape: tuple[int, ...], trainable: bool = True) -> keras.Variable:
        return self.add_weight(shape, "zeros", trainable=trainable, name=name)

    def call(self, inputs: tf.Tensor | tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
        features, *addends = inputs if isinstance(inputs, tuple) else (inputs,)
        return self.activation(sum(addends, self.product(features, self.kernel.value) + self.bias))

    def product(self, features: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        return product(features, kernel, self.product_dtype, transpose_b=self.transposed)


class ScaledDense(EnsembleDense):
    """A first layer that scales each feature, by a fixed factor and by a learned one, as RealMLP's scaling layer does.

    Scaling the kernel's rows comes to the same as scaling the features, and spares the step their gradient.
    """

    def __init__(self, members: int, inputs: int, *args: Any, **kwargs: Any) -> None:
        super().__init__(members, inputs, *args, **kwargs)
        self.fixed_scales = self.add_zeros("fixed_scales", (members, inputs, 1), trainable=False)
        self.learned_scales = self.add_zeros("learned_scales", (members, inputs, 1))

    def product(self, features: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        return super().product(features, kernel * (self.fixed_scales * self.learned_scales))


class WhitenedDense(EnsembleDense):
    """A transposed layer that learns on whitened features, under an L2 penalty.

    Whitening the kernel is far less work than the batch. `inputs` is the number of whitened features.
    """

    def __init__(self, members: int, inputs: int, *args: Any, features: int, **kwargs: Any) -> None:
        super().__init__(members, inputs, *args, **kwargs)
        self.mean = self.add_zeros("mean", (members, 1, features), trainable=False)
        self.whitening = self.add_zeros("whitening", (members, inputs, features), trainable=False)
        self.penalties = self.add_zeros("penalties", (members, 1, inputs), trainable=False)

    def product(self, features: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        self.add_loss(tf.reduce_sum(self.penalties * tf.square(kernel)))
        return super().product(features - self.mean, tf.matmul(kernel, self.whitening.value))
