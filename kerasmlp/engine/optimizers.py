"""SGD, Adam and Muon as pure functions of named tensors, with the updates of Keras's optimizers of those names."""

import math
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from kerasmlp.settings.recipe import Network

Tensors = dict[str, tf.Tensor]
WARM_UP = 0.05
SGD_MOMENTUM = 0.9
ADAM_BETA_1, ADAM_EPSILON = 0.9, 1e-7
MUON_MOMENTUM = 0.7
NEWTON_SCHULZ_STEPS, NEWTON_SCHULZ_TERMS = 3, (3.4445, -4.7750, 2.0315)
# Under Muon: which setting speeds up or slows down Adam on weights of each name.
RATE_FACTORS = {"scales": "scale_rate", "frequencies": "wave_rate", "phases": "wave_rate"}
RATE_FACTORS |= {"embeddings": "embedding_rate", "table": "table_rate"}


def product(left: tf.Tensor, right: tf.Tensor, precision: str, **transposes: bool) -> tf.Tensor:
    """A matrix product in `precision`. Everything around it stays in float32."""
    return tf.cast(tf.matmul(tf.cast(left, precision), tf.cast(right, precision), **transposes), tf.float32)


def rate_share(ops: Any, schedule: str, step: Any, steps: Any) -> Any:
    """The share of the peak rate: constant, or a warm-up and then a decay that would reach 0 after the last step."""
    if schedule == "constant":
        return 1.0
    warm_up = ops.floor(WARM_UP * steps + 1e-3)
    done = ops.maximum(step - warm_up, 0.0) / (steps - warm_up)
    decay = 1 - done if schedule == "linear" else (1 + ops.cos(math.pi * done)) / 2
    return ops.minimum((step + 1) / (warm_up + 1), decay)


def slots(network: Network, name: str) -> tuple[str, ...]:
    """The names of what the optimizer keeps for a weight."""
    return ("momentum",) if network.optimizer == "sgd" or _takes_muon(network, name) else ("momentum", "velocity")


def _takes_muon(network: Network, name: str) -> bool:
    is_hidden_kernel = name.startswith("hidden_") and name.endswith("/kernel")
    return network.optimizer == "muon" and is_hidden_kernel and (network.muon_first or name != "hidden_1/kernel")


def update(network: Network, scalars: Mapping[str, tf.Tensor], state: Tensors, gradients: Tensors) -> Tensors:
    """Return the new weights and slots."""
    step = tf.cast(state["step"], tf.float32)
    rate = scalars["learning_rate"] * rate_share(tf.math, network.schedule, step, scalars["steps"])
    beta_2, new = scalars["adam_beta_2"], {}
    correction = tf.sqrt(1 - beta_2 ** (step + 1)) / (1 - ADAM_BETA_1 ** (step + 1))
    for name, gradient in gradients.items():
        weight, momentum, own_rate = state[f"weights/{name}"], state[f"momentum/{name}"], rate
        if network.optimizer == "muon" and not _takes_muon(network, name):
            own_rate *= scalars["adam_share"] * scalars.get(RATE_FACTORS.get(name.rpartition("/")[2], ""), 1.0)
            own_rate *= scalars["first_rate"] if name == "hidden_1/kernel" else 1.0
        if network.weight_decay and name.endswith(("/kernel", "/table", "/embeddings")):
            weight *= 1 - scalars["weight_decay"] * own_rate
        if network.first_decay and name == "hidden_1/kernel":
            weight *= 1 - scalars["first_decay"] * rate
        if network.optimizer == "sgd":
            momentum = momentum * SGD_MOMENTUM - gradient * rate
            weight += momentum
        elif _takes_muon(network, name):
            momentum = momentum * MUON_MOMENTUM + gradient
            weight -= rate * orthogonalised(gradient + MUON_MOMENTUM * momentum, network.precision)
        else:
            velocity = state[f"velocity/{name}"]
            momentum += (gradient - momentum) * (1 - ADAM_BETA_1)
            new[f"velocity/{name}"] = velocity = velocity + (tf.square(gradient) - velocity) * (1 - beta_2)
            weight -= momentum * (own_rate * correction) / (tf.sqrt(velocity) + ADAM_EPSILON)
        new |= {f"weights/{name}": weight, f"momentum/{name}": momentum}
    return new


def orthogonalised(x: tf.Tensor, precision: str) -> tf.Tensor:
    """Muon's Newton-Schulz iteration (Jordan et al., 2024).

    Each step multiplies x by a polynomial in its Gram matrix. Iterating on that small square matrix leaves two
    products with x itself, however many steps there are.
    """
    tall, (a, b, c) = x.shape[0] > x.shape[1], NEWTON_SCHULZ_TERMS
    norm = tf.sqrt(tf.reduce_sum(tf.square(x))) + 1e-7
    gram = product(x, x, precision, transpose_a=tall, transpose_b=not tall) / norm**2
    identity, factor = a * tf.eye(gram.shape[0]), None
    for step in range(NEWTON_SCHULZ_STEPS):
        polynomial = identity + b * gram + c * product(gram, gram, precision)
        factor = polynomial / norm if factor is None else product(factor, polynomial, precision)
        if step < NEWTON_SCHULZ_STEPS - 1:
            gram = product(product(polynomial, gram, precision), polynomial, precision)
    return product(x, factor, precision) if tall else product(factor, x, precision)
