"""How much of an ensemble's output each preset gives."""

from collections import Counter
from collections.abc import Callable, Mapping

import numpy as np

PICKS = 8


def blend_shares(raws: Mapping[str, np.ndarray], loss_of: Callable[[np.ndarray], float]) -> dict[str, float]:
    """Ensemble selection (Caruana et al., 2004): pick presets greedily, with replacement, to lower a held-out loss.

    Args:
        raws: By preset, its raw outputs on the validation rows.
        loss_of: The loss of such outputs.

    Returns:
        The share of each preset that was picked at all, largest first.
    """
    if len(raws) == 1:
        return dict.fromkeys(raws, 1.0)
    picks: Counter[str] = Counter()
    total = np.zeros_like(next(iter(raws.values())))
    for count in range(1, PICKS + 1):
        losses = {preset: loss_of((total + raw) / count) for preset, raw in raws.items()}
        best = min(losses, key=losses.__getitem__)
        picks[best] += 1
        total += raws[best]
    return {preset: count / PICKS for preset, count in picks.most_common()}
