"""`model.keras`: a trained model as a Keras model of stock layers, which takes raw values and plain Keras loads."""

import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np

from kerasmlp.errors import UserError
from kerasmlp.models import build_mlp
from kerasmlp.network.losses import REGRESSION_LOSSES
from kerasmlp.network.policy import dtype_policy
from kerasmlp.predictor.encoders.pixels import PixelScaling
from kerasmlp.predictor.heads import LOG_LINK_HEADS
from kerasmlp.predictor.keras_part import CustomObjects, KerasNetwork, KerasPart, load_model
from kerasmlp.predictor.ops import Ops, Tensor
from kerasmlp.predictor.predictor import Predictor
from kerasmlp.runs import archives, files

# For users who train the saved model further. Its inputs and targets are in their own units, whatever their size, so
# each step's length is bounded. Plain SGD has no state, which would triple the file.
FINE_TUNING = {"learning_rate": 0.01, "global_clipnorm": 1.0}


class SymbolicOps(Ops):
    """Builds a functional Keras model. Each kernel and table becomes a stock layer's weights.

    Args:
        prefix: Put before the Dense layers' names, which must differ between an ensemble's members.
    """

    math = keras.ops

    def __init__(self, prefix: str = "") -> None:
        self.prefix = prefix

    def to_float(self, values: Tensor) -> Tensor:
        return keras.ops.cast(values, "float32")

    def lookup(self, table: np.ndarray, codes: Tensor) -> Tensor:
        return _applied(keras.layers.Embedding(*table.shape, embeddings_initializer="zeros"), codes, table)

    def embedding_bag(self, table: np.ndarray, codes: Tensor, amounts: Tensor) -> Tensor:
        """With no `codes`, the amounts are a dense matrix with a column for each entry of the table."""
        if codes is None:
            return self.dense("sparse_table", amounts, table, None)
        return super().embedding_bag(table, codes, amounts)

    def dense(self, name: str, inputs: Tensor, kernel: np.ndarray, bias: np.ndarray | None) -> Tensor:
        layer = keras.layers.Dense(kernel.shape[1], None, bias is not None, "zeros", name=self.prefix + name)
        return _applied(layer, inputs, kernel) if bias is None else _applied(layer, inputs, kernel, bias)

    def call_keras(self, part: KerasPart, inputs: Tensor) -> Tensor:
        return part.model(inputs)

    def activate(self, activation: str, values: Tensor) -> Tensor:
        # This is the function that a Dense layer trains with. Those of `keras.ops` have other defaults.
        return values if activation == "linear" else keras.layers.Activation(activation)(values)


def _applied(layer: keras.Layer, inputs: Tensor, *weights: np.ndarray) -> Tensor:
    # These layers' output shapes need no trial run, which is most of the time that a call takes.
    layer.build(inputs.shape)
    layer.set_weights(weights)
    return layer(inputs)


def outputs_from(
    predictor: Predictor, prepared: Mapping[str, Tensor], make_ops: Callable[[str], Ops] = SymbolicOps
) -> Tensor:
    """The members' weighted mean under the head's link, short of its offset if that needs float64."""
    head, members = predictor.head, predictor.members
    raws = []
    for member in members:
        prefix = f"{member.preset}_{member.fold + 1}_" if len(members) > 1 else ""
        raws.append(member.layer_outputs(make_ops(prefix), prepared)[-1])
    raw = raws[0]
    if len(members) > 1:
        shares = np.array([member.share for member in members], np.float32)
        raw = keras.ops.sum(keras.ops.stack(raws, axis=2) * (shares / shares.sum()), axis=2)
    outputs = make_ops("").activate(head.activation, raw) * head.scale
    return outputs + head.offset if head.offset and not head.needs_float64 else outputs


def input_dtypes(predictor: Predictor) -> list[str]:
    """The type of each of a table's columns, or of any other source's one input."""
    special = predictor.special_dtypes
    if not predictor.schema.columns:
        return [next(iter(special.values()), "float32")]
    return [special.get(position, "float32") for position in range(len(predictor.schema.columns))]


def build(predictor: Predictor) -> tuple[keras.Model, list[list[int]]]:
    """Return the Keras model and, for a table, the positions of the columns in each of its inputs.

    Pictures give a Sequential. A table's model takes blocks of columns of one type.
    """
    with dtype_policy("float32"):
        if isinstance(pixels := predictor.members[0].transforms[0], PixelScaling):
            return _sequential(predictor, pixels), []
        return _functional(predictor)


def _functional(predictor: Predictor) -> tuple[keras.Model, list[list[int]]]:
    schema, dtypes = predictor.schema, input_dtypes(predictor)
    inputs = [] if schema.columns else [keras.Input(schema.input_shape, dtype=dtypes[0], name="inputs")]
    blocks = []
    if not schema.columns:
        values = predictor.backbone.model(inputs[0]) if predictor.backbone else inputs[0]
        flat = keras.ops.reshape(values, (-1, int(np.prod(values.shape[1:]))))

    def take(positions: np.ndarray) -> Tensor:
        if not schema.columns:
            return flat if len(positions) == flat.shape[1] else keras.ops.take(flat, positions, axis=1)
        blocks.append(positions.tolist())
        inputs.append(keras.Input((len(positions),), dtype=dtypes[positions[0]]))
        # `_with_an_input_per_column` gives this operation the columns in place of the block.
        return keras.ops.concatenate(inputs[-1:], axis=1)

    prepared: dict[str, Tensor] = {}
    for encoder in predictor.encoders:
        prepared |= encoder.prepare_in_keras(keras, take, schema)
    outputs = outputs_from(predictor, prepared)
    if predictor.head.needs_float64:
        outputs = keras.ops.cast(outputs, "float64") + np.array([predictor.head.offset])
    if blocks:
        return keras.Model(inputs, outputs, name="table_model"), blocks
    return keras.Model(inputs[0], outputs, name="array_model"), []


def _sequential(predictor: Predictor, pixels: PixelScaling) -> keras.Sequential:
    (member,), head, shape = predictor.members, predictor.head, predictor.schema.input_shape
    scaling = keras.layers.Rescaling(float(pixels.scale), float(pixels.offset), name="encoder")
    if isinstance(member.network, KerasNetwork):
        model = keras.Sequential([keras.Input(shape), keras.layers.Flatten(), scaling, member.network.part.model])
    else:
        _, *hidden, outputs = member.widths
        model = build_mlp(
            shape, outputs, hidden, member.network.activation, preprocessing=[scaling], initializer="zeros"
        )
        *weights, kernel, bias = member.network.weights.values()
        if head.activation == "linear" and not head.needs_float64:
            # The temperature, or the target's units, go into the last layer.
            model.set_weights([*weights, kernel * head.scale, bias * head.scale + head.offset])
            return model
        model.set_weights([*weights, kernel, bias])
    dtype = "float64" if head.needs_float64 else "float32"
    model.add(keras.layers.Activation(head.activation, name="link"))
    model.add(keras.layers.Rescaling(head.scale, np.array([head.offset]), dtype=dtype, name="units"))
    return model


def _with_an_input_per_column(model: keras.Model, blocks: list[list[int]], columns: list[str]) -> dict[str, Any]:
    """The model's configuration with a dict of columns for its input.

    Keras takes time quadratic in the number of inputs to build a model, so they are written in afterwards.
    """
    # A layer's name cannot hold a slash.
    names = renamed(columns, {column: column.replace("/", "_") for column in columns if "/" in column})
    taken = set(names)
    for operation in model.operations:
        while operation.name in taken:
            operation.name += "_"
    config = model.get_config()
    layers = {layer["name"]: layer for layer in config["layers"]}
    block_of_input = {name: block for (name, *_), block in zip(config["input_layers"], blocks, strict=True)}
    column_inputs = []
    for layer in config["layers"]:
        if layer["class_name"] != "Concatenate":
            continue
        tensors = layer["inbound_nodes"][0]["args"][0]
        source = tensors[0]["config"]["keras_history"][0]
        if source not in block_of_input:
            continue
        block_input, block_tensor = layers.pop(source), tensors.pop()
        for position in block_of_input[source]:
            name = names[position]
            input_config = block_input["config"] | {"name": name, "batch_shape": (None, 1)}
            column_inputs.append(block_input | {"name": name, "config": input_config})
            tensor_config = block_tensor["config"] | {"shape": (None, 1), "keras_history": [name, 0, 0]}
            tensors.append(block_tensor | {"config": tensor_config})
    keys = {column: [name, 0, 0] for column, name in zip(columns, names, strict=True)}
    return config | {"layers": [*column_inputs, *layers.values()], "input_layers": keys}


def renamed(names: list[str], wanted: dict[str, str]) -> list[str]:
    """Swap some names for the `wanted` ones, which gain an underscore for as long as they are taken."""
    taken, result = set(names), list(names)
    for index, name in enumerate(names):
        if name in wanted:
            result[index] = wanted[name]
            while result[index] in taken:
                result[index] += "_"
            taken.add(result[index])
    return result


def save_keras(predictor: Predictor, path: Path, loss: str | None = None) -> None:
    """Write the model, compiled so that `fit` trains it further. `loss` is a regression's --loss."""
    # It is only written to a file, and need not fit on a GPU.
    with keras.device("cpu:0"), dtype_policy("float32"):
        model, blocks = build(predictor)
        _compile(model, predictor.head.task, loss)
    if blocks:
        config = _with_an_input_per_column(model, blocks, [column.name for column in predictor.schema.columns])
        model.get_config = lambda: config
    with files.atomic(path) as draft:
        model.save(draft)


def _compile(model: keras.Model, task: str, regression_loss: str | None) -> None:
    if task == "multiclass":
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        metric = keras.metrics.SparseCategoricalAccuracy("accuracy")
    elif task == "binary":
        loss = keras.losses.BinaryCrossentropy(from_logits=True)
        metric = keras.metrics.BinaryAccuracy("accuracy", threshold=0.0)
    else:
        loss = REGRESSION_LOSSES[regression_loss or "squared_error"]
        # Plain Keras could not load a file that names a function of ours.
        if not loss.__module__.startswith("keras."):
            loss = keras.losses.poisson if regression_loss in LOG_LINK_HEADS else keras.losses.mean_squared_error
        metric = keras.metrics.RootMeanSquaredError("rmse")
    model.compile(keras.optimizers.SGD(**FINE_TUNING), loss, metrics=[metric])


def load_keras(path: Path, custom_objects: CustomObjects | None = None) -> keras.Model:
    if not archives.is_whole(path):
        raise UserError(f"{path} is missing or damaged. {archives.MEND}")
    # Keras warns where a layer's name differs from the dict's key, but goes by the key.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return load_model(path, custom_objects)
