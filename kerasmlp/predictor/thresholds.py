"""Decision threshold tuning: the probability from which a binary model predicts the positive class."""

import numpy as np

from kerasmlp.errors import UserError
from kerasmlp.predictor.scores import Outcomes, ThresholdCurve


def choose_threshold(goal: str, validation: Outcomes | None) -> float:
    """Return the threshold that best meets a goal on the validation rows.

    Args:
        goal: "f1" for the highest F1, or a minimum such as "recall:0.8" or "precision:0.9".
        validation: A binary model's outcomes on the validation rows, if the run has any.

    Raises:
        UserError: If there are no validation rows of both classes, or no threshold meets the goal.
    """
    curve = None
    if validation:
        curve = ThresholdCurve.from_ranking(validation.confidence[:, 0], validation.targets == 1, validation.weights)
    if curve is None or not curve.has_both_classes:
        raise UserError(f"--threshold={goal} takes validation rows of both classes, and this run has none.")
    index = _best_index(goal, curve)
    # The threshold lies halfway to the next lower probability, so that rounding moves no validation row across it.
    next_lower = curve.thresholds[index + 1] if index + 1 < len(curve.thresholds) else 0.0
    return float((curve.thresholds[index] + next_lower) / 2)


def _best_index(goal: str, curve: ThresholdCurve) -> int:
    metric, _, minimum = goal.partition(":")
    if metric == "f1":
        return int(curve.f1.argmax())
    reached = curve.recall if metric == "recall" else curve.precision
    candidates = np.flatnonzero(reached >= float(minimum))
    if not len(candidates):
        raise UserError(f"No threshold reaches {goal} on the validation rows; the most is {curve.precision.max():.3f}.")
    if metric == "recall":
        # The highest threshold with enough recall lets in the fewest false positives.
        return int(candidates[0])
    return int(candidates[curve.recall[candidates].argmax()])
