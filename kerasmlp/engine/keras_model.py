"""A `Predictor` as a Keras model of stock layers, which takes raw values and which plain Keras loads."""

import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np

from kerasmlp.engine.networks import build_mlp
from kerasmlp.errors import UserError
from kerasmlp.predictor.backend import Backend, Tensor
from kerasmlp.predictor.encoders import Pixels
from kerasmlp.predictor.network import Member, forward
from kerasmlp.predictor.predictor import Predictor
from kerasmlp.runs import archives, files


class KerasBackend(Backend):
    """Builds the forward pass from symbolic tensors. Each kernel and table becomes a layer's weights."""

    ops = keras.ops

    def __init__(self, member: Member, prefix: str = "") -> None:
        self.arrays, self.prefix = member.arrays, prefix

    def floats(self, values: Tensor) -> Tensor:
        return keras.ops.cast(values, "float32")

    def lookup(self, name: str, rows: Tensor) -> Tensor:
        layer = keras.layers.Embedding(*self[name].shape, embeddings_initializer="zeros", name=self._name(name))
        return _applied(layer, rows, self[name])

    def bag(self, name: str, rows: Tensor, factors: Tensor) -> Tensor:
        """With no `rows`, the factors are a dense matrix with a column for each row of the table."""
        return self.product(name, factors, self[name]) if rows is None else super().bag(name, rows, factors)

    def dense(self, name: str, inputs: Tensor) -> Tensor:
        return self.product(name, inputs, self[f"{name}/kernel"], self[f"{name}/bias"])

    def product(self, name: str, inputs: Tensor, kernel: Tensor, *bias: Tensor) -> Tensor:
        layer = keras.layers.Dense(kernel.shape[1], None, bool(bias), "zeros", name=self._name(name))
        return _applied(layer, inputs, kernel, *bias)

    def activate(self, activation: str, values: Tensor) -> Tensor:
        return values if activation == "linear" else getattr(keras.ops, activation)(values)

    def _name(self, name: str) -> str:
        return self.prefix + name.replace("/", "_")


def _applied(layer: keras.Layer, inputs: Tensor, *weights: np.ndarray) -> Tensor:
    # These layers' output shapes need no trial run, which is most of the time that a call takes.
    layer.build(inputs.shape)
    layer.set_weights(weights)
    return layer(inputs)


def outputs_from(
    model: Predictor, prepared: Mapping[str, Tensor], backend_of: Callable[[Member, str], KerasBackend] = KerasBackend
) -> Tensor:
    """The members' weighted mean under the head's link, short of its offset if that needs float64."""
    raws, head, members = [], model.head, model.members
    for member in members:
        backend = backend_of(member, f"{member.name}_{member.fold + 1}_" * (len(members) > 1))
        raws.append(forward(backend, model.kinds, prepared, member.activation)[-1])
    if len(raws) > 1:
        shares = np.array([member.share for member in members], np.float32)
        raws = [keras.ops.sum(keras.ops.stack(raws, axis=2) * (shares / shares.sum()), axis=2)]
    outputs = backend.activate(head.activation, raws[0]) * head.scale
    return outputs + head.offset if head.offset and not head.needs_float64 else outputs


def input_dtypes(model: Predictor) -> list[str]:
    """The type of each of a table's columns, or of any other source's one input."""
    special = model.special_dtypes
    if not model.schema.columns:
        return [next(iter(special.values()), "float32")]
    return [special.get(position, "float32") for position in range(len(model.schema.columns))]


def build(model: Model) -> tuple[keras.Model, list[list[int]]]:
    """Pictures give a Sequential. A table's model takes blocks of columns, whose positions are returned too."""
    if isinstance(pixels := model.kinds[0], Pixels):
        return _sequential(model, pixels), []
    schema, dtypes, ops = model.schema, input_dtypes(model), keras.ops
    inputs = [] if schema.columns else [keras.Input(schema.input_shape, dtype=dtypes[0], name="inputs")]
    blocks = []

    def raw(positions: np.ndarray) -> Tensor:
        if not schema.columns:
            flat = ops.reshape(inputs[0], (-1, int(np.prod(schema.input_shape))))
            return flat if len(positions) == flat.shape[1] else ops.take(flat, positions, axis=1)
        blocks.append(positions.tolist())
        inputs.append(keras.Input((len(positions),), dtype=dtypes[positions[0]]))
        # `_with_an_input_per_column` gives this operation the columns in place of the block.
        return ops.concatenate(inputs[-1:], axis=1)

    prepared = [kind.prepare_in_keras(keras, raw, schema) for kind in model.kinds]
    outputs = outputs_from(model, {name: tensor for part in prepared for name, tensor in part.items()})
    if model.head.needs_float64:
        outputs = ops.cast(outputs, "float64") + np.array([model.head.offset])
    return keras.Model(inputs if blocks else inputs[0], outputs, name="table_model" if blocks else "network"), blocks


def _with_an_input_per_column(network: keras.Model, blocks: list[list[int]], columns: list[str]) -> dict[str, Any]:
    """The network's configuration with a dict of columns for its input.

    Keras takes time quadratic in the number of inputs to build a model, so they are written in afterwards.
    """
    # A layer's name cannot hold a slash.
    names = renamed(columns, {column: column.replace("/", "_") for column in columns if "/" in column})
    taken = set(names)
    for operation in network.operations:
        while operation.name in taken:
            operation.name += "_"
    config = network.get_config()
    layers = {layer["name"]: layer for layer in config["layers"]}
    by_block = {name: block for (name, *_), block in zip(config["input_layers"], blocks, strict=True)}
    inputs = []
    for layer in config["layers"]:
        if layer["class_name"] == "Concatenate":
            tensors = layer["inbound_nodes"][0]["args"][0]
            tensor = tensors[0]["config"]
            if (source := tensor["keras_history"][0]) in by_block:
                template, sample = layers.pop(source), tensors.pop()
                for name in (names[position] for position in by_block[source]):
                    own = {"name": name, "batch_shape": (None, 1)}
                    inputs.append(template | {"name": name, "config": template["config"] | own})
                    tensors.append(sample | {"config": tensor | {"shape": (None, 1), "keras_history": [name, 0, 0]}})
    keys = {column: [name, 0, 0] for column, name in zip(columns, names, strict=True)}
    return config | {"layers": [*inputs, *layers.values()], "input_layers": keys}


def _sequential(model: Predictor, pixels: Pixels) -> keras.Sequential:
    (member,), head = model.members, model.head
    encoder = keras.layers.Rescaling(float(pixels.scale), float(pixels.offset), name="encoder")
    _, *hidden, outputs = member.widths
    network = build_mlp(
        model.schema.input_shape, outputs, hidden, member.activation, encoder=encoder, initial_variance=0
    )
    *weights, kernel, bias = (
        member.weights[f"{name}/{part}"] for name in member.kernels for part in ("kernel", "bias")
    )
    if head.activation == "linear" and not head.needs_float64:
        kernel, bias = kernel * head.scale, bias * head.scale + head.offset
    else:
        dtype = "float64" if head.needs_float64 else "float32"
        network.add(keras.layers.Activation(head.activation, name="link"))
        network.add(keras.layers.Rescaling(head.scale, np.array([head.offset]), dtype=dtype, name="units"))
    network.set_weights([*weights, kernel, bias])
    return network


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


def save_keras(model: Predictor, path: Path) -> None:
    # It is only written to a file, and need not fit on a GPU.
    with keras.device("cpu:0"):
        network, blocks = build(model)
    if blocks:
        config = _with_an_input_per_column(network, blocks, [column.name for column in model.schema.columns])
        network.get_config = lambda: config
    with files.atomic(path) as draft:
        network.save(draft)


def load_keras(path: Path) -> keras.Model:
    if not archives.is_whole(path):
        raise UserError(f"{path} is missing or damaged. {archives.MEND}")
    # Keras warns where a layer's name differs from the dict's key, but goes by the key.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return keras.models.load_model(path.absolute())
