"""The networks: the linear model and Dense stacks, as Keras Sequential models that output logits.

`network/train.py` compiles and fits them, with a loss from `network/losses.py`. `training/loop.py` takes the steps.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import keras
import numpy as np

from kerasmlp.layers.bfloat16 import dense_layer
from kerasmlp.layers.ensemble import EnsembleDense
from kerasmlp.layers.noise import HashDropout
from kerasmlp.settings.seeds import SeedStream


def build_linear(input_shape: int | Sequence[int], outputs: int, **options: Any) -> keras.Sequential:
    """The linear softmax model: one affine map from the flattened input to `outputs` logits.

    Args:
        input_shape: The shape of one example. It is flattened, and not scaled.
        outputs: The number of logits: one for each class, or 1 for a binary task or a regression.
        **options: The keyword-only arguments of `build_mlp`, such as `seed`.

    Example:
        >>> build_linear((28, 28, 1), 10).count_params()
        7850
    """
    return build_mlp(input_shape, outputs, hidden=(), **options)


def build_mlp(
    input_shape: int | Sequence[int],
    outputs: int,
    hidden: Sequence[int] = (256, 128),
    activation: str | None = "relu",
    dropout: float = 0.0,
    *,
    seed: int | None = None,
    preprocessing: Sequence[keras.Layer] = (),
    tuned_for_xla: bool = False,
    product_dtype: str = "float32",
    initializer: str = "lecun_uniform",
) -> keras.Sequential:
    """A multilayer perceptron: hidden Dense layers, and then `outputs` logits.

    Args:
        input_shape: The shape of one example. It is flattened, and not scaled.
        outputs: The number of logits: one for each class, or 1 for a binary task or a regression.
        hidden: Each hidden layer's number of units.
        activation: The hidden layers' activation, by its name in Keras.
        dropout: The share of hidden units that is dropped in each training step.
        seed: Fixes the initial weights and the dropout.
        preprocessing: Layers to apply to the flattened input.
        tuned_for_xla: Use two layers that compute the same and are faster in the compiled loop: `HashDropout`, and
            an output layer that stores its kernel transposed.
        product_dtype: "bfloat16" works out the hidden layers' matrix products in that precision.
        initializer: The kernels' initializer, by its name in Keras.

    Example:
        >>> model = build_mlp((28, 28, 1), 10, hidden=[256, 128], dropout=0.1)
        >>> model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    """
    shape = (input_shape,) if isinstance(input_shape, int) else tuple(input_shape)
    seeds = None if seed is None else np.random.default_rng([seed, SeedStream.INITIAL_WEIGHTS])
    dense = dense_layer(product_dtype)
    dropout_layer = HashDropout if tuned_for_xla else keras.layers.Dropout

    def next_seed() -> int | None:
        return None if seeds is None else int(seeds.integers(2**31))

    def next_initializer() -> keras.Initializer:
        unseeded = keras.initializers.get(initializer)
        config = unseeded.get_config()
        return type(unseeded).from_config(config | {"seed": next_seed()}) if "seed" in config else unseeded

    layers = [keras.Input(shape, name="inputs")]
    if len(shape) != 1:
        layers.append(keras.layers.Flatten(name="flatten"))
    layers += preprocessing
    for number, units in enumerate(hidden, 1):
        layers.append(dense(units, activation, kernel_initializer=next_initializer(), name=f"hidden_{number}"))
        if dropout:
            layers.append(dropout_layer(dropout, seed=next_seed(), name=f"dropout_{number}"))
    if tuned_for_xla:
        # A kernel of a few long rows suits a CPU's vector instructions better than one of many short rows.
        output = keras.layers.EinsumDense(
            "bi,oi->bo", output_shape=outputs, bias_axes="o", kernel_initializer=next_initializer(), name="output"
        )
    else:
        output = keras.layers.Dense(outputs, kernel_initializer=next_initializer(), name="output")
    return keras.Sequential([*layers, output], name="network")


def build_ensemble(
    encoder: keras.Layer,
    members: int,
    widths: Sequence[int],
    activation: str,
    dropout: float = 0.0,
    first_layer: Callable[..., EnsembleDense] = EnsembleDense,
    product_dtype: str = "float32",
) -> keras.Sequential:
    """Several networks of one architecture as a single model, as in TabM (Gorishniy et al., 2025).

    Every tensor in it has the shape (members, batch, features). The members share nothing, and each has its own rows.

    Args:
        encoder: Turns a table's prepared columns into features.
        members: The number of networks.
        widths: The number of features, of each hidden layer's units, and of outputs. With no hidden layer, the
            members are linear models.
        activation: The hidden layers' activation, by its name in Keras.
        dropout: The share of hidden units that is dropped in each training step.
        first_layer: The class of the layer that takes the features.
        product_dtype: "bfloat16" works out the hidden layers' matrix products in that precision.
    """
    layers = [encoder]
    dense = first_layer
    for number, (inputs, units) in enumerate(pairwise(widths[:-1]), 1):
        layers.append(dense(members, inputs, units, activation, product_dtype=product_dtype, name=f"hidden_{number}"))
        if dropout:
            layers.append(HashDropout(dropout, seed=0, name=f"dropout_{number}"))
        dense = EnsembleDense
    layers.append(dense(members, widths[-2], widths[-1], transposed=True, name="output"))
    return keras.Sequential(layers, name="ensemble")
