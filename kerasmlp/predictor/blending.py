"""How much of an ensemble's output each kind of member gives."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from kerasmlp.predictor.heads import Head

PICKS = 8


def calibrated_loss(head: Head, raw: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> float:
    """Overconfidence raises the loss while a model still improves, and calibration will remove it anyway."""
    head = head.calibrated(raw, targets, weights)
    return head.outcomes(head.link(raw), targets, weights).loss


def shares(head: Head, raws: Mapping[str, np.ndarray], targets: np.ndarray, weights: np.ndarray) -> dict[str, float]:
    """Greedy selection with replacement, on held-out outputs (Caruana et al., 2004). The largest share is first."""
    if len(raws) == 1:
        return dict.fromkeys(raws, 1.0)
    picks: Counter[str] = Counter()
    total = np.zeros_like(next(iter(raws.values())))
    for count in range(1, PICKS + 1):
        best = min(raws, key=lambda name: calibrated_loss(head, (total + raws[name]) / count, targets, weights))
        picks[best] += 1
        total += raws[best]
    return {name: count / picks.total() for name, count in picks.most_common()}
