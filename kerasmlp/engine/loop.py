"""Many steps as one compiled call, on one device."""

import threading
from typing import Any

import numpy as np
import tensorflow as tf

from kerasmlp.engine.optimizers import Tensors
from kerasmlp.engine.step import PADDING, Batch, Step
from kerasmlp.model.backend import Arrays


class Loop:
    """Runs `step` over batches. It holds no state, so members share it, from any number of threads."""

    def __init__(self, step: Step, device: str) -> None:
        self.step, self.device = step, device
        self.compiled: dict[tuple, Any] = {}
        self.tracing = threading.Lock()

    def place(self, arrays: Arrays) -> Tensors:
        with tf.device(self.device):
            return {name: tf.constant(values) for name, values in arrays.items()}

    def __call__(self, state: Tensors, constants: Tensors, data: Tensors, batches: np.ndarray, most: int) -> Tensors:
        """Take a step for each row of `batches`, which lists rows of `data`. No call has more than `most` steps."""
        padded = np.full((most, batches.shape[1]), PADDING, np.int32)
        padded[: len(batches)] = batches
        groups = (state, constants, data, self.place({"batches": padded, "steps": np.array(len(batches), np.int64)}))
        names = tuple(tuple(sorted(group)) for group in groups)
        tensors = [group[name] for group, in_order in zip(groups, names, strict=True) for name in in_order]
        key = (names, *((tensor.shape, tensor.dtype) for tensor in tensors))
        with tf.device(self.device):
            with self.tracing:
                if key not in self.compiled:
                    self.compiled[key] = self._trace(names, tensors)
            return dict(zip(names[0], self.compiled[key](*tensors), strict=True))

    def _trace(self, names: tuple[tuple[str, ...], ...], examples: list[tf.Tensor]) -> Any:
        """The arguments are flat, since TensorFlow takes longer to look through dicts than a small epoch takes."""

        def run_steps(*tensors: tf.Tensor) -> list[tf.Tensor]:
            flat = iter(tensors)
            state, constants, data, order = ({name: next(flat) for name in group} for group in names)

            def one_step(index: tf.Tensor, state: Tensors) -> tuple[tf.Tensor, Tensors]:
                batch = Batch.take(data, tf.gather(order["batches"], index), 0, order["batches"].shape[1])
                return index + 1, self.step.update(state, constants, *self.step.gradients(state, constants, batch))

            state = tf.while_loop(lambda index, _: index < order["steps"], one_step, (tf.zeros((), tf.int64), state))[1]
            return [state[name] for name in names[0]]

        return tf.function(run_steps, jit_compile=True, autograph=False).get_concrete_function(*examples)
