"""How much of an ensemble's output each preset gives, and the temperature of their mean."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from kerasmlp.network.data import TrainingData
from kerasmlp.network.validation import (
    HeldOut,
    calibrated_head,
    calibrated_outcomes,
    monitored_losses,
    predict_held_out,
)
from kerasmlp.predictor.member import Member
from kerasmlp.predictor.predictor import Predictor

PICKS = 8
# By preset, its share of the output.
Shares = dict[str, float]


def blend_shares(presets: Sequence[str], loss_of: Callable[[Shares], float]) -> Shares:
    """Ensemble selection (Caruana et al., 2004): pick presets greedily, with replacement, to lower a held-out loss.

    Returns:
        The share of each preset that was picked at all, largest first.
    """
    if len(presets) == 1:
        return dict.fromkeys(presets, 1.0)
    picks: Counter[str] = Counter()

    def shares_of(counts: Counter[str]) -> Shares:
        return {preset: count / counts.total() for preset, count in counts.most_common()}

    for _ in range(PICKS):
        picks[min(presets, key=lambda preset: loss_of(shares_of(picks + Counter([preset]))))] += 1
    return shares_of(picks)


class Blender:
    """Weights the presets, and calibrates their mean, on rows that the members did not train on.

    Args:
        data: The run's rows.
        members: By preset, its member for each fold.
    """

    def __init__(self, data: TrainingData, members: Mapping[str, Sequence[Member]]) -> None:
        self.data = data
        self.members = members
        self.held_out = {}
        if data.splits.count and not data.splits.is_validation_trained_on:
            self.held_out = {preset: predict_held_out(data, own) for preset, own in members.items()}
        self._fold_losses: dict[frozenset, np.ndarray] = {}

    def predictor(self, without_fold: int | None = None) -> Predictor:
        """The model, as all validation rows would have it or all but those of one fold."""
        head, shares = self.data.predictor.head, dict.fromkeys(self.members, 1 / len(self.members))
        if self.held_out:
            shares = blend_shares(list(self.members), lambda shares: self._loss(shares, without_fold))
            head = calibrated_head(self.data, self._blend(shares).without(without_fold))
        members = []
        for preset, share in shares.items():
            members += [replace(member, share=share / len(self.members[preset])) for member in self.members[preset]]
        return replace(self.data.predictor, head=head, members=tuple(members))

    def _blend(self, shares: Shares) -> HeldOut:
        raw = np.sum([self.held_out[preset].raw * share for preset, share in shares.items()], axis=0)
        return next(iter(self.held_out.values()))._replace(raw=raw)

    def _loss(self, shares: Shares, without_fold: int | None) -> float:
        # The searches without each fold try mostly the same shares, so each one's losses are kept.
        key = frozenset(shares.items())
        if key not in self._fold_losses:
            head, loss, blend = self.data.predictor.head, self.data.recipe.presets[0].loss, self._blend(shares)
            self._fold_losses[key] = blend.fold_totals(
                monitored_losses(head, loss, calibrated_outcomes(self.data, blend))
            )
        losses = self._fold_losses[key]
        return float(losses[np.arange(len(losses)) != without_fold].sum())
