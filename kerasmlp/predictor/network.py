"""The forward pass, written once for NumPy, for training and for the Keras model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from kerasmlp.predictor.backend import Arrays, Backend, Tensor
from kerasmlp.predictor.encoders import Encoded, FeatureEncoder


@dataclass(frozen=True)
class Member:
    """One network. It trained on all rows but those of `fold`, and gives `share` of the model's output."""

    name: str
    activation: str
    # What training learned, and what was worked out from the training rows beforehand.
    weights: Arrays
    constants: Arrays
    fold: int = 0
    share: float = 1.0

    @property
    def arrays(self) -> Arrays:
        return self.constants | self.weights

    @property
    def kernels(self) -> dict[str, np.ndarray]:
        return {name: self.weights[f"{name}/kernel"] for name in layer_names(depth(Backend(self.weights)))}

    @property
    def encoder_size(self) -> int:
        """The learned weights outside the Dense layers."""
        return sum(values.size for name, values in self.weights.items() if not name.endswith(("/kernel", "/bias")))

    @property
    def widths(self) -> list[int]:
        """The encoded input's width, then each layer's."""
        kernels = list(self.kernels.values())
        return [kernels[0].shape[0], *(kernel.shape[1] for kernel in kernels)]


def layer_names(hidden_layers: int) -> list[str]:
    return [*(f"hidden_{number}" for number in range(1, hidden_layers + 1)), "output"]


def count_parameters(widths: Sequence[int], encoder_size: int = 0) -> int:
    return encoder_size + sum((inputs + 1) * units for inputs, units in pairwise(widths))


def depth(backend: Backend) -> int:
    return sum(name.startswith("hidden_") and name.endswith("/bias") for name in backend.arrays)


def encode(
    backend: Backend, kinds: Sequence[FeatureEncoder | type[FeatureEncoder]], inputs: Mapping[str, Tensor]
) -> Encoded:
    """Turn prepared inputs into the first layer's, as a single matrix of features."""
    parts = [kind.encode(backend, inputs) for kind in kinds]
    features, looked_up, trends = (
        [tensor for group in groups for tensor in group] for groups in zip(*parts, strict=True)
    )
    if len(features) > 1:
        features = [backend.ops.concatenate(features, axis=1)]
    return Encoded(features, looked_up, trends)


def layers(backend: Backend, encoded: Encoded, activation: str) -> list[Tensor]:
    """The features, each hidden layer's output, and last the raw output: logits, or the target before its link."""
    outputs = list(encoded.features)
    for name in layer_names(depth(backend)):
        values = backend.dense(name, outputs[-1])
        for addend in (
            *(encoded.looked_up if len(outputs) == 1 else ()),
            *(encoded.trends if name == "output" else ()),
        ):
            values = values + addend
        outputs.append(values if name == "output" else backend.activate(activation, values))
    return outputs


def forward(
    backend: Backend,
    kinds: Sequence[FeatureEncoder | type[FeatureEncoder]],
    inputs: Mapping[str, Tensor],
    activation: str,
) -> list[Tensor]:
    return layers(backend, encode(backend, kinds, inputs), activation)
