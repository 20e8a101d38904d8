"""Two things that a Sequential cannot do alone: add a skip connection, and use the labels in its forward pass."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from kerasmlp.layers.noise import Noise

Trend = Callable[[Any, tf.Tensor], tf.Tensor]


class WithTrend(keras.Model):
    """A `network` whose outputs follow a fixed `trend`: a function of its inputs and of those outputs."""

    def __init__(self, network: keras.Sequential, trend: Trend, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.network = network
        self.trend = trend
        self.built = True

    def call(self, inputs: Any, training: bool = False) -> tf.Tensor:
        return self.trend(inputs, self.network(inputs, training=training))


class AdversarialTraining(keras.Model):
    """Trains a `network` on features that are moved the way in which each row's loss rises fastest.

    This is the fast gradient method of Goodfellow et al. (2015) under the L2 norm, with a random length for each row.

    Args:
        network: A model from `models.py`. The features that are moved are those that its first Dense layer takes.
        plain_loss: The loss to raise. It has no label smoothing, under which a surer answer can count as a worse one.
        radius: The largest L2 norm of a move.
        trend: As in `WithTrend`.
    """

    def __init__(
        self, network: keras.Sequential, plain_loss: keras.Loss, radius: float, trend: Trend | None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.network = network
        names = [layer.name for layer in network.layers]
        self.preprocessing_layers = names.index("hidden_1" if "hidden_1" in names else "output")
        self.plain_loss = plain_loss
        self.radius = radius
        self.trend = trend
        self.seed_generator = keras.random.SeedGenerator(0)
        self.built = True

    def train_step(self, data: tuple) -> dict[str, tf.Tensor]:
        x, y, sample_weight = data
        return super().train_step(((x, y), y, sample_weight))

    def call(self, inputs: Any, training: bool = False) -> tf.Tensor:
        x, y = inputs if training else (inputs, None)
        layers = self.network.layers
        encoded = _apply(layers[: self.preprocessing_layers], x, training)
        features, *bags = encoded if isinstance(encoded, tuple) else (encoded,)

        def outputs_for(features: tf.Tensor, training: bool) -> tf.Tensor:
            outputs = _apply(layers[self.preprocessing_layers :], (features, *bags) if bags else features, training)
            return self.trend(x, outputs) if self.trend else outputs

        if not training:
            return outputs_for(features, training=False)
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(features)
            losses = self.plain_loss.call(y, outputs_for(features, training=False))
        uphill = tf.math.l2_normalize(tape.gradient(losses, features), axis=-1, epsilon=1e-30)
        lengths = self.radius * Noise(self.seed_generator).uniform((*features.shape[:-1], 1))
        return outputs_for(features + tf.stop_gradient(lengths * uphill), training=True)


def _apply(layers: Sequence[keras.Layer], values: Any, training: bool) -> Any:
    for layer in layers:
        values = layer(values, training=training)
    return values
