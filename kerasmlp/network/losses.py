"""The Keras loss and metrics for each head. The networks output logits, so every cross-entropy takes logits."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import keras
import tensorflow as tf

from kerasmlp.predictor.heads import MAX_LOG, Head, Poisson, Tweedie
from kerasmlp.predictor.scores import deviance
from kerasmlp.settings.hyperparameters import Hyperparameters


def _deviance(y_true: tf.Tensor, y_pred: tf.Tensor, power: float) -> tf.Tensor:
    return deviance(keras.ops, y_true, y_pred, power)[..., 0]


# By the value of --loss. To add one, put a function of (y_true, y_pred) here, which gives each row's loss, and list
# its name in `settings.config.REGRESSION_LOSSES`. It is given targets that are scaled to a standard deviation of 1,
# or under a log link to a mean of 1.
REGRESSION_LOSSES: dict[str, Callable[[Any, Any], tf.Tensor]] = {
    "squared_error": keras.losses.mean_squared_error,
    "absolute_error": keras.losses.mean_absolute_error,
    "poisson": partial(_deviance, power=Poisson.power),
    "tweedie": partial(_deviance, power=Tweedie.power),
}
# A metric for the plain log loss or squared error, where the compiled loss is another, or has smoothing or a penalty
# in it.
PLAIN_LOSS = "plain_loss"


def loss_for(head: Head, hyperparameters: Hyperparameters) -> keras.Loss:
    if head.task == "regression":
        return RegressionLoss(hyperparameters.loss or "squared_error", head.activation, head.raw_spread)
    if head.task == "binary":
        return keras.losses.BinaryCrossentropy(from_logits=True, label_smoothing=hyperparameters.label_smoothing)
    if hyperparameters.label_smoothing:
        return SmoothedCrossentropy(hyperparameters.label_smoothing)
    return keras.losses.SparseCategoricalCrossentropy(from_logits=True)


def metrics_for(head: Head, hyperparameters: Hyperparameters) -> list[keras.Metric]:
    metrics: list[keras.Metric] = []
    if head.task == "binary":
        metrics.append(keras.metrics.BinaryAccuracy("accuracy", threshold=0.0))
    elif head.task == "multiclass":
        metrics.append(keras.metrics.SparseCategoricalAccuracy("accuracy"))
    has_other_terms = hyperparameters.label_smoothing or hyperparameters.l2_penalty
    if has_other_terms or hyperparameters.loss not in (None, "squared_error"):
        plain = loss_for(head, replace(hyperparameters, label_smoothing=0.0, loss=None))
        metrics.append(keras.metrics.MeanMetricWrapper(plain.call, name=PLAIN_LOSS))
    if isinstance(head, Poisson):
        metrics.append(keras.metrics.MeanMetricWrapper(loss_for(head, hyperparameters).call, name="deviance"))
    return metrics


@keras.saving.register_keras_serializable("kerasmlp")
class SmoothedCrossentropy(keras.losses.SparseCategoricalCrossentropy):
    """The sparse cross-entropy on logits, with the label smoothing that Keras has only for one-hot labels."""

    def __init__(self, label_smoothing: float) -> None:
        super().__init__(from_logits=True)
        self.label_smoothing = label_smoothing

    def call(self, y_true: tf.Tensor, y_pred: tf.Tensor) -> tf.Tensor:
        # Moving a share of the label to all classes adds that share of how far its logit lies above the mean one.
        classes = y_pred.shape[-1]
        above_mean = tf.one_hot(tf.cast(y_true, tf.int32), classes) - 1 / classes
        return super().call(y_true, y_pred) + self.label_smoothing * tf.reduce_sum(above_mean * y_pred, axis=-1)

    def get_config(self) -> dict[str, Any]:
        return {"label_smoothing": self.label_smoothing}


@keras.saving.register_keras_serializable("kerasmlp")
class RegressionLoss(keras.Loss):
    """One of REGRESSION_LOSSES, on a network's raw output.

    Args:
        loss: The loss's name.
        link: The activation that turns the raw output into a prediction.
        raw_spread: The targets' standard deviation. It is divided out, so that one learning rate suits every head.
    """

    def __init__(self, loss: str, link: str, raw_spread: float) -> None:
        super().__init__(name=loss)
        self.link = link
        self.raw_spread = raw_spread

    def call(self, y_true: tf.Tensor, y_pred: tf.Tensor) -> tf.Tensor:
        raw = tf.cast(y_pred, tf.float32)
        if self.link == "exponential":
            raw = tf.clip_by_value(raw, -MAX_LOG, MAX_LOG)
        predictions = keras.activations.get(self.link)(raw)
        return REGRESSION_LOSSES[self.name](y_true / self.raw_spread, predictions / self.raw_spread)

    def get_config(self) -> dict[str, Any]:
        return {"loss": self.name, "link": self.link, "raw_spread": self.raw_spread}
