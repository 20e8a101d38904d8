"""SGD, Adam and Muon as pure functions of named tensors, with the updates of Keras's optimizers of those names.

Whatever NumPy can work out beforehand, such as each step's and each weight's rate, it does: XLA would compile a kernel
for every such sum.
"""

import math

import numpy as np
import tensorflow as tf

from kerasmlp.settings.hyperparameters import Hyperparameters

Tensors = dict[str, tf.Tensor]
WARM_UP = 0.05
SGD_MOMENTUM = 0.9
ADAM_BETA_1, ADAM_EPSILON = 0.9, 1e-7
MUON_MOMENTUM = 0.7
NEWTON_SCHULZ_STEPS, NEWTON_SCHULZ_TERMS = 3, (3.4445, -4.7750, 2.0315)


def product(left: tf.Tensor, right: tf.Tensor, precision: str, **transposes: bool) -> tf.Tensor:
    """A matrix product in `precision`. Everything around it stays in float32."""
    return tf.cast(tf.matmul(tf.cast(left, precision), tf.cast(right, precision), **transposes), tf.float32)


def schedule(network: Hyperparameters, steps: np.ndarray, total: int) -> np.ndarray:
    """For each of the `steps`: the learning rate, the same with Adam's correction, and the moving average's rate."""
    share = np.ones(len(steps))
    if network.schedule != "constant":
        # A warm-up, and then a decay that would reach 0 after the last step.
        warm_up = math.floor(WARM_UP * total)
        done = np.maximum(steps - warm_up, 0) / (total - warm_up)
        decay = 1 - done if network.schedule == "linear" else (1 + np.cos(np.pi * done)) / 2
        share = np.minimum((steps + 1) / (warm_up + 1), decay)
    correction = np.sqrt(1 - network.adam_beta_2 ** (steps + 1)) / (1 - ADAM_BETA_1 ** (steps + 1))
    averaging = 1 / np.minimum(steps + 1, max(1, network.averaging * total))
    return np.column_stack([share * network.learning_rate, share * network.learning_rate * correction, averaging])


def takes_muon(network: Hyperparameters, name: str) -> bool:
    is_hidden_kernel = name.startswith("hidden_") and name.endswith("/kernel")
    return network.optimizer == "muon" and is_hidden_kernel and (network.muon_first or name != "hidden_1/kernel")


def slots(network: Hyperparameters, name: str) -> tuple[str, ...]:
    """The names of what the optimizer keeps for a weight."""
    return ("momentum",) if network.optimizer == "sgd" or takes_muon(network, name) else ("momentum", "velocity")


def factors(network: Hyperparameters, name: str) -> dict[str, float]:
    """A weight's "rate" and "decay", as multiples of the learning rate."""
    kind, rate = name.rpartition("/")[2], 1.0
    if network.optimizer == "muon" and not takes_muon(network, name):
        rates = {"scales": network.scale_rate, "embeddings": network.embedding_rate, "table": network.table_rate}
        rates |= dict.fromkeys(("frequencies", "phases"), network.wave_rate)
        rate = network.adam_share * (network.first_rate if name == "hidden_1/kernel" else rates.get(kind, 1.0))
    decay = rate * (kind in ("kernel", "table", "embeddings")) + network.first_decay * (name == "hidden_1/kernel")
    return {"rate": rate, "decay": network.weight_decay * decay}


def update(network: Hyperparameters, constants: Tensors, state: Tensors, gradients: Tensors) -> Tensors:
    """Return the new weights, their averages and their slots."""
    rate, adam_rate, averaging = tf.unstack(tf.gather(constants["schedule"], state["step"] - constants["first_step"]))
    new = {}
    for name, gradient in gradients.items():
        weight, momentum = state[f"weights/{name}"], state[f"momentum/{name}"]
        if network.weight_decay:
            weight *= 1 - constants[f"decay/{name}"] * rate
        if network.optimizer == "sgd":
            momentum = momentum * SGD_MOMENTUM - gradient * rate
            weight += momentum
        elif takes_muon(network, name):
            momentum = momentum * MUON_MOMENTUM + gradient
            weight -= rate * orthogonalised(gradient + MUON_MOMENTUM * momentum, network.precision)
        else:
            velocity = state[f"velocity/{name}"]
            momentum += (gradient - momentum) * (1 - ADAM_BETA_1)
            velocity += (tf.square(gradient) - velocity) * (1 - network.adam_beta_2)
            weight -= momentum * (adam_rate * constants[f"rate/{name}"]) / (tf.sqrt(velocity) + ADAM_EPSILON)
            new[f"velocity/{name}"] = velocity
        new |= {f"weights/{name}": weight, f"momentum/{name}": momentum}
        if network.averaging:
            new[f"average/{name}"] = state[f"average/{name}"] + averaging * (weight - state[f"average/{name}"])
    return new


def orthogonalised(x: tf.Tensor, precision: str) -> tf.Tensor:
    """Muon's Newton-Schulz iteration (Jordan et al., 2024).

    Each step multiplies x by a polynomial in its Gram matrix. For an oblong x, iterating on that small square matrix
    leaves two products with x itself, however many steps there are.
    """
    tall, (a, b, c) = x.shape[0] > x.shape[1], NEWTON_SCHULZ_TERMS
    oblong, identity = max(x.shape) > 1.5 * min(x.shape), a * np.eye(min(x.shape), dtype=np.float32)

    def applied(factor: tf.Tensor) -> tf.Tensor:
        return product(x, factor, precision) if tall else product(factor, x, precision)

    x, gram, factor = x / (tf.sqrt(tf.reduce_sum(tf.square(x))) + 1e-7), None, None
    for step in range(NEWTON_SCHULZ_STEPS):
        gram = product(x, x, precision, transpose_a=tall, transpose_b=not tall) if gram is None else gram
        polynomial = identity + b * gram + c * product(gram, gram, precision)
        if not oblong:
            x, gram = applied(polynomial), None
            continue
        factor = polynomial if factor is None else product(factor, polynomial, precision)
        if step < NEWTON_SCHULZ_STEPS - 1:
            gram = product(product(polynomial, gram, precision), polynomial, precision)
    return applied(factor) if oblong else x
