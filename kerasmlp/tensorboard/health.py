"""A network's gradient norm and dead units, in NumPy: TensorFlow would first have to trace or dispatch them."""

import numpy as np

from kerasmlp.predictor import calibration
from kerasmlp.predictor.activations import ACTIVATIONS
from kerasmlp.predictor.heads import Poisson
from kerasmlp.predictor.ops import Ops, Tensor
from kerasmlp.predictor.predictor import Predictor
from kerasmlp.predictor.rows import Rows

# An activation's derivative is taken as a central difference over this distance.
STEP = 1e-5


class _RecordingDerivatives(Ops):
    """Keeps the derivative of each hidden layer's activation, for the backward pass."""

    def __init__(self) -> None:
        self.derivatives: list[np.ndarray] = []

    def activate(self, activation: str, values: Tensor) -> Tensor:
        self.derivatives.append(_derivative(activation, values))
        return super().activate(activation, values)


@np.errstate(all="ignore")
def health(predictor: Predictor, rows: Rows) -> dict[str, float]:
    """Figures of the first member on `rows`. The gradient is that of the mean loss, for the Dense layers."""
    member, head = predictor.members[0], predictor.head
    ops = _RecordingDerivatives()
    *layer_inputs, raw = member.layer_outputs(ops, predictor.prepare(rows))

    # The gradient of the mean loss with respect to the raw outputs, and then to each layer's sums in turn.
    targets = head.training_targets(rows.read_targets()).reshape(-1, 1)
    if classes := len(predictor.schema.classes):
        errors = (calibration.probabilities(raw) - (targets == np.arange(classes)))[:, -head.width :]
    elif isinstance(head, Poisson):
        means = np.exp(raw)
        errors = 2 * (means - targets) * means ** (1 - head.power)
    else:
        errors = 2 * _derivative(head.activation, raw) * (ACTIVATIONS[head.activation](raw) - targets)
    weights = rows.read_weights()
    errors = (errors * weights[:, None] / (weights.sum() or 1)).astype(np.float32)
    squares = 0.0
    for kernel, inputs in reversed(list(zip(member.kernels.values(), layer_inputs, strict=True))):
        squares += np.square(inputs.T @ errors, dtype=np.float64).sum()
        squares += np.square(errors.sum(axis=0), dtype=np.float64).sum()
        if ops.derivatives:
            errors = errors @ kernel.T * ops.derivatives.pop()

    figures = {"gradient_norm": squares**0.5}
    if member.dense_network.activation == "relu":
        for name, outputs in zip(member.kernels, layer_inputs[1:], strict=False):
            figures[f"dead_units/{name}"] = 1 - outputs.any(axis=0).mean()
    return figures


def _derivative(activation: str, values: np.ndarray) -> np.ndarray:
    above, below = (ACTIVATIONS[activation](values + np.float64(step)) for step in (STEP, -STEP))
    return ((above - below) / (2 * STEP)).astype(np.float32)
