"""The callback that turns Keras's logs into a row of the run's history, with the validation scores."""

import time
from typing import Any

import keras
import numpy as np

from kerasmlp.errors import Diverged
from kerasmlp.network.context import NetworkInTraining
from kerasmlp.network.data import TrainingData
from kerasmlp.network.losses import PLAIN_LOSS
from kerasmlp.network.validation import calibrated_outcomes, is_scored_loss, monitored_losses, predict_held_out
from kerasmlp.predictor.heads import Poisson
from kerasmlp.predictor.member import Member
from kerasmlp.training.schedules import WarmUpAndDecay
from kerasmlp.training.strategies import Cluster


class EpochScores(keras.callbacks.Callback):
    """It comes first among the callbacks, so the others find its figures in their logs.

    It stops a run whose loss or weights are no longer finite, before they can reach a checkpoint.
    """

    def __init__(self, network: NetworkInTraining, data: TrainingData, cluster: Cluster) -> None:
        super().__init__()
        self.network = network
        self.data = data
        self.cluster = cluster
        self.head = data.predictor.head
        self.has_validation = bool(data.splits.count) and not network.is_probe
        # The name under which the logs hold the mean of `validation.monitored_losses`.
        loss = network.hyperparameters.loss
        self.monitor = "val_calibrated_loss"
        if loss:
            self.monitor = "val_loss" if is_scored_loss(loss) else f"val_{loss}"
        # For each fold, the part of the latest monitored loss that comes from the other folds.
        self.other_folds_losses: list[float] = []

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self.started = time.perf_counter()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        seconds = time.perf_counter() - self.started + (self.data.projection_seconds if epoch == 0 else 0.0)
        with np.errstate(all="ignore"):
            members = self.network.current_members()
            row = {"epoch": epoch + 1, "seconds": seconds, **self.training_scores(logs, members)}
            if self.has_validation:
                # Every worker takes the chief's scores, so that all of them stop at the same epoch.
                own = self._validation_scores(members) if self.cluster.is_chief else None
                scores, self.other_folds_losses = self.cluster.exchange(own)[0]
                row |= scores
        row["learning_rate"] = self.last_learning_rate(epoch)
        weights = [array for member in members for array in member.weights.values()]
        if not all(np.isfinite(values).all() for values in [np.array(list(row.values())), *weights]):
            raise Diverged(
                f"Training diverged in epoch {epoch + 1}: the loss or the weights became NaN or infinite. Start a new "
                f"run with a --learning_rate well below {self.network.hyperparameters.learning_rate:g}."
            )
        self.network.history.append(row)
        logs.update({name: value for name, value in row.items() if name != "epoch"})

    def training_scores(self, logs: dict[str, Any], members: list[Member]) -> dict[str, float]:
        # The compiled loss is the sum over the members.
        loss = logs.pop(PLAIN_LOSS, logs["loss"] / len(self.network.folds))
        if self.head.task != "regression":
            return {"loss": loss, "accuracy": logs["accuracy"]}
        # The network's targets were scaled to a standard deviation of 1.
        loss *= (self.head.scale * self.head.raw_spread) ** 2
        if isinstance(self.head, Poisson):
            return {"loss": logs.pop("deviance") * self.head.scale ** (2 - self.head.power), "rmse": loss**0.5}
        return {"loss": loss, "rmse": loss**0.5}

    def _validation_scores(self, members: list[Member]) -> tuple[dict[str, float], list[float]]:
        held_out = predict_held_out(self.data, members)
        outcomes = calibrated_outcomes(self.data, held_out)
        scores = {"val_loss": outcomes.loss, f"val_{self.head.metric}": getattr(outcomes, self.head.metric)}
        totals = held_out.fold_totals(monitored_losses(self.head, self.network.hyperparameters.loss, outcomes))
        if self.network.hyperparameters.patience:
            scores.setdefault(self.monitor, float(totals.sum()))
        return scores, (totals.sum() - totals).tolist()

    def last_learning_rate(self, epoch: int) -> float:
        hyperparameters, steps = self.network.hyperparameters, self.params["steps"]
        if hyperparameters.schedule == "constant":
            # A callback may have changed it. Through text, float32's 0.001 stays 0.001.
            return float(str(self.model.optimizer.learning_rate.numpy()))
        schedule = WarmUpAndDecay(
            hyperparameters.learning_rate, hyperparameters.epochs * steps, hyperparameters.schedule
        )
        return schedule.at((epoch + 1) * steps - 1)
