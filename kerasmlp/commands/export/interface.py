"""What an export takes in and gives out, whatever its format."""

import json
from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf

from kerasmlp.model.schema import Schema

# A loaded export: from one array for each input, in order, to its output.
Runtime = Callable[[list[np.ndarray]], np.ndarray]


def input_names(schema: Schema, reserved: str = "") -> list[str]:
    """A table's own column names. One that is `reserved` by the format gains an underscore."""
    names = [column.name for column in schema.columns] or ["inputs"]
    spare = reserved
    while spare in names:
        spare += "_"
    return [spare if name == reserved else name for name in names]


def input_specs(schema: Schema, names: list[str]) -> list[tf.TensorSpec]:
    """The inputs of `model.keras`, under `names`."""
    if not schema.columns:
        return [tf.TensorSpec((None, *schema.input_shape), tf.float32, names[0])]
    return [
        tf.TensorSpec((None, 1), tf.string if column.kind == "category" else tf.float32, name)
        for column, name in zip(schema.columns, names, strict=True)
    ]


def output_name(schema: Schema) -> str:
    return "prediction" if schema.task == "regression" else "probabilities"


def answer(model: keras.Model, inputs: object, schema: Schema) -> dict[str, tf.Tensor]:
    """The model's outputs as a number in the target's units, or a probability for each class."""
    outputs = model(inputs)
    if schema.task == "binary":
        outputs = tf.sigmoid(tf.concat([-outputs, outputs], axis=1))
    elif schema.task == "multiclass":
        outputs = tf.nn.softmax(outputs)
    return {output_name(schema): outputs}


def classes_json(schema: Schema) -> str:
    return json.dumps(schema.classes, ensure_ascii=False)


def renaming(schema: Schema, names: list[str], reason: str) -> list[str]:
    """A line that lists the columns whose inputs have other `names`, if there are any."""
    changes = [f"{old!r} is {new!r}" for old, new in zip(input_names(schema), names, strict=True) if old != new]
    return [f"{reason}: {', '.join(changes)}"] if changes else []
