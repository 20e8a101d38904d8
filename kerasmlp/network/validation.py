"""Scoring members on their validation rows. It is done in NumPy, which for so little work beats compiling a step."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kerasmlp.network.data import TrainingData
from kerasmlp.network.losses import REGRESSION_LOSSES
from kerasmlp.predictor.heads import LOG_LINK_HEADS, Head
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


def calibrated_head(data: TrainingData, held_out: HeldOut) -> Head:
    """The run's head after temperature scaling, where that can help.

    A linear model whose penalty was chosen by its held-out loss is calibrated already. A temperature from the few
    validation rows would only add their noise.
    """
    head = data.predictor.head
    preset = data.recipe.presets[0]
    if data.splits.is_validation_trained_on or (preset.l2_penalty and not preset.label_smoothing):
        return head
    return head.calibrated(held_out.raw, held_out.targets, held_out.weights)


def calibrated_outcomes(data: TrainingData, held_out: HeldOut) -> Outcomes:
    """The outcomes after calibration, as a saved model would have them.

    Before it, overconfidence raises the log loss of a model that is still improving, and label smoothing raises it too.
    """
    head = calibrated_head(data, held_out)
    return head.outcomes(head.link(held_out.raw), held_out.targets, held_out.weights)


def is_scored_loss(loss: str) -> bool:
    """Whether a regression's training lowers the very loss that its scores have."""
    return loss in ("squared_error", *LOG_LINK_HEADS)


def monitored_losses(head: Head, loss: str | None, outcomes: Outcomes) -> np.ndarray:
    """(rows,): the losses by which epochs and presets are compared. A regression's are those that training lowers."""
    if not loss or is_scored_loss(loss):
        return outcomes.losses
    return np.asarray(REGRESSION_LOSSES[loss](head.standardize(outcomes.targets), head.standardize(outcomes.predicted)))
