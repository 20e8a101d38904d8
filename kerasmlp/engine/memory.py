"""Refusing a network that would not fit in memory, before anything is built."""

from collections.abc import Sequence
from pathlib import Path

import psutil

from kerasmlp.errors import UserError
from kerasmlp.predictor.network import count_parameters

# Weights, gradients, two optimizer slots, an average, the best epoch, the Keras model and a checkpoint's copies.
BYTES_PER_PARAMETER = 4 * 12
# Each unit's input, output, dropout mask and gradient.
BYTES_PER_ACTIVATION = 4 * 4
# Training rows on the device at one time, unless --slab_mb or a GPU says otherwise.
SLAB_MB = 1024
# Where Linux states a container's limit, under versions 2 and 1 of its control groups.
CGROUP_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))


def free_bytes() -> int:
    limits = [text for path in CGROUP_LIMITS if path.is_file() and (text := path.read_text().strip()).isdecimal()]
    return min(
        [psutil.virtual_memory().available, *(int(text) - psutil.Process().memory_info().rss for text in limits)]
    )


def refuse_if_too_large(
    widths: Sequence[int], looked_up: int, members: int, batch_size: int, free: int, where: str = "memory"
) -> None:
    parameters = members * count_parameters(widths, looked_up)
    needed = parameters * BYTES_PER_PARAMETER + batch_size * sum(widths) * BYTES_PER_ACTIVATION
    if needed > free:
        raise UserError(
            f"Training {parameters:,} parameters in batches of {batch_size:,} needs about {needed / 1e9:,.1f} GB of "
            f"{where}, and {free / 1e9:,.1f} GB is free. Reduce --hidden{', --effort' * (members > 1)} or --batch_size."
        )
