"""The one training step, for every head, kind of column and strategy: a pure function of named tensors.

`state` is what changes: `weights/`, `average/`, `momentum/` and `velocity/` of each weight, the `step` and the
epoch's `sums`. `constants` are a member's statistics, seed, rates and scalar settings.
Being arguments, other values of them need no new compilation.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from kerasmlp.engine import optimizers
from kerasmlp.engine.noise import Noise
from kerasmlp.engine.optimizers import Tensors, product
from kerasmlp.engine.packing import Packing
from kerasmlp.engine.warps import warp
from kerasmlp.predictor import network as forward_pass
from kerasmlp.predictor.backend import Arrays, Backend
from kerasmlp.predictor.encoders import Encoded, FeatureEncoder
from kerasmlp.predictor.heads import Head
from kerasmlp.predictor.predictor import prefixed, under
from kerasmlp.settings.hyperparameters import Hyperparameters

PADDING = -1


class Batch(NamedTuple):
    """One replica's part of a global batch, padded to a fixed size."""

    # The inputs and "targets".
    data: Tensors
    # Each row's weight: 0 for padding. Over `count`, the global batch's real rows, it is the row's share of the loss.
    weights: tf.Tensor
    count: tf.Tensor
    first_row: tf.Tensor

    @classmethod
    def take(cls, data: Tensors, rows: tf.Tensor, first_row: tf.Tensor | int, size: int) -> "Batch":
        """Gather `size` of the global batch's `rows`, from `first_row` on."""
        count = tf.reduce_sum(tf.cast(rows != PADDING, tf.float32))
        rows = rows if size == rows.shape[0] else tf.gather(rows, first_row + tf.range(size))
        taken = {name: tf.gather(values, tf.maximum(rows, 0)) for name, values in data.items()}
        weights = tf.cast(rows != PADDING, tf.float32)
        return cls(taken, weights * taken.pop("weights") if "weights" in taken else weights, count, first_row)


class TrainingBackend(Backend):
    """The output kernel is held transposed: a few long rows suit vector instructions better than many short ones."""

    ops = keras.ops

    def __init__(self, arrays: Mapping[str, tf.Tensor], network: Hyperparameters, noise: Noise | None = None) -> None:
        self.arrays, self.network, self.noise = arrays, network, noise

    def floats(self, values: tf.Tensor) -> tf.Tensor:
        return tf.cast(values, tf.float32)

    def columns(self, name: str, values: tf.Tensor) -> tf.Tensor:
        return tf.gather(values, self[name], axis=1)

    def lookup(self, name: str, rows: tf.Tensor) -> tf.Tensor:
        return tf.gather(self[name], rows)

    def dense(self, name: str, inputs: tf.Tensor) -> tf.Tensor:
        kernel = self[f"{name}/kernel"]
        if "whitening/matrix" in self:
            inputs, kernel = inputs - self["whitening/mean"], kernel @ self["whitening/matrix"]
        if name == "hidden_1" and "inputs/factors" in self:
            kernel *= (self["inputs/factors"] * self["inputs/scales"])[:, None]
        outputs = product(inputs, kernel, self.network.precision, transpose_b=name == "output") + self[f"{name}/bias"]
        return outputs * self[f"{name}/gain"] if f"{name}/gain" in self else outputs

    def wave(self, turns: tf.Tensor) -> tf.Tensor:
        """A polynomial within 1e-6 of the cosine, since XLA does not vectorise its own on a CPU."""
        x = tf.abs(turns - tf.floor(turns) - 0.5) - 0.25
        return x * tf.math.polyval([-70.99332, 81.340767, -41.337142, 6.283164], x * x)

    def thinned(self, looked_up: tf.Tensor) -> tf.Tensor:
        if not (self.noise and self.network.lookup_dropout):
            return looked_up
        kept = self._kept("lookup_dropout", looked_up.shape[1])
        return looked_up * (kept if len(looked_up.shape) == 2 else kept[:, :, None])

    def _kept(self, rate: str, width: int) -> tf.Tensor:
        assert self.noise
        return tf.where(self.noise.uniform(width) < self[rate], 0.0, 1 / (1 - self[rate]))

    def activate(self, activation: str, values: tf.Tensor) -> tf.Tensor:
        values = keras.activations.get(activation)(values)
        if self.noise and self.network.dropout:
            values *= self._kept("dropout", values.shape[1])
        return values


@dataclass(frozen=True)
class Step:
    """Equal steps share their compilations. `network` is a `Hyperparameters.structure`."""

    network: Hyperparameters
    kinds: tuple[type[FeatureEncoder], ...]
    head: type[Head]
    packing: Packing

    def first_state(self, weights: Arrays) -> Arrays:
        state = prefixed("weights", weights) | (prefixed("average", weights) if self.network.averaging else {})
        for name, values in weights.items():
            state |= {f"{slot}/{name}": np.zeros_like(values) for slot in optimizers.slots(self.network, name)}
        return state | {"step": np.zeros((), np.int64), "sums": np.zeros(3, np.float32)}

    def gradients(self, state: Tensors, constants: Tensors, batch: Batch) -> tuple[Tensors, tf.Tensor]:
        """This replica's part of the mean loss's gradient, and its weighted sums of losses, hits and ones."""
        network, weights = self.network, under("weights", state)
        noise = Noise.for_step(constants["seed"], state["step"], batch.first_row, batch.weights.shape[0])
        inputs, targets = batch.data, batch.data["targets"]
        if network.warp:
            inputs = inputs | {"pixels": warp(inputs["pixels"], constants["warp"], noise)}
        with tf.GradientTape() as tape:
            tape.watch(list(weights.values()))
            arrays = constants | self.packing.unpack(weights, keras.ops)
            noisy = TrainingBackend(arrays, network, noise)
            encoded = forward_pass.encode(noisy, self.kinds, inputs)
            if network.input_noise:
                encoded = _moved(encoded, constants["input_noise"] * noise.normal(encoded.features[0].shape[1]))
            if network.adversarial:
                with tape.stop_recording():
                    direction = self._worst_for_the_loss(TrainingBackend(arrays, network), encoded, targets)
                encoded = _moved(encoded, constants["adversarial"] * noise.uniform(1) * direction)
            losses, smoothing, hits = self.head.loss(
                keras, self._raw(noisy, encoded), targets, constants["label_smoothing"]
            )
            objective = losses + smoothing if network.label_smoothing else losses
            objective = tf.reduce_sum(objective * (batch.weights / batch.count))
        gradients = tape.gradient(objective, weights, unconnected_gradients="zero")
        sums = tf.reduce_sum(tf.stack([losses, hits, tf.ones_like(hits)]) * batch.weights, axis=1)
        return {name: tf.convert_to_tensor(gradient) for name, gradient in gradients.items()}, sums

    def update(self, state: Tensors, constants: Tensors, gradients: Tensors, sums: tf.Tensor) -> Tensors:
        """The next state, from the gradients and sums of all replicas together."""
        new = optimizers.update(self.network, constants, state, gradients)
        return new | {"step": state["step"] + 1, "sums": state["sums"] + sums}

    def _raw(self, backend: Backend, encoded: Encoded) -> tf.Tensor:
        return forward_pass.layers(backend, encoded, self.network.activation)[-1]

    def _worst_for_the_loss(self, backend: Backend, encoded: Encoded, targets: tf.Tensor) -> tf.Tensor:
        """The direction in which each row's loss rises fastest (Goodfellow et al., 2015)."""
        with tf.GradientTape() as tape:
            tape.watch(encoded.features[0])
            losses = self.head.loss(keras, self._raw(backend, encoded), targets, 0.0)[0]
        return _unit(tape.gradient(losses, encoded.features[0]))


def transposed_output(weights: Arrays) -> Arrays:
    return weights | {"output/kernel": np.ascontiguousarray(weights["output/kernel"].T)}


def _moved(encoded: Encoded, change: tf.Tensor) -> Encoded:
    return encoded._replace(features=[encoded.features[0] + change])


def _unit(rows: tf.Tensor) -> tf.Tensor:
    return tf.math.l2_normalize(rows, axis=1, epsilon=1e-30)
