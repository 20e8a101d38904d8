"""A network's gradient norm and dead units, in NumPy: TensorFlow would first have to trace or dispatch them."""

import numpy as np

from kerasmlp.predictor import calibration
from kerasmlp.predictor.backend import ACTIVATIONS, Backend, Tensor
from kerasmlp.predictor.network import forward
from kerasmlp.predictor.predictor import Predictor
from kerasmlp.predictor.rows import Rows

STEP = 1e-5


class _KeepingSlopes(Backend):
    def __init__(self, model: Predictor) -> None:
        self.arrays, self.slopes = model.members[0].arrays, list[np.ndarray]()

    def activate(self, activation: str, values: Tensor) -> Tensor:
        self.slopes.append(_slope(activation, values))
        return super().activate(activation, values)


@np.errstate(all="ignore")
def health(model: Predictor, rows: Rows) -> dict[str, float]:
    """Figures of the first member on `rows`. The gradient is that of the mean loss, for the Dense layers."""
    member, head, backend = model.members[0], model.head, _KeepingSlopes(model)
    *inputs, raw = forward(backend, model.kinds, model.prepare(rows), member.activation)
    targets, weights = head.training_targets(rows.read_targets())[:, None], rows.read_weights()
    if classes := len(model.schema.classes):
        errors = (calibration.probabilities(raw) - (targets == np.arange(classes)))[:, -head.width :]
    else:
        errors = 2 * _slope(head.activation, raw) * (ACTIVATIONS[head.activation](raw) - targets)
    errors, squares = (errors * weights[:, None] / (weights.sum() or 1)).astype(np.float32), 0.0
    for kernel, values in reversed(list(zip(member.kernels.values(), inputs, strict=True))):
        squares += sum(np.square(part, dtype=np.float64).sum() for part in (values.T @ errors, errors.sum(axis=0)))
        if backend.slopes:
            errors = errors @ kernel.T * backend.slopes.pop()
    hidden = zip(member.kernels, inputs[1:] if member.activation == "relu" else (), strict=False)
    return {"gradient_norm": squares**0.5} | {f"dead_units/{name}": 1 - x.any(axis=0).mean() for name, x in hidden}


def _slope(activation: str, values: np.ndarray) -> np.ndarray:
    above, below = (ACTIVATIONS[activation](values + np.float64(step)) for step in (STEP, -STEP))
    return ((above - below) / (2 * STEP)).astype(np.float32)
