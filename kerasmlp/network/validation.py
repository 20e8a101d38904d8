"""Scoring members on their validation rows. It is done in NumPy, which for so little work beats compiling a step."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kerasmlp.network.data import TrainingData
from kerasmlp.network.losses import REGRESSION_LOSSES
from kerasmlp.predictor.heads import Head
from kerasmlp.predictor.member import Member


class HeldOut(NamedTuple):
    """Validation rows of all folds, each predicted by the member that never saw it."""

    # (rows, head's width), before the head's link.
    raw: np.ndarray
    targets: np.ndarray
    weights: np.ndarray


def predict_held_out(data: TrainingData, members: Sequence[Member]) -> HeldOut:
    raws, targets, weights = [], [], []
    for member in members:
        sample = data.validation_sample(member.fold)
        raws += [data.predictor.layer_outputs(member, chunk)[-1] for chunk in sample.chunks]
        targets.append(sample.targets)
        weights.append(sample.weights)
    return HeldOut(np.concatenate(raws), np.concatenate(targets), np.concatenate(weights))


def monitored_loss(head: Head, loss: str | None, held_out: HeldOut) -> float:
    """The loss by which epochs and presets are compared.

    For classes it is the log loss after calibration. Overconfidence raises the plain log loss while a model is still
    improving, and calibration will remove it anyway. For regression it is the `loss` that training lowers.
    """
    raw, targets, weights = held_out
    if loss in (None, "squared_error"):
        head = head.calibrated(raw, targets, weights)
        return head.outcomes(head.link(raw), targets, weights).loss
    standardized = head.standardize(targets)
    predictions = head.standardize(head.link(raw)[:, 0])
    return float(np.average(REGRESSION_LOSSES[loss](standardized, predictions), weights=weights))
