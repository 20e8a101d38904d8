"""A Dense layer whose matrix product alone is in bfloat16."""

import keras
import tensorflow as tf


@keras.saving.register_keras_serializable("kerasmlp")
class Bfloat16Dense(keras.layers.Dense):
    """Keras's `mixed_bfloat16` policy would round the bias and the activation too, which on a CPU only costs time."""

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        return self.activation(product(inputs, self.kernel, "bfloat16") + self.bias)


def product(left: tf.Tensor, right: tf.Tensor, dtype: str, **transposes: bool) -> tf.Tensor:
    """A matrix product that is worked out in `dtype`, and returned in float32."""
    return tf.cast(tf.matmul(tf.cast(left, dtype), tf.cast(right, dtype), **transposes), tf.float32)


def dense_layer(product_dtype: str) -> type[keras.layers.Dense]:
    return Bfloat16Dense if product_dtype == "bfloat16" else keras.layers.Dense
