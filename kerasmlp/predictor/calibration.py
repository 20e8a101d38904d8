"""From logits to probabilities, and temperature scaling (Guo et al., 2017), which calibrates them.

Logits have shape (rows, classes), or (rows, 1) for a binary model, whose one logit is the positive class's.
"""

import numpy as np

MIN_INVERSE_TEMPERATURE = 0.05
MAX_INVERSE_TEMPERATURE = 20.0
MAX_NEWTON_STEPS = 40
# The search ends once a Newton step would be this small, or once the bracket's ends are within this ratio.
MIN_NEWTON_STEP = 1e-4
MIN_BRACKET_RATIO = 1.001
# NumPy reduces over a few classes far faster when each class's column is contiguous in memory.
MAX_COLUMN_MAJOR_CLASSES = 31


def probabilities(logits: np.ndarray) -> np.ndarray:
    """Return the softmax, of shape (rows, classes). A binary model gets two columns."""
    values = _class_logits(logits)
    values -= values.max(axis=1, keepdims=True)
    np.exp(values, out=values)
    values /= values.sum(axis=1, keepdims=True)
    return values


def log_probabilities(logits: np.ndarray) -> np.ndarray:
    """Return the log softmax, of shape (rows, classes). A binary model gets two columns."""
    values = _class_logits(logits)
    values -= values.max(axis=1, keepdims=True)
    values -= np.log(np.exp(values).sum(axis=1, keepdims=True))
    return values


def fit_temperature(logits: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> float:
    """Return the temperature: the divisor of the logits that gives the lowest log loss.

    The loss is convex in the inverse temperature, so Newton's method finds its minimum. A step that would leave the
    bracket around the minimum is replaced by bisection.

    Args:
        logits: Shape (rows, classes) or (rows, 1), from rows that the model did not train on.
        targets: Shape (rows,). The index of each row's class.
        weights: Shape (rows,). The sample weights.
    """
    logits = _class_logits(logits)
    weights = weights / weights.sum()
    # The labels are smoothed by one row's worth, as in Platt scaling, so that a few rows with no mistake among them
    # do not calibrate the model to certainty.
    smoothing = 1 / (len(targets) + 1)
    true_class_logits = logits[np.arange(len(targets)), targets]
    mean_target_logit = weights @ ((1 - smoothing) * true_class_logits + smoothing * logits.mean(axis=1))

    low, high = MIN_INVERSE_TEMPERATURE, MAX_INVERSE_TEMPERATURE
    inverse_temperature = 1.0
    for _ in range(MAX_NEWTON_STEPS):
        # Under the scaled probabilities, the loss's slope is the expected logit less the target's logit, and its
        # curvature is the variance of the logit.
        weighted_logits = probabilities(logits * inverse_temperature) * logits
        expected_logits = weighted_logits.sum(axis=1)
        slope = weights @ expected_logits - mean_target_logit
        curvature = weights @ ((weighted_logits * logits).sum(axis=1) - expected_logits**2)
        if abs(slope) <= MIN_NEWTON_STEP * curvature or high < MIN_BRACKET_RATIO * low:
            break
        if slope > 0:
            high = inverse_temperature
        else:
            low = inverse_temperature
        proposal = inverse_temperature - slope / max(curvature, 1e-12)
        inverse_temperature = proposal if low < proposal < high else np.sqrt(low * high)
    return float(1 / inverse_temperature)


def _class_logits(logits: np.ndarray) -> np.ndarray:
    """Return a float64 copy of shape (rows, classes), which the caller may change in place."""
    if logits.shape[1] == 1:
        # With a zero for the negative class, the softmax of the two logits is the sigmoid of the one.
        logits = np.hstack([np.zeros_like(logits), logits])
    return logits.astype(np.float64, order="F" if logits.shape[1] <= MAX_COLUMN_MAJOR_CLASSES else "C")
