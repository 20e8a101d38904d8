"""From logits to probabilities, and the temperature that calibrates them."""

import numpy as np

SHARPNESS_LIMITS = (0.05, 20.0)


def class_logits(logits: np.ndarray) -> np.ndarray:
    """Give a binary model's one logit a zero for the other class: the softmax of the two is the sigmoid."""
    both = np.hstack([np.zeros_like(logits), logits]) if logits.shape[1] == 1 else logits
    # NumPy reduces a few classes far faster when each is a run of its own in memory.
    return both.astype(np.float64, order="F" if both.shape[1] < 32 else "C")


def log_probabilities(logits: np.ndarray) -> np.ndarray:
    shifted = class_logits(logits)
    shifted -= shifted.max(axis=1, keepdims=True)
    shifted -= np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    return shifted


def probabilities(logits: np.ndarray) -> np.ndarray:
    """A column for each class, also for a binary model."""
    odds = class_logits(logits)
    odds -= odds.max(axis=1, keepdims=True)
    np.exp(odds, out=odds)
    odds /= odds.sum(axis=1, keepdims=True)
    return odds


def fit_temperature(logits: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> float:
    """Return the divisor of the logits that gives the lowest log loss."""
    logits, shares = class_logits(logits), weights / weights.sum()
    # Doubt one label's worth, as Platt scaling does: a few rows with no mistake must not yield certainty.
    doubt = 1 / (len(targets) + 1)
    wanted = shares @ ((1 - doubt) * logits[np.arange(len(targets)), targets] + doubt * logits.mean(axis=1))
    # The loss is convex in 1 / temperature, and lowest where the expected logit equals the wanted one.
    low, high = SHARPNESS_LIMITS
    sharpness = 1.0
    for _ in range(40):
        weighted = probabilities(logits * sharpness) * logits
        expected = weighted.sum(axis=1)
        slope = shares @ expected - wanted
        curvature = shares @ ((weighted * logits).sum(axis=1) - expected**2)
        if abs(slope) <= 1e-4 * curvature or high < 1.001 * low:
            break
        low, high = (low, sharpness) if slope > 0 else (sharpness, high)
        newton = sharpness - slope / max(curvature, 1e-12)
        sharpness = newton if low < newton < high else np.sqrt(low * high)
    return float(1 / sharpness)
