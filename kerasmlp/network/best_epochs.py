"""The callback that keeps an epoch's weights for each member of an ensemble."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from kerasmlp.network.epoch_scores import EpochScores
from kerasmlp.predictor.ops import Arrays
from kerasmlp.runs.checkpoints import NetworkState


class BestEpochs(keras.callbacks.Callback):
    """Each member keeps the epoch that did best on the *other* folds.

    Its own fold will score it. An epoch that was chosen on those rows would be partly chosen for its luck with them.

    Args:
        scores: The callback that validates, which must come before this one.
        read_weights: Returns the present weights, each with a leading axis for the members.
        state: Where a checkpoint left off.
    """

    def __init__(self, scores: EpochScores, read_weights: Callable[[], Arrays], state: NetworkState) -> None:
        super().__init__()
        self.scores = scores
        self.read_weights = read_weights
        members = len(scores.network.folds)
        self.best_weights = state.best_weights
        # Counted from 1.
        self.epochs = np.array(state.member_epochs or [0] * members)
        self.losses = np.array(state.member_losses or [np.inf] * members)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        losses = np.array(self.scores.other_folds_losses)
        is_better = losses < self.losses
        if not is_better.any():
            return
        self.epochs[is_better], self.losses[is_better] = epoch + 1, losses[is_better]
        weights = self.read_weights()
        for name, earlier in self.best_weights.items():
            weights[name] = np.where(is_better.reshape(-1, *[1] * (earlier.ndim - 1)), weights[name], earlier)
        self.best_weights = weights
