"""The learning rate's course over a run."""

import math
from typing import Any

import keras
import numpy as np

WARM_UP_SHARE = 0.05


@keras.saving.register_keras_serializable("kerasmlp")
class WarmUpAndDecay(keras.optimizers.schedules.LearningRateSchedule):
    """A short linear warm-up, and then a decay that would reach 0 after the last step.

    Keras has a warm-up only for its cosine decay, and starts it from a rate of 0, which wastes a step of a short run.

    Args:
        peak: The highest learning rate.
        steps: The length of the run.
        shape: "linear" or "cosine".
    """

    def __init__(self, peak: float, steps: int, shape: str) -> None:
        self.peak = peak
        self.steps = steps
        self.shape = shape

    def __call__(self, step: Any) -> Any:
        return self._rate(keras.ops, keras.ops.cast(step, "float32"))

    def at(self, step: int) -> float:
        """The rate at a step, worked out on the host."""
        return float(self._rate(np, step))

    def get_config(self) -> dict[str, Any]:
        return {"peak": self.peak, "steps": self.steps, "shape": self.shape}

    def _rate(self, ops: Any, step: Any) -> Any:
        warm_up = math.floor(WARM_UP_SHARE * self.steps)
        progress = ops.maximum(step - warm_up, 0.0) / (self.steps - warm_up)
        decay = 1 - progress if self.shape == "linear" else (1 + ops.cos(math.pi * progress)) / 2
        return self.peak * ops.minimum((step + 1) / (warm_up + 1), decay)
