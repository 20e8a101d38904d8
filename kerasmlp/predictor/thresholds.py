"""The probability from which a binary model predicts the positive class."""

import numpy as np

from kerasmlp.errors import UserError
from kerasmlp.predictor.scores import Curve, Outcomes


def choose_threshold(goal: str, validation: Outcomes | None) -> float:
    """Meet a goal such as "recall:0.8", "precision:0.9" or "f1" on the validation rows."""
    curve = validation and Curve.of(validation.confidence[:, 0], validation.targets == 1, validation.weights)
    if not (curve and curve.has_both):
        raise UserError(f"--threshold={goal} takes validation rows of both classes, and this run has none.")
    name, _, wanted = goal.partition(":")
    if name == "f1":
        index = int(curve.f1.argmax())
    elif len(meeting := np.flatnonzero(getattr(curve, name) >= float(wanted))):
        # Of the thresholds that meet the goal, take the one that is best by the other measure.
        index = meeting[0] if name == "recall" else meeting[curve.recall[meeting].argmax()]
    else:
        raise UserError(f"No threshold reaches {goal} on the validation rows; the most is {curve.precision.max():.3f}.")
    # Halfway to the next lower probability, so that rounding moves no validation row across it.
    return float(np.append(curve.thresholds, 0)[index : index + 2].mean())
