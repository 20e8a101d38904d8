"""The one training step, for every task, source of data and strategy."""

from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from kerasmlp.engine.heads import Head
from kerasmlp.engine.networks import encode
from kerasmlp.engine.noise import Noise
from kerasmlp.engine.warps import warp
from kerasmlp.engine.weights import Weights
from kerasmlp.settings.config import Config


class Batch(NamedTuple):
    """One replica's part of a global batch, padded to a fixed size."""

    features: tf.Tensor
    targets: tf.Tensor
    # Each row's share of the global batch's mean loss: 0 for padding.
    shares: tf.Tensor
    first_row: tf.Tensor


class Step:
    """Call it on each replica with that replica's batch. Build it in the strategy's scope."""

    def __init__(
        self,
        network: keras.Sequential,
        weights: Weights,
        head: Head,
        optimizer: keras.Optimizer,
        config: Config,
        total_steps: int,
    ) -> None:
        self.network, self.weights, self.head, self.optimizer, self.config = network, weights, head, optimizer, config
        optimizer.build(weights.variables)
        self.horizon = max(1.0, (config.averaging or 0) * total_steps)
        self.averages = [keras.Variable(variable.numpy()) for variable in weights.variables if config.averaging]
        self.variables = [*weights.variables, *self.averages, *optimizer.variables]
        # With replicas, XLA compiles this much of the step. On one device the loop compiles all of it.
        replicated = not isinstance(tf.distribute.get_strategy(), tf.distribute.OneDeviceStrategy)
        self.compiled_gradients = (
            tf.function(self.gradients, jit_compile=True, autograph=False) if replicated else self.gradients
        )

    def __call__(self, batch: Batch) -> tf.Tensor:
        """Update the weights, and return the sums of this replica's losses and hits."""
        step = tf.cast(self.optimizer.iterations.value, tf.int32)
        gradients, sums = self.compiled_gradients(batch, step)
        # The optimizer adds up the replicas' gradients.
        self.optimizer.apply(gradients, self.weights.variables)
        rate = 1 / tf.minimum(tf.cast(step + 1, tf.float32), self.horizon)
        for average, variable in zip(self.averages, self.weights.variables, strict=False):
            average.assign_add(rate * (variable - average))
        return sums

    def gradients(self, batch: Batch, step: tf.Tensor) -> tuple[list[tf.Tensor], tf.Tensor]:
        """Forward and backward: the part that XLA can compile under any strategy."""
        noise = self.noise(batch, step)
        inputs = self.perturbed_inputs(batch, noise)
        with tf.GradientTape() as tape:
            outputs = self.weights.forward(inputs, noise)
            losses = self.head.loss(outputs, batch.targets)
            objective = tf.reduce_sum(batch.shares * (losses + self.head.smoothing_term(outputs, batch.targets)))
        gradients = tape.gradient(objective, [variable.value for variable in self.weights.variables])
        figures = tf.stack([losses, self.head.hits(outputs, batch.targets)])
        return gradients, tf.reduce_sum(figures * tf.sign(batch.shares), axis=1)

    def noise(self, batch: Batch, step: tf.Tensor) -> Noise:
        return Noise.for_step(self.config.seed, step, batch.first_row, batch.shares.shape[0])

    def perturbed_inputs(self, batch: Batch, noise: Noise) -> tf.Tensor:
        config = self.config
        inputs = encode(self.network, warp(batch.features, config.warp, noise) if config.warp else batch.features)
        if config.input_noise:
            inputs += config.input_noise * noise.normal(inputs.shape[1])
        if config.adversarial:
            # Move each row a random distance in the direction that raises its loss fastest (Goodfellow et al., 2015).
            with tf.GradientTape() as tape:
                tape.watch(inputs)
                losses = self.head.loss(self.weights.forward(inputs, None), batch.targets)
            direction = tf.math.l2_normalize(tape.gradient(losses, inputs), axis=1, epsilon=1e-30)
            inputs += config.adversarial * noise.uniform(1) * direction
        return inputs

    def network_weights(self) -> list[np.ndarray]:
        """The weights that the model should have now: the moving average, where one is kept."""
        values = [variable.numpy() for variable in self.averages or self.weights.variables]
        return self.weights.for_network(values, self.head)
