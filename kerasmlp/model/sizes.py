"""The shapes, parameters and multiply-adds of a Dense stack, worked out without building it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import psutil

from kerasmlp.errors import UserError

# Weights, gradients, two optimizer slots, an average, the best epoch, the Keras model and a checkpoint's copies.
BYTES_A_PARAMETER = 4 * 12
# Each unit's input, output, dropout mask and gradient.
BYTES_AN_ACTIVATION = 4 * 4


@dataclass(frozen=True)
class Layer:
    name: str
    inputs: int
    units: int

    @property
    def multiply_adds(self) -> int:
        return self.inputs * self.units

    @property
    def parameters(self) -> int:
        return self.multiply_adds + self.units


def dense_layers(inputs: int, hidden: Sequence[int], outputs: int) -> list[Layer]:
    names = [f"hidden_{number}" for number in range(1, len(hidden) + 1)] + ["output"]
    return [Layer(name, *shape) for name, shape in zip(names, pairwise([inputs, *hidden, outputs]), strict=True)]


def count_parameters(layers: Sequence[Layer]) -> int:
    return sum(layer.parameters for layer in layers)


def layer_table(layers: Sequence[Layer]) -> list[list[str]]:
    """A header, a row for each layer and a total. Multiply-adds are for one example."""
    rows = [["layer", "kernel", "bias", "output", "parameters", "multiply-adds"]]
    for layer in layers:
        shapes = [f"({layer.inputs}, {layer.units})", f"({layer.units},)", f"(batch, {layer.units})"]
        rows.append([layer.name, *shapes, f"{layer.parameters:,}", f"{layer.multiply_adds:,}"])
    multiply_adds = sum(layer.multiply_adds for layer in layers)
    return [*rows, ["total", "", "", "", f"{count_parameters(layers):,}", f"{multiply_adds:,}"]]


def refuse_if_too_large(layers: Sequence[Layer], batch_size: int) -> None:
    units = layers[0].inputs + sum(layer.units for layer in layers)
    needed = count_parameters(layers) * BYTES_A_PARAMETER + batch_size * units * BYTES_AN_ACTIVATION
    available = psutil.virtual_memory().available
    if needed > available:
        raise UserError(
            f"Training {count_parameters(layers):,} parameters in batches of {batch_size:,} needs about "
            f"{needed / 1e9:,.1f} GB of memory, and {available / 1e9:,.1f} GB is free. Reduce --hidden or --batch_size."
        )
