"""What a user's own model gives out, and how that becomes the raw output that a head expects."""

from dataclasses import dataclass
from typing import Self

import keras
import numpy as np

from kerasmlp.errors import UserError
from kerasmlp.predictor.heads import Head
from kerasmlp.predictor.ops import Tensor

# Probabilities are kept this far from 0, and a sigmoid's from 1, so that their logits are finite.
MIN_PROBABILITY = 1e-30
MIN_COMPLEMENT = 1e-7


@dataclass(frozen=True)
class OwnOutputs:
    head: Head
    width: int
    # Whether the model ends in a softmax or a sigmoid.
    are_probabilities: bool
    # A compiled model keeps its loss, which may take one-hot labels, and takes a regression's targets unscaled.
    is_compiled: bool
    takes_one_hot: bool

    @classmethod
    def of(cls, model: keras.Model, outputs: np.ndarray, head: Head) -> Self:
        """Inspect a `model` and its `outputs` on a few rows, and refuse by name what cannot be right."""
        allowed = (1, 2) if head.task == "binary" else (head.width,)
        if outputs.ndim != 2 or outputs.shape[1] not in allowed:
            needed = {"binary": "1 or 2, for two classes", "regression": "1, for a regression"}
            raise UserError(
                f"The model gives outputs of shape {outputs.shape[1:]} for each example, and this data needs "
                f"{needed.get(head.task, f'{head.width}, one for each class')}."
            )
        width = outputs.shape[1]
        sums_to_one = width > 1 and outputs.min() >= 0 and np.allclose(outputs.sum(axis=1), 1, atol=0.01)
        activation = _last_activation(model)
        if activation == "softmax" and width == 1:
            raise UserError("The model ends in a softmax over one output, which is always 1. Leave the softmax out.")
        are_probabilities = head.task != "regression" and (activation in ("softmax", "sigmoid") or sums_to_one)

        loss_name, from_logits = _describe_loss(model) if model.compiled else ("", False)
        if "crossentropy" in loss_name and from_logits and are_probabilities:
            raise UserError(
                "The model ends in a softmax or a sigmoid, and its loss takes logits. Leave that activation out."
            )
        if "crossentropy" in loss_name and not from_logits and not are_probabilities:
            raise UserError("The model gives logits, and its loss takes probabilities. Give the loss from_logits=True.")
        takes_one_hot = width > 1 and loss_name.startswith(("categorical", "binary", "mean", "kl"))
        return cls(head, width, bool(are_probabilities), model.compiled, takes_one_hot)

    def training_targets(self, targets: np.ndarray) -> np.ndarray:
        """The labels or numbers as the model's loss takes them."""
        if self.takes_one_hot:
            return (targets[:, None] == np.arange(self.width)).astype(np.float32)
        if self.width > 1:
            return targets.astype(np.float32)
        return targets[:, None].astype(np.float32) if self.is_compiled else self.head.training_targets(targets)

    def loss(self) -> keras.Loss:
        """The cross-entropy for a classifier that came uncompiled."""
        if self.width > 1:
            return keras.losses.SparseCategoricalCrossentropy(from_logits=not self.are_probabilities)
        return keras.losses.BinaryCrossentropy(from_logits=not self.are_probabilities)

    def to_raw(self, outputs: Tensor) -> Tensor:
        """Logits, of which a binary head has one; or a regression's standardised target."""
        ops = keras.ops
        outputs = ops.cast(outputs, "float32")
        if self.head.task == "regression":
            return (outputs - self.head.offset) / self.head.scale if self.is_compiled else outputs
        if self.are_probabilities and self.width == 1:
            return ops.log(ops.maximum(outputs, MIN_PROBABILITY)) - ops.log(ops.maximum(1.0 - outputs, MIN_COMPLEMENT))
        logits = ops.log(ops.maximum(outputs, MIN_PROBABILITY)) if self.are_probabilities else outputs
        return logits if self.width == self.head.width else ops.diff(logits, axis=1)


def _last_activation(layer: keras.Layer) -> str:
    if inner := getattr(layer, "layers", None):
        return _last_activation(inner[-1])
    if isinstance(layer, keras.layers.Softmax):
        return "softmax"
    return getattr(getattr(layer, "activation", None), "__name__", "")


def _describe_loss(model: keras.Model) -> tuple[str, bool]:
    """The name of a compiled model's loss, such as "sparse_categorical_crossentropy", and whether it takes logits."""
    if model.loss is None or keras.tree.is_nested(model.loss):
        return "", False
    loss = keras.losses.get(model.loss)
    if isinstance(loss, keras.Loss):
        return loss.name, bool(loss.get_config().get("from_logits"))
    # A function of the user's own may take anything.
    is_stock = loss.__module__.startswith("keras.")
    return (loss.__name__ if is_stock else ""), False
