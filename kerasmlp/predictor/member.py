"""One trained network with its transforms, and the forward pass that prediction takes through it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np

from kerasmlp.predictor.encoders import Encoded, Transform
from kerasmlp.predictor.keras_part import KerasNetwork
from kerasmlp.predictor.ops import Arrays, Ops, Tensor


@dataclass(frozen=True)
class DenseLayer:
    # (inputs, units) and (units,).
    kernel: np.ndarray
    bias: np.ndarray


@dataclass(frozen=True)
class DenseNetwork:
    """The weights of a model from `build_linear` or `build_mlp`."""

    layers: tuple[DenseLayer, ...]
    activation: str

    @classmethod
    def from_weights(cls, weights: Arrays, activation: str) -> Self:
        """Take the layers from weights with names such as "hidden_1/kernel" and "output/bias"."""
        hidden_layers = sum(name.startswith("hidden_") and name.endswith("/bias") for name in weights)
        names = layer_names(hidden_layers)
        return cls(tuple(DenseLayer(weights[f"{name}/kernel"], weights[f"{name}/bias"]) for name in names), activation)

    @property
    def named_layers(self) -> dict[str, DenseLayer]:
        return dict(zip(layer_names(len(self.layers) - 1), self.layers, strict=True))

    @property
    def weights(self) -> Arrays:
        weights = {}
        for name, layer in self.named_layers.items():
            weights[f"{name}/kernel"] = layer.kernel
            weights[f"{name}/bias"] = layer.bias
        return weights

    @property
    def kernels(self) -> Arrays:
        return {name: layer.kernel for name, layer in self.named_layers.items()}

    @property
    def widths(self) -> list[int]:
        return [len(self.layers[0].kernel), *(len(layer.bias) for layer in self.layers)]

    @property
    def parameters(self) -> int:
        return count_parameters(self.widths)

    def layer_outputs(self, ops: Ops, encoded: Encoded) -> list[Tensor]:
        outputs = list(encoded.features)
        for name, layer in self.named_layers.items():
            values = ops.dense(name, outputs[-1], layer.kernel, layer.bias)
            if layer is self.layers[0]:
                values = sum(encoded.bags, values)
            if layer is self.layers[-1]:
                outputs.append(encoded.with_trends(values))
            else:
                outputs.append(ops.activate(self.activation, values))
        return outputs


@dataclass(frozen=True)
class Member:
    """One network of a model. It trained on all rows but those of `fold`, and gives `share` of the model's output."""

    preset: str
    # One for each of the model's encoders.
    transforms: tuple[Transform, ...]
    network: DenseNetwork | KerasNetwork
    fold: int = 0
    share: float = 1.0
    # For intervals: a function of its layers' outputs that says how large an error to expect.
    error_model: "ErrorModel | None" = None

    @property
    def dense_network(self) -> DenseNetwork:
        """The network, for code that only the built-in ones reach."""
        assert isinstance(self.network, DenseNetwork)
        return self.network

    @property
    def encoder_weights(self) -> Arrays:
        """What training learned outside the network: embeddings of all sorts."""
        return {name: array for transform in self.transforms for name, array in transform.weights.items()}

    @property
    def weights(self) -> Arrays:
        return self.encoder_weights | self.network.weights

    def with_weights(self, weights: Arrays) -> Self:
        return replace(
            self,
            transforms=tuple(transform.with_weights(weights) for transform in self.transforms),
            network=DenseNetwork.from_weights(weights, self.dense_network.activation),
        )

    @property
    def kernels(self) -> Arrays:
        return self.network.kernels

    @property
    def widths(self) -> list[int]:
        """The number of features, and then of each layer's units."""
        return self.network.widths

    @property
    def encoder_parameters(self) -> int:
        return sum(array.size for array in self.encoder_weights.values())

    @property
    def parameters(self) -> int:
        return self.encoder_parameters + self.network.parameters

    def layer_outputs(self, ops: Ops, inputs: Mapping[str, Tensor]) -> list[Tensor]:
        """The features, each hidden layer's output, and last the raw output: logits, or a target before its link."""
        return self.network.layer_outputs(ops, encode(ops, self.transforms, inputs))


@dataclass(frozen=True)
class ErrorModel:
    """A log-linear model of the size of a member's error on a row. `intervals.py` fits and uses it."""

    slopes: np.ndarray
    intercept: float = 0.0
    # The logarithm stays within what training saw.
    min_log: float = 0.0
    max_log: float = 0.0

    def __call__(self, features: np.ndarray) -> np.ndarray:
        logs = (features @ self.slopes).astype(np.float64) + self.intercept
        return np.exp(np.clip(logs, self.min_log, self.max_log))


def encode(ops: Ops, transforms: Sequence[Callable[..., Encoded]], inputs: Mapping[str, Tensor]) -> Encoded:
    """Apply all transforms to the prepared `inputs`, and join their features into a single block."""
    parts = [transform(ops, inputs) for transform in transforms]
    features = [block for part in parts for block in part.features]
    if len(features) > 1:
        features = [ops.math.concatenate(features, axis=-1)]
    bags = [bag for part in parts for bag in part.bags]
    trends = [trend for part in parts for trend in part.trends]
    growths = [growth for part in parts for growth in part.growths]
    return Encoded(features, bags, trends, growths)


def layer_names(hidden_layers: int) -> list[str]:
    return [*(f"hidden_{number}" for number in range(1, hidden_layers + 1)), "output"]


def count_parameters(widths: Sequence[int], encoder_parameters: int = 0) -> int:
    return encoder_parameters + sum((inputs + 1) * units for inputs, units in pairwise(widths))
