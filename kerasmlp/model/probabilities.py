"""From logits to probabilities and classes, and the temperature that calibrates them."""

import numpy as np

SHARPNESS_LIMITS = (0.05, 20.0)


def class_logits(logits: np.ndarray) -> np.ndarray:
    """Give a binary model's one logit a zero for the other class: the softmax of the two is the sigmoid."""
    logits = logits.astype(np.float64)
    return np.hstack([np.zeros_like(logits), logits]) if logits.shape[1] == 1 else logits


def log_probabilities(logits: np.ndarray) -> np.ndarray:
    shifted = class_logits(logits)
    shifted -= shifted.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))


def probabilities(logits: np.ndarray) -> np.ndarray:
    """A column for each class, also for a binary model."""
    return np.exp(log_probabilities(logits))


def predicted_classes(logits: np.ndarray, threshold: float = 0.5) -> np.ndarray:
    if logits.shape[1] > 1:
        return logits.argmax(axis=1)
    return (probabilities(logits)[:, 1] >= threshold).astype(np.int64)


def fit_temperature(logits: np.ndarray, targets: np.ndarray) -> float:
    """Return the divisor of the logits that gives the lowest log loss."""
    logits = class_logits(logits)
    # Doubt one label's worth, as Platt scaling does: a few rows with no mistake must not yield certainty.
    doubt = 1 / (len(targets) + 1)
    wanted = (1 - doubt) * logits[np.arange(len(targets)), targets].mean() + doubt * logits.mean()
    # The loss is convex in 1 / temperature, and lowest where the expected logit equals the wanted one.
    low, high = SHARPNESS_LIMITS
    sharpness = 1.0
    for _ in range(40):
        shares = probabilities(logits * sharpness)
        expected = (shares * logits).sum(axis=1)
        slope = expected.mean() - wanted
        curvature = ((shares * logits**2).sum(axis=1) - expected**2).mean()
        if abs(slope) <= 1e-6 * curvature:
            break
        low, high = (low, sharpness) if slope > 0 else (sharpness, high)
        newton = sharpness - slope / max(curvature, 1e-12)
        sharpness = newton if low < newton < high else np.sqrt(low * high)
    return float(1 / sharpness)
