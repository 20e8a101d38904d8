"""How many steps the loop takes in one call."""

import math

import keras
import tensorflow as tf

from kerasmlp.training.batches import Batches
from kerasmlp.training.loop import device_of

# The multiply-adds that take a slow device of each type about a second.
WORK_PER_SECOND = {"CPU": 5 * 10**10, "accelerator": 2 * 10**12}
# A step's fixed cost, and an optimizer's cost for each weight, in multiply-adds.
STEP_WORK, UPDATE_WORK = 10**7, 200
# However small a step is, launching its kernels takes time, and exchanging its gradients takes more.
MAX_STEPS_ON_ONE_DEVICE, MAX_STEPS_ON_REPLICAS = 4096, 256


def steps_per_call(model: keras.Model, batches: Batches) -> int:
    """A whole epoch, unless its rows would not fit on the device or it would take much over a second.

    Python can answer Ctrl-C and other signals only between calls. The time is estimated and not measured, since all
    workers of a cluster must cut an epoch into the same calls.
    """
    strategy = model.distribute_strategy
    work_per_second = WORK_PER_SECOND["CPU" if "CPU" in device_of(strategy) else "accelerator"]
    most = min(
        work_per_second // _work_per_step(model, batches),
        MAX_STEPS_ON_ONE_DEVICE if strategy.num_replicas_in_sync == 1 else MAX_STEPS_ON_REPLICAS,
        batches.steps_per_shard,
    )
    most = max(1, most)
    if batches.steps_per_epoch is None:
        return most
    calls = math.ceil(batches.steps_per_epoch / most)
    return math.ceil(batches.steps_per_epoch / calls)


def _work_per_step(model: keras.Model, batches: Batches) -> int:
    rows = batches.step_shape[-1]
    inputs = tf.nest.flatten(batches.sample[0])
    work = STEP_WORK + UPDATE_WORK * sum(array.size for array in inputs)
    for weight in model.trainable_weights:
        size = math.prod(weight.shape)
        work += UPDATE_WORK * size
        if weight.name != "kernel":
            continue
        # A convolution uses its kernel at many places of a row: up to once for each of a picture's pixels.
        is_convolution = len(batches.step_shape) == 1 and len(weight.shape) > 2
        places = math.prod(inputs[0].shape[1:-1]) // 4 + 1 if is_convolution else 1
        # One product in the forward pass and two in the backward pass.
        work += 3 * rows * places * size
        if isinstance(model.optimizer, keras.optimizers.Muon):
            work += 9 * size * min(weight.shape[-2:])
    return work
