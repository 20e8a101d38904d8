"""Scoring members on their validation rows. It is done in NumPy, which for so little work beats compiling a step."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kerasmlp.network.data import TrainingData
from kerasmlp.network.losses import REGRESSION_LOSSES
from kerasmlp.predictor.heads import Head
from kerasmlp.predictor.member import Member
from kerasmlp.predictor.scores import Outcomes


class HeldOut(NamedTuple):
    """Validation rows of all folds, each predicted by the member that never saw it."""

    # (rows, head's width), before the head's link.
    raw: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    folds: np.ndarray

    def without(self, fold: int | None) -> "HeldOut":
        return HeldOut(*(values[self.folds != fold] for values in self))

    def fold_totals(self, losses: np.ndarray) -> np.ndarray:
        """(folds,): each fold's part of the weighted mean of `losses`."""
        return np.bincount(self.folds, losses * self.weights) / self.weights.sum()


def predict_held_out(data: TrainingData, members: Sequence[Member]) -> HeldOut:
    raws, targets, weights, folds = [], [], [], []
    for member in members:
        sample = data.validation_sample(member.fold)
        raws += [data.predictor.layer_outputs(member, chunk)[-1] for chunk in sample.chunks]
        targets.append(sample.targets)
        weights.append(sample.weights)
        folds.append(np.full(len(sample.targets), member.fold))
    return HeldOut(*map(np.concatenate, (raws, targets, weights, folds)))


def calibrated_outcomes(head: Head, held_out: HeldOut) -> Outcomes:
    """The outcomes after calibration, as a saved model would have them.

    Before it, overconfidence raises the log loss of a model that is still improving, and label smoothing raises it too.
    """
    raw, targets, weights, _ = held_out
    head = head.calibrated(raw, targets, weights)
    return head.outcomes(head.link(raw), targets, weights)


def monitored_losses(head: Head, loss: str | None, outcomes: Outcomes) -> np.ndarray:
    """(rows,): the losses by which epochs and presets are compared. A regression's are those that training lowers."""
    if loss in (None, "squared_error"):
        return outcomes.losses
    return np.asarray(REGRESSION_LOSSES[loss](head.standardize(outcomes.targets), head.standardize(outcomes.predicted)))
