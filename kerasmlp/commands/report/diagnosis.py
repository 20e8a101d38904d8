"""What the learning curves say, in a plain sentence. Its advice is only ever something that the run has not done.

The baseline loss is the validation loss of a model that ignores its input.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from kerasmlp.settings.config import Config

MIN_EPOCHS = 3
# A change in validation loss counts only if it is over both of these shares. The second keeps a nearly perfect model,
# whose tiny loss can double on one row, from raising an alarm.
MIN_CHANGE_OF_LOSS = 0.1
MIN_CHANGE_OF_BASELINE = 0.01
# Few validation rows make a noisy curve, so a change must also be over the baseline loss of this many rows.
MIN_CHANGE_IN_ROWS = 2
# A slow learner's loss hardly moves, so a late fall also counts if it is this share of all the progress made.
MIN_LATE_SHARE_OF_PROGRESS = 0.15
# The model has memorised rows if its generalisation gap is over this share of the baseline loss, and over this many
# times the smallest change that counts.
MIN_GAP_OF_BASELINE = 0.25
MIN_GAP_IN_CHANGES = 4


class Diagnosis(NamedTuple):
    """A sentence about the learning curves, and whether the user should act on it."""

    sentence: str
    needs_action: bool


def diagnose(metrics: dict[str, Any], config: Config) -> Diagnosis:
    """Look for overfitting, then for unfinished learning, and then for a model that learned nothing.

    Args:
        metrics: The contents of the run's metrics.json.
        config: The run's settings.
    """
    validation = metrics["validation"]
    if not validation:
        sentence = "With no validation rows, the curves cannot show overfitting or unfinished learning."
        return Diagnosis(sentence, needs_action=False)
    if len(metrics["history"]) < MIN_EPOCHS:
        sentence = f"It takes {MIN_EPOCHS} epochs to tell whether a model overfits or has more to learn."
        return Diagnosis(sentence, needs_action=False)

    for check in (_rising_validation_loss, _generalisation_gap, _unfinished_learning):
        diagnosis = check(metrics, config)
        if diagnosis is not None:
            return diagnosis
    if validation["loss"] > _baseline_loss(metrics) - _min_change(metrics):
        sentence = "Validation loss is about that of a trivial guess, or worse. Check the data and --learning_rate."
        return Diagnosis(sentence, needs_action=True)
    return Diagnosis("The curves show no clear sign of overfitting or of unfinished learning.", needs_action=False)


def kept_epochs(metrics: dict[str, Any]) -> list[int]:
    """Return the distinct epochs, counted from 1 and sorted, whose weights the run's members kept."""
    # The curves are those of a run's first fit.
    members = metrics.get("before_refit", metrics).get("members")
    if not members:
        return [metrics["best_epoch"]]
    return sorted({member["best_epoch"] for member in members})


def _rising_validation_loss(metrics: dict[str, Any], config: Config) -> Diagnosis | None:
    history = metrics["history"]
    losses = _validation_losses(metrics)
    best_index = int(losses.argmin())
    # One bad epoch at the end is noise, so the loss must stay up for the last tenth of the run.
    final_epochs = max(2, len(losses) // 10)
    rise = losses[-final_epochs:].min() - losses[best_index]
    validation_rose = rise > max(_min_change(metrics), MIN_CHANGE_OF_LOSS * losses[best_index])
    training_fell = history[-1]["loss"] < history[best_index]["loss"]
    if not (validation_rose and training_fell):
        return None

    finding = f"The model overfits after epoch {best_index + 1}: validation loss rises while training loss falls."
    # Only 0 turns early stopping off. The setting is None where an ensemble's presets differ in their patience.
    if config.patience == 0:
        advice = f"Keep the best epoch with --patience, or try {_regularisation_advice(config, metrics)}."
        return Diagnosis(f"{finding} {advice}", needs_action=True)
    kept = kept_epochs(metrics)
    if len(kept) > 1:
        reassurance = f"Each member kept its own best epoch, from {kept[0]} to {kept[-1]}."
    else:
        reassurance = f"The run kept the weights of epoch {kept[0]}, which did best."
    return Diagnosis(f"{finding} {reassurance}", needs_action=False)


def _generalisation_gap(metrics: dict[str, Any], config: Config) -> Diagnosis | None:
    kept = metrics["history"][metrics["best_epoch"] - 1]
    gap = kept["val_loss"] - kept["loss"]
    min_gap = max(MIN_GAP_OF_BASELINE * _baseline_loss(metrics), MIN_GAP_IN_CHANGES * _min_change(metrics))
    if gap > min_gap and gap > kept["loss"]:
        finding = "The model overfits: it does far better on its training rows than on the validation rows."
        return Diagnosis(f"{finding} Try more data, or {_regularisation_advice(config, metrics)}.", needs_action=True)
    return None


def _unfinished_learning(metrics: dict[str, Any], config: Config) -> Diagnosis | None:
    losses = _validation_losses(metrics)
    epochs = len(losses)
    if config.epochs and epochs < config.epochs:
        # More epochs would change nothing for a run that stopped early.
        return None
    last_quarter_start = epochs - math.ceil(epochs / 4)
    final_loss = losses[-1]
    late_fall = losses[:last_quarter_start].min() - final_loss
    progress = max(_baseline_loss(metrics), losses[0]) - final_loss
    min_fall = min(MIN_CHANGE_OF_LOSS * final_loss, MIN_LATE_SHARE_OF_PROGRESS * progress)
    if late_fall > max(_min_change(metrics), min_fall):
        relative_fall = late_fall / (final_loss + late_fall)
        finding = f"validation loss still fell by {relative_fall:.0%} after epoch {last_quarter_start}"
        sentence = f"The model has not finished learning: {finding}. Try --epochs={2 * epochs}."
        return Diagnosis(sentence, needs_action=True)
    return None


def _validation_losses(metrics: dict[str, Any]) -> np.ndarray:
    return np.array([epoch["val_loss"] for epoch in metrics["history"]])


def _baseline_loss(metrics: dict[str, Any]) -> float:
    return metrics["validation"]["baseline"]["loss"]


def _min_change(metrics: dict[str, Any]) -> float:
    """Return the smallest change in validation loss that is more than noise."""
    share = max(MIN_CHANGE_OF_BASELINE, MIN_CHANGE_IN_ROWS / metrics["validation"]["examples"])
    return _baseline_loss(metrics) * share


def _regularisation_advice(config: Config, metrics: dict[str, Any]) -> str:
    if any("--backbone" in caveat for caveat in metrics.get("caveats", ())):
        return "a pretrained --backbone"
    if config.has_own_model:
        return "more regularisation in your model"
    return "a larger --dropout or --weight_decay" if config.model == "mlp" else "a larger --weight_decay"
