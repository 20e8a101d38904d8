"""The linear model and Dense stacks, as plain Keras Sequential models that output logits."""

from collections.abc import Sequence

import keras
import numpy as np


def build_linear(
    input_shape: int | Sequence[int], outputs: int, *, encoder: keras.Layer | None = None, seed: int | None = None
) -> keras.Sequential:
    """One affine map from the flattened input to `outputs` logits."""
    return build_mlp(input_shape, outputs, hidden=(), encoder=encoder, seed=seed)


def build_mlp(
    input_shape: int | Sequence[int],
    outputs: int,
    hidden: Sequence[int] = (256, 128),
    activation: str | None = "relu",
    dropout: float = 0.0,
    *,
    encoder: keras.Layer | None = None,
    initial_variance: float = 1.0,
    seed: int | None = None,
) -> keras.Sequential:
    """Hidden Dense layers of the given widths, then `outputs` logits.

    `encoder` is applied to the flattened input. Kernels start with a variance of `initial_variance` over their inputs.
    """
    shape = (input_shape,) if isinstance(input_shape, int) else tuple(input_shape)
    seeds = None if seed is None else np.random.default_rng([seed, 2])

    def next_seed() -> int | None:
        return None if seeds is None else int(seeds.integers(2**31))

    def dense(units: int, activation: str | None, name: str) -> keras.Layer:
        initializer = "zeros"
        if initial_variance:
            initializer = keras.initializers.VarianceScaling(initial_variance, distribution="uniform", seed=next_seed())
        return keras.layers.Dense(units, activation, kernel_initializer=initializer, name=name)

    layers = [keras.Input(shape, name="inputs")]
    if len(shape) != 1:
        layers.append(keras.layers.Flatten(name="flatten"))
    if encoder is not None:
        layers.append(encoder)
    for number, units in enumerate(hidden, 1):
        layers.append(dense(units, activation, f"hidden_{number}"))
        if dropout:
            layers.append(keras.layers.Dropout(dropout, seed=next_seed(), name=f"dropout_{number}"))
    return keras.Sequential([*layers, dense(outputs, None, "output")], name="network")
