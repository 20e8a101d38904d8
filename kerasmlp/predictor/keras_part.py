"""The parts of a model that NumPy cannot run: a user's own network, and a pretrained backbone.

TensorFlow is imported when such a part is first used, and not before.
"""

import importlib
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from kerasmlp.errors import UserError, require_extra
from kerasmlp.predictor.encoders import Encoded
from kerasmlp.predictor.ops import Arrays, Ops, Tensor
from kerasmlp.startup import start_tensorflow

# A network may hold many activations for each value of its input, so it is given only so many values at once.
VALUES_PER_CALL = 2**21
PICTURES_PER_CALL = 16
# The user's layers and functions, by name, as `keras.models.load_model` takes them.
CustomObjects = Mapping[str, Any]


class KerasPart:
    """A Keras model as a function of NumPy arrays.

    Args:
        source: The model, or the .keras file to load it from on first use.
        custom_objects: What loading it needs.
    """

    def __init__(self, source: Any, custom_objects: CustomObjects | None = None) -> None:
        self.source = source
        self.custom_objects = dict(custom_objects or {})

    @cached_property
    def model(self) -> Any:
        return load_model(self.source, self.custom_objects) if isinstance(self.source, Path) else self.source

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        size = max(1, VALUES_PER_CALL // inputs[0].size)
        chunks = (inputs[start : start + size].astype(np.float32) for start in range(0, len(inputs), size))
        return np.concatenate([self._traced(chunk).numpy() for chunk in chunks])

    def __getstate__(self) -> dict[str, Any]:
        return {"source": self.source, "custom_objects": self.custom_objects}

    @cached_property
    def _traced(self) -> Callable[[np.ndarray], Any]:
        return self._function(batch_size=None, jit_compile=False)

    def _function(self, batch_size: int | None, jit_compile: bool) -> Callable[[np.ndarray], Any]:
        model = self.model
        import tensorflow as tf

        def predict(inputs: tf.Tensor) -> tf.Tensor:
            return model(inputs, training=False)

        signature = [tf.TensorSpec((batch_size, *model.input_shape[1:]), tf.float32)]
        return tf.function(predict, input_signature=signature, jit_compile=jit_compile, autograph=False)


class Backbone(KerasPart):
    """A frozen picture model. It always gets batches of one size, so that it is traced and compiled only once."""

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        features = []
        for start in range(0, len(inputs), PICTURES_PER_CALL):
            pictures = inputs[start : start + PICTURES_PER_CALL]
            batch = np.resize(pictures, (PICTURES_PER_CALL, *pictures.shape[1:])).astype(np.float32)
            features.append(self._traced(batch).numpy()[: len(pictures)])
        return np.concatenate(features)

    @cached_property
    def _traced(self) -> Callable[[np.ndarray], Any]:
        # On a CPU, XLA nearly doubles the speed of a transformer, whose only convolution cuts the picture into
        # patches. It slows a convolutional network down.
        convolutions = sum(len(weight.shape) == 4 for weight in self.model.weights)
        import tensorflow as tf

        return self._function(PICTURES_PER_CALL, convolutions <= 1 and not tf.config.get_visible_devices("GPU"))


@dataclass(frozen=True)
class KerasNetwork:
    """A user's own network, in the place of a `DenseNetwork`. Its `part` takes flat features and gives raw outputs."""

    part: KerasPart
    # The number of features and of outputs.
    widths: list[int]
    parameters: int
    # For `describe`: each layer's name, type, output shape and number of parameters.
    layer_rows: list[list[str]]
    # For TensorBoard, while it trains.
    weights: Arrays = field(default_factory=dict)

    @property
    def kernels(self) -> Arrays:
        return {}

    def layer_outputs(self, ops: Ops, encoded: Encoded) -> list[Tensor]:
        (features,) = encoded.features
        return [features, ops.call_keras(self.part, features)]


def load_model(path: Path, custom_objects: CustomObjects | None = None) -> Any:
    """Open a .keras file in Keras's safe mode, which runs no code from it."""
    start_tensorflow()
    import keras

    try:
        with zipfile.ZipFile(path) as archive:
            config = archive.read("config.json")
    except (OSError, zipfile.BadZipFile, KeyError):
        raise UserError(f"{path} is missing or damaged, or is not a Keras model.") from None
    if b'"keras_hub.' in config:
        require_extra("backbone", "keras_hub")
        importlib.import_module("keras_hub")
    try:
        return keras.models.load_model(path.absolute(), custom_objects=dict(custom_objects or {}), safe_mode=True)
    except (TypeError, ValueError) as error:
        causes = [line for line in str(error).splitlines() if "Could not locate" in line] or [str(error)]
        cause = causes[-1].removeprefix("Exception encountered: ").partition(". ")[0].partition("\n")[0][:200]
        raise UserError(
            f"Keras cannot load {path}: {cause}. If it has layers of your own, name the file that defines them with "
            "--model=FILE.py, or give kerasmlp.load their classes as custom_objects."
        ) from None
