"""What the learning curves say, in a plain sentence. Its advice is only ever something that the run has not done."""

import math
from typing import Any

import numpy as np

from kerasmlp.settings.config import Config

# A change in validation loss counts if it is this share of the loss, and this share of the trivial guess's loss.
# The second keeps a nearly perfect model, whose tiny loss can double on one row, from raising an alarm.
SHARE_OF_LOSS = 0.1
SHARE_OF_BASELINE = 0.01
# A slow learner's loss hardly moves, but as much of its progress comes late as early.
SHARE_OF_PROGRESS = 0.15
# Training loss this far below validation loss, as a share of the trivial guess's, is memorised rows.
WIDE_GAP = 0.25
FEWEST_EPOCHS = 3


def diagnose(metrics: dict[str, Any], config: Config) -> tuple[str, bool]:
    """Return the sentence, and whether it calls for action."""
    history, validation = metrics["history"], metrics["validation"]
    if not validation:
        return "With no validation rows, the curves cannot show overfitting or unfinished learning.", False
    if len(history) < FEWEST_EPOCHS:
        return f"It takes {FEWEST_EPOCHS} epochs to tell whether a model overfits or has more to learn.", False
    losses = np.array([row["val_loss"] for row in history])
    baseline, lowest = validation["baseline"]["loss"], int(losses.argmin())
    best = sorted({member["best_epoch"] for member in metrics.get("members") or [metrics]})
    # Where kinds of member differ in their patience, the setting stays open.
    keeps_best = config.patience != 0
    remedy = "a larger --dropout or --weight_decay" if config.model == "mlp" else "a larger --weight_decay"
    # Few validation rows make a noisy curve, which needs a larger change to mean anything.
    least = baseline * max(SHARE_OF_BASELINE, 2 / validation["examples"])
    rise = losses[-max(2, len(losses) // 10) :].min() - losses[lowest]
    if rise > max(least, SHARE_OF_LOSS * losses[lowest]) and history[-1]["loss"] < history[lowest]["loss"]:
        turn = f"The model overfits after epoch {lowest + 1}: validation loss rises while training loss falls."
        if not keeps_best:
            return f"{turn} Keep the best epoch with --patience, or try {remedy}.", True
        if len(best) > 1:
            return f"{turn} Each member kept its own best epoch, from {best[0]} to {best[-1]}.", False
        return f"{turn} The run kept the weights of epoch {best[0]}, which did best.", False
    kept = history[metrics["best_epoch"] - 1]
    if kept["val_loss"] - kept["loss"] > max(WIDE_GAP * baseline, 4 * least, kept["loss"]):
        gap = "The model overfits: it does far better on its training rows than on the validation rows."
        return f"{gap} Try more data, or {remedy}.", True
    late = math.ceil(len(losses) / 4)
    gain, progress = losses[:-late].min() - losses[-1], max(baseline, losses[0]) - losses[-1]
    # More epochs would change nothing for a run that stopped by itself.
    ran_out = len(losses) >= (config.epochs or 0)
    if ran_out and gain > max(least, min(SHARE_OF_LOSS * losses[-1], SHARE_OF_PROGRESS * progress)):
        fall = f"validation loss still fell by {gain / (losses[-1] + gain):.0%} after epoch {len(losses) - late}"
        return f"The model has not finished learning: {fall}. Try --epochs={2 * len(losses)}.", True
    if validation["loss"] > baseline - least:
        return "Validation loss is about that of a trivial guess, or worse. Check the data and --learning_rate.", True
    return "The curves show no clear sign of overfitting or of unfinished learning.", False
