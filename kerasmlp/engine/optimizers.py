"""Keras's optimizers, with the learning-rate schedules and the settings that suit dense networks."""

import math

import keras
import tensorflow as tf

from kerasmlp.engine.weights import product
from kerasmlp.settings.config import Config

WARM_UP = 0.05
MUON_MOMENTUM = 0.7
NEWTON_SCHULZ_STEPS = 3
# Under Muon, biases and the output layer use Adam at this share of the learning rate.
ADAM_SHARE = 0.1


class Schedule(keras.optimizers.schedules.LearningRateSchedule):
    """A constant rate, or a warm-up and then a linear or cosine decay that would reach 0 after the last step."""

    def __init__(self, shape: str, peak: float, steps: int) -> None:
        self.shape, self.peak, self.steps = shape, peak, steps

    def __call__(self, step: tf.Tensor | int) -> tf.Tensor:
        if self.shape == "constant":
            return tf.constant(self.peak)
        step = tf.cast(step, tf.float32)
        warm_up = math.floor(WARM_UP * self.steps)
        done = tf.maximum(step - warm_up, 0) / (self.steps - warm_up)
        decay = 1 - done if self.shape == "linear" else (1 + tf.cos(math.pi * done)) / 2
        return self.peak * tf.minimum((step + 1) / (warm_up + 1), decay)


class Muon(keras.optimizers.Muon):
    """Keras's Muon, with a cheaper route to the same orthogonalised update."""

    precision = "float32"

    def zeropower_via_newtonschulz5(self, x: tf.Tensor, steps: int) -> tf.Tensor:
        # Each iteration multiplies x by a polynomial in its Gram matrix. Iterating on that small square matrix
        # leaves two products with x itself, however many iterations there are.
        tall = x.shape[0] > x.shape[1]
        gram = self._product(x, x, transpose_a=tall, transpose_b=not tall)
        norm = tf.sqrt(tf.reduce_sum(tf.square(x))) + 1e-7
        gram = gram / norm**2
        factor = None
        for step in range(steps):
            square = self._product(gram, gram)
            polynomial = self.muon_a * tf.eye(gram.shape[0]) + self.muon_b * gram + self.muon_c * square
            factor = polynomial / norm if factor is None else self._product(factor, polynomial)
            if step < steps - 1:
                gram = self._product(self._product(polynomial, gram), polynomial)
        return self._product(x, factor) if tall else self._product(factor, x)

    def _product(self, left: tf.Tensor, right: tf.Tensor, **transposes: bool) -> tf.Tensor:
        return product(left, right, self.precision, **transposes)


def build_optimizer(config: Config, schedule: Schedule, pictures: bool) -> keras.Optimizer:
    decay = config.weight_decay or None
    if config.optimizer == "sgd":
        optimizer = keras.optimizers.SGD(schedule, momentum=0.9, weight_decay=decay)
    elif config.optimizer == "adam":
        optimizer = keras.optimizers.Adam(schedule, beta_2=0.999 if pictures else 0.95, weight_decay=decay)
    else:
        # Most of a table's inputs are sparse bins and levels, whose first layer learns better with Adam.
        first_too = not pictures and len(config.hidden or ()) > 1
        optimizer = Muon(
            schedule,
            momentum=MUON_MOMENTUM,
            ns_steps=NEWTON_SCHULZ_STEPS,
            rms_rate=None,
            weight_decay=decay,
            adam_lr_ratio=ADAM_SHARE,
            adam_beta_2=0.95,
            adam_weight_decay=decay and decay * ADAM_SHARE,
            exclude_layers=["output", *(["hidden_1_"] if first_too else [])],
        )
        optimizer.precision = config.precision
    optimizer.exclude_from_weight_decay(var_names=["bias"])
    return optimizer
