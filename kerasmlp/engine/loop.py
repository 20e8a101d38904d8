"""Many steps as one compiled call, on one device."""

import threading
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from kerasmlp.engine.optimizers import Tensors
from kerasmlp.engine.step import PADDING, Batch, Step
from kerasmlp.predictor.backend import Arrays

Names = list[list[str]]


class Loop:
    """Runs `step` over batches. It holds no state, so members share it, from any number of threads.

    A GPU's host waits at every step to learn whether to go on, unless the count is a constant. So with `fixed_trips`
    every call takes `most` steps, and drops the results of the spare ones.
    """

    def __init__(self, step: Step, device: str, fixed_trips: bool = False) -> None:
        self.step, self.device, self.fixed_trips = step, device, fixed_trips
        self.compiled: dict[tuple, Any] = {}
        self.tracing = threading.Lock()

    def place(self, arrays: Arrays) -> Tensors:
        with tf.device(self.device):
            return {name: tf.constant(values) for name, values in arrays.items()}

    def adopt(self, aligned: Arrays) -> Tensors:
        """`place` with no copy on a CPU, for arrays that are aligned to 64 bytes and never change."""
        tensors = {name: tf.experimental.dlpack.from_dlpack(values.__dlpack__()) for name, values in aligned.items()}
        with tf.device(self.device):
            return {name: tf.identity(tensor) for name, tensor in tensors.items()}

    def __call__(self, state: Tensors, constants: Tensors, data: Tensors, batches: np.ndarray, most: int) -> Tensors:
        """Take a step for each row of `batches`, which lists rows of `data`. No call has more than `most` steps."""
        order = self.place({"batches": padded(batches, most), "steps": np.array(len(batches), np.int64)})
        return self._run((state, constants, data, order), None)

    def _run(self, groups: Sequence[Tensors], variant: Any) -> Tensors:
        """The arguments are flat, since TensorFlow takes longer to look through dicts than a small epoch takes."""
        names = [sorted(group) for group in groups]
        tensors = [group[name] for group, in_order in zip(groups, names, strict=True) for name in in_order]
        key = (variant, *map(signature, groups))
        with tf.device(self.device):
            with self.tracing:
                if key not in self.compiled:
                    self.compiled[key] = self._function(names, variant).get_concrete_function(*tensors)
            return dict(zip(names[0], self.compiled[key](*tensors), strict=True))

    def _function(self, names: Names, variant: Any) -> Any:
        def run_steps(*tensors: tf.Tensor) -> list[tf.Tensor]:
            state, constants, data, order = grouped(names, tensors)

            def one_step(index: tf.Tensor, state: Tensors) -> tuple[tf.Tensor, Tensors]:
                batch = Batch.take(data, tf.gather(order["batches"], index), 0, order["batches"].shape[1])
                new = self.step.update(state, constants, *self.step.gradients(state, constants, batch))
                if self.fixed_trips:
                    new = {name: tf.where(index < order["steps"], new[name], state[name]) for name in new}
                return index + 1, new

            trips = order["batches"].shape[0] if self.fixed_trips else order["steps"]
            state = tf.while_loop(lambda index, _: index < trips, one_step, (tf.zeros((), tf.int64), state))[1]
            return [state[name] for name in names[0]]

        return tf.function(run_steps, jit_compile=True, autograph=False)


def padded(batches: np.ndarray, most: int, replicas: int = 1) -> np.ndarray:
    """`most` batches, of a size that the replicas share evenly."""
    spare = [(0, most - len(batches)), (0, -batches.shape[1] % replicas)]
    return np.pad(batches.astype(np.int32), spare, constant_values=PADDING)


def signature(tensors: Tensors) -> tuple:
    return tuple((name, tensors[name].shape, tensors[name].dtype) for name in sorted(tensors))


def grouped(names: Names, tensors: Iterable[tf.Tensor]) -> list[Tensors]:
    flat = iter(tensors)
    return [{name: next(flat) for name in group} for group in names]
