"""The three heads: what a network's outputs mean, and the loss on them."""

from dataclasses import dataclass
from typing import Self

import keras
import numpy as np
import tensorflow as tf

from kerasmlp.model.schema import Task


@dataclass(frozen=True)
class Head:
    """A regression target is learned as (target - mean) / spread."""

    task: Task
    label_smoothing: float = 0.0
    mean: float = 0.0
    spread: float = 1.0

    @classmethod
    def fit(cls, task: Task, targets: np.ndarray, label_smoothing: float) -> Self:
        if task != "regression":
            return cls(task, label_smoothing)
        return cls(task, mean=float(targets.mean()), spread=float(targets.std()) or 1.0)

    def scale_targets(self, targets: np.ndarray) -> np.ndarray:
        return ((targets - self.mean) / self.spread).astype(np.float32)

    def loss(self, outputs: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        """The loss of each row, before smoothing."""
        if self.task == "multiclass":
            loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True, reduction=None)
            return loss(targets, outputs)
        if self.task == "binary":
            return keras.losses.binary_crossentropy(targets[:, None], outputs, from_logits=True)
        return keras.losses.mean_squared_error(targets[:, None], outputs)

    def smoothing_term(self, outputs: tf.Tensor, targets: tf.Tensor) -> tf.Tensor | float:
        """What each row's cross-entropy gains when a share of its label is spread over all classes."""
        if not self.label_smoothing:
            return 0.0
        if self.task == "binary":
            return self.label_smoothing * (targets - 0.5) * outputs[:, 0]
        classes = outputs.shape[1]
        excess = tf.one_hot(tf.cast(targets, tf.int32), classes) - 1 / classes
        return self.label_smoothing * tf.reduce_sum(excess * outputs, axis=1)

    def hits(self, outputs: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        """1 for each row whose class is predicted right."""
        if self.task == "regression":
            return tf.zeros_like(targets)
        predicted = (
            tf.argmax(outputs, axis=1, output_type=tf.int32) if self.task == "multiclass" else outputs[:, 0] >= 0
        )
        return tf.cast(tf.cast(predicted, tf.float32) == targets, tf.float32)

    def mean_scores(self, loss: float, hits: float) -> dict[str, float]:
        """Turn the mean `loss` and `hits` into scores in the target's own units."""
        if self.task == "regression":
            return {"loss": loss * self.spread**2, "rmse": loss**0.5 * self.spread}
        return {"loss": loss, "accuracy": hits}
