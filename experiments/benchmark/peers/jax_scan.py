"""JAX and Optax, with the whole epoch under `scan`. It skips the short last batch."""

from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
import optax
from common import finish, job, mnist, run_epochs

settings = job()
random = np.random.default_rng(0)
pixels, labels = map(jnp.asarray, mnist())
shapes = pairwise([784, *settings["hidden"], 10])
weights = [(jnp.asarray(random.normal(0, rows**-0.5, (rows, units))), jnp.zeros(units)) for rows, units in shapes]
optimizer = optax.adam(1e-3)
state = (weights, optimizer.init(weights))


def loss(weights, inputs, targets):
    for kernel, bias in weights[:-1]:
        inputs = jax.nn.relu(inputs @ kernel + bias)
    return optax.softmax_cross_entropy_with_integer_labels(inputs @ weights[-1][0] + weights[-1][1], targets).mean()


@jax.jit
def scan(state, pixels, labels, batches):
    def step(state, rows):
        value, gradients = jax.value_and_grad(loss)(state[0], pixels[rows] * jnp.float32(1 / 255), labels[rows])
        updates, slots = optimizer.update(gradients, state[1])
        return (optax.apply_updates(state[0], updates), slots), value

    state, losses = jax.lax.scan(step, state, batches)
    return state, losses.mean()


def epoch() -> float:
    global state
    size = settings["batch_size"]
    batches = random.permutation(len(labels))[: len(labels) // size * size].reshape(-1, size)
    state, mean_loss = scan(state, pixels, labels, batches)
    return float(mean_loss)


finish(run_epochs(settings["epochs"], epoch))
