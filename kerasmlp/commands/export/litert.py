"""A LiteRT file that needs only builtin operations."""

from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from ai_edge_litert.schema_py_generated import BufferT, MetadataT
from ai_edge_litert.tools import flatbuffer_utils

from kerasmlp.model.schema import Column, Schema
from kerasmlp.commands.export import interface
from kerasmlp.commands.prediction import Run

# The Python runtime passes inputs to a method, as keyword arguments.
RESERVED = "self"


def write(run: Run, path: Path, int8: bool = False) -> list[str]:
    """Write the export, and return what its user must know."""
    schema = run.schema
    for layer in run.network.layers:
        if getattr(layer, "activation", None) is keras.activations.softplus:
            layer.activation = _softplus
    # The converter takes only Python names, while the file can hold any.
    names = {f"input_{index}": name for index, name in enumerate(interface.input_names(schema, RESERVED))}

    def serve(inputs: list[tf.Tensor]) -> dict[str, tf.Tensor]:
        codes = tf.concat(list(map(_code, inputs, schema.columns)), axis=1) if schema.columns else inputs[0]
        return interface.answer(run.network, codes, schema)

    graph = tf.function(serve, autograph=False).get_concrete_function(interface.input_specs(schema, list(names)))
    root = tf.Module()
    root.weights = list(graph.variables)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([graph], root)
    converter.optimizations = [tf.lite.Optimize.DEFAULT] if int8 else []
    # The schema's type hints make every field optional, and call names str although they are read as bytes.
    model: Any = flatbuffer_utils.read_model_from_bytearray(bytearray(converter.convert()))
    for entry in model.signatureDefs[0].inputs:
        entry.name = model.subgraphs[0].tensors[entry.tensorIndex].name = names[entry.name.decode()]
    for entry in model.signatureDefs[0].outputs:
        model.subgraphs[0].tensors[entry.tensorIndex].name = entry.name
    if schema.classes:
        model.metadata.append(MetadataT("classes", len(model.buffers)))
        model.buffers.append(BufferT(np.frombuffer(interface.classes_json(schema).encode(), np.uint8)))
    path.write_bytes(flatbuffer_utils.convert_object_to_bytearray(model))
    return interface.renaming(schema, list(names.values()), "LiteRT's Python runtime reserves a name")


def load(path: Path, schema: Schema) -> interface.Runtime:
    runner = Interpreter(model_content=path.read_bytes()).get_signature_runner()
    names = interface.input_names(schema, RESERVED)
    return lambda inputs: runner(**dict(zip(names, inputs, strict=True)))[interface.output_name(schema)]


def _softplus(values: tf.Tensor) -> tf.Tensor:
    """The converter's own log(1 + exp(x)) overflows above 88."""
    return tf.nn.relu(values) + tf.math.log(1 + tf.exp(-tf.abs(values)))


def _code(values: tf.Tensor, column: Column) -> tf.Tensor:
    """Compare strings with each level, which needs no hash table for the runtime to support and fill."""
    if column.kind != "category":
        return values
    matches = tf.cast(tf.equal(values, [column.levels]), tf.float32)
    return tf.reduce_sum(matches * np.arange(1, len(column.levels) + 1), axis=1, keepdims=True)
