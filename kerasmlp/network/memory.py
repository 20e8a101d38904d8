"""Refusing a network that would not fit in memory, before anything is built."""

from kerasmlp.errors import UserError
from kerasmlp.network.data import TrainingData
from kerasmlp.network.initialization import NetworkSize
from kerasmlp.predictor.member import count_parameters

# Weights, gradients, two optimizer slots, an average, the best epoch, the saved model and a checkpoint's copies.
BYTES_PER_PARAMETER = 4 * 12
# Each unit's input, output, dropout mask and gradient.
BYTES_PER_ACTIVATION = 4 * 4


def refuse_if_too_large(data: TrainingData, sizes: dict[str, NetworkSize], free: int, where: str = "memory") -> None:
    """Raise a UserError unless all the recipe's members, whose `sizes` are given by preset, fit in `free` bytes."""
    folds = max(1, data.splits.count)
    parameters = activations = batch_size = 0
    for hyperparameters, size in zip(data.recipe.presets, sizes.values(), strict=False):
        batch_size = min(hyperparameters.batch_size, data.store.count)
        parameters += folds * count_parameters(*size)
        activations += folds * batch_size * sum(size.widths)
    needed = parameters * BYTES_PER_PARAMETER + activations * BYTES_PER_ACTIVATION
    if needed > free:
        flags = "--hidden, --effort" if folds * len(sizes) > 1 else "--hidden"
        raise UserError(
            f"Training {parameters:,} parameters in batches of {batch_size:,} needs about {needed / 1e9:,.1f} GB of "
            f"{where}, and {free / 1e9:,.1f} GB is free. Reduce {flags} or --batch_size."
        )
