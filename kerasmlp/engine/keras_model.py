"""A `Model` as a Keras model of stock layers, which takes raw values and which plain Keras loads."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np

from kerasmlp.engine.networks import build_mlp
from kerasmlp.errors import UserError
from kerasmlp.model.backend import Backend, Tensor
from kerasmlp.model.columns import Pixels
from kerasmlp.model.model import Model
from kerasmlp.model.network import Member, forward
from kerasmlp.runs import archives, files


class KerasBackend(Backend):
    """Builds the forward pass from symbolic tensors. Each kernel and table becomes a layer's weights."""

    ops = keras.ops

    def __init__(self, member: Member, prefix: str) -> None:
        self.arrays, self.prefix = member.arrays, prefix

    def floats(self, values: Tensor) -> Tensor:
        return keras.ops.cast(values, "float32")

    def lookup(self, name: str, rows: Tensor) -> Tensor:
        layer = keras.layers.Embedding(*self[name].shape, embeddings_initializer="zeros", name=self._name(name))
        return _applied(layer, rows, self[name])

    def bag(self, name: str, rows: Tensor, factors: Tensor) -> Tensor:
        if rows is not None:
            return super().bag(name, rows, factors)
        layer = keras.layers.Dense(
            self[name].shape[1], use_bias=False, kernel_initializer="zeros", name=self._name(name)
        )
        return _applied(layer, factors, self[name])

    def dense(self, name: str, inputs: Tensor) -> Tensor:
        kernel, bias = self[f"{name}/kernel"], self[f"{name}/bias"]
        return _applied(
            keras.layers.Dense(len(bias), kernel_initializer="zeros", name=self._name(name)), inputs, kernel, bias
        )

    def activate(self, activation: str, values: Tensor) -> Tensor:
        return values if activation == "linear" else getattr(keras.ops, activation)(values)

    def _name(self, name: str) -> str:
        return self.prefix + name.replace("/", "_")


def _applied(layer: keras.Layer, inputs: Tensor, *weights: np.ndarray) -> Tensor:
    # These layers' output shapes need no trial run, which is most of the time that a call takes.
    layer.build(inputs.shape)
    layer.set_weights(weights)
    return layer(inputs)


def to_keras(model: Model) -> keras.Model:
    """Pictures give a Sequential. A table's model takes a dict of its columns."""
    if isinstance(pixels := model.kinds[0], Pixels) and not model.head.needs_float64:
        return _sequential(model, pixels)
    with _allowing_renamed_inputs():
        try:
            return _functional(model, "")
        except ValueError:
            # A column has the name of a layer. Keras numbers its own layers anew, and ours get a prefix.
            return _functional(model, "network_")


def outputs_from(model: Model, prepared: Mapping[str, Tensor], prefix: str = "") -> Tensor:
    """The members' weighted mean under the head's link, short of its offset if that needs float64."""
    raws, head = [], model.head
    for member in model.members:
        backend = KerasBackend(member, prefix + (f"{member.name}_{member.fold + 1}_" if len(model.members) > 1 else ""))
        raws.append(forward(backend, model.kinds, prepared, member.activation)[-1])
    if len(raws) > 1:
        shares = np.array([member.share for member in model.members], np.float32)
        raws = [keras.ops.sum(keras.ops.stack(raws, axis=2) * shares, axis=2)]
    outputs = backend.activate(head.activation, raws[0]) * head.scale
    return outputs + head.offset if head.offset and not head.needs_float64 else outputs


def input_dtypes(model: Model) -> list[str]:
    """The type of each of a table's columns, or of any other source's one input."""
    special = {position: dtype for kind in model.kinds for position, dtype in kind.input_dtypes().items()}
    if not model.schema.columns:
        return [next(iter(special.values()), "float32")]
    return [special.get(position, "float32") for position in range(len(model.schema.columns))]


def _functional(model: Model, prefix: str) -> keras.Model:
    schema, dtypes = model.schema, input_dtypes(model)
    inputs: Any
    if schema.columns:
        names = _layer_names([column.name for column in schema.columns])
        raw = [keras.Input((1,), dtype=dtype, name=name) for dtype, name in zip(dtypes, names, strict=True)]
        inputs = {column.name: tensor for column, tensor in zip(schema.columns, raw, strict=True)}
    else:
        raw = inputs = keras.Input(schema.input_shape, dtype=dtypes[0], name="inputs")
    prepared = {
        name: tensor for kind in model.kinds for name, tensor in kind.prepare_in_keras(keras, raw, schema).items()
    }
    outputs = outputs_from(model, prepared, prefix)
    if model.head.needs_float64:
        outputs = keras.ops.add(keras.ops.cast(outputs, "float64"), np.array([model.head.offset]))
    return keras.Model(inputs, outputs, name="table_model" if schema.columns else "network")


def _sequential(model: Model, pixels: Pixels) -> keras.Sequential:
    (member,), head = model.members, model.head
    encoder = keras.layers.Rescaling(float(pixels.scale), float(pixels.offset), name="encoder")
    _, *hidden, outputs = member.widths
    network = build_mlp(
        model.schema.input_shape, outputs, hidden, member.activation, encoder=encoder, initial_variance=0
    )
    *weights, kernel, bias = (
        member.weights[f"{name}/{part}"] for name in member.kernels for part in ("kernel", "bias")
    )
    if head.activation == "linear":
        kernel, bias = kernel * head.scale, bias * head.scale + head.offset
    else:
        network.add(keras.layers.Activation(head.activation, name="link"))
        network.add(keras.layers.Rescaling(head.scale, head.offset, name="units"))
    network.set_weights([*weights, kernel, bias])
    return network


def _layer_names(columns: list[str]) -> list[str]:
    taken: dict[str, None] = {}
    for column in columns:
        name = column.replace("/", "_")
        while name in taken:
            name += "_"
        taken[name] = None
    return list(taken)


def save_keras(model: Model, path: Path) -> None:
    with _allowing_renamed_inputs(), files.atomic(path) as draft:
        to_keras(model).save(draft)


def load_keras(path: Path) -> keras.Model:
    if not archives.is_whole(path):
        raise UserError(f"{path} is missing or damaged. {archives.MEND}")
    with _allowing_renamed_inputs():
        return keras.models.load_model(path.absolute())


def _allowing_renamed_inputs() -> warnings.catch_warnings:
    """A layer's name cannot hold a slash. Keras warns where it differs from the dict's key, but goes by the key."""
    return warnings.catch_warnings(action="ignore", category=UserWarning)
