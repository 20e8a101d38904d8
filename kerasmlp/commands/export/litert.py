"""A LiteRT file that needs only builtin operations. They lack float64, so its callers subtract and add the origins."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from ai_edge_litert.schema_py_generated import BufferT, MetadataT
from ai_edge_litert.schema_py_generated import Model as Flatbuffer
from ai_edge_litert.tools import flatbuffer_utils

from kerasmlp.commands.export import interface
from kerasmlp.errors import listing
from kerasmlp.network.keras_file import renamed
from kerasmlp.predictor.predictor import Predictor

SHIFTED = "_minus_origin"


def write(predictor: Predictor, path: Path, int8: bool = False) -> list[str]:
    """Write the export, and return what its user must know."""
    schema, (names, output) = predictor.schema, _names(predictor)
    root = tf.Module()
    root.tables = {str(i): _table(column.levels) for i, column in enumerate(schema.columns) if column.levels}

    def serve(inputs: list[tf.Tensor]) -> dict[str, tf.Tensor]:
        coded = {int(i): tf.cast(table.lookup(inputs[int(i)]), tf.float32) for i, table in root.tables.items()}
        values = tf.concat([coded.get(position, cells) for position, cells in enumerate(inputs)], axis=1)
        return {output: interface.float32_answer(predictor, values)}

    # The converter takes only Python names, while the file can hold any.
    arguments = {f"input_{index}": name for index, name in enumerate(names)}
    specs = [
        tf.TensorSpec(spec.shape, tf.float32 if spec.dtype.is_floating else spec.dtype, spec.name)
        for spec in interface.input_specs(predictor, list(arguments))
    ]
    graph = tf.function(serve, autograph=False).get_concrete_function(specs)
    # A Keras part of the model has variables, which the converter freezes.
    root.weights = list(graph.variables)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([graph], root)
    converter.optimizations = [tf.lite.Optimize.DEFAULT] if int8 else []
    # The schema's type hints make every field optional, and call names str although they are read as bytes.
    file: Any = flatbuffer_utils.read_model_from_bytearray(bytearray(converter.convert()))
    for entry in file.signatureDefs[0].inputs:
        entry.name = file.subgraphs[0].tensors[entry.tensorIndex].name = arguments[entry.name.decode()]
    for entry in file.signatureDefs[0].outputs:
        file.subgraphs[0].tensors[entry.tensorIndex].name = entry.name
    origins = {names[position]: origin.tolist() for position, origin in interface.origins(predictor).items()}
    origins |= {output: predictor.head.offset} if predictor.head.needs_float64 else {}
    for name, content in {"classes": schema.classes, "origins": origins}.items():
        if content:
            file.metadata.append(MetadataT(name, len(file.buffers)))
            file.buffers.append(BufferT(np.frombuffer(json.dumps(content, ensure_ascii=False).encode(), np.uint8)))
    path.write_bytes(flatbuffer_utils.convert_object_to_bytearray(file))
    old = [*interface.input_names(schema), interface.output_name(schema)]
    stated = [f"{name!r} {listing(list(map(str, np.ravel(origin))))}" for name, origin in origins.items()]
    advice = "LiteRT lacks float64: subtract an input's origin, and add the output's. The metadata's 'origins' are"
    remarks = interface.renaming(old, [*names, output], "Renamed for LiteRT")
    if origins:
        remarks.append(f"{advice}: {'; '.join(stated)}")
    return remarks


def load(predictor: Predictor, path: Path) -> interface.Runtime:
    runner = Interpreter(model_content=path.read_bytes()).get_signature_runner()
    (names, output), origins = _names(predictor), interface.origins(predictor)

    def run(inputs: list[np.ndarray]) -> np.ndarray:
        shifted = {names[position]: (inputs[position] - at).astype(np.float32) for position, at in origins.items()}
        answers = runner(**dict(zip(names, inputs, strict=True)) | shifted)[output]
        return answers.astype(np.float64) + (predictor.head.offset if predictor.head.needs_float64 else 0)

    return run


def is_ours(path: Path) -> bool:
    """Only this command names the output's tensor after the signature's output, and with one of these names."""
    file: Any = Flatbuffer.GetRootAs(path.read_bytes())
    entry = file.SignatureDefs(0).Outputs(0)
    name = file.Subgraphs(0).Tensors(entry.TensorIndex()).Name()
    return name == entry.Name() and name.decode().removesuffix(SHIFTED) in interface.OUTPUTS


def _names(predictor: Predictor) -> tuple[list[str], str]:
    """The inputs' names and the output's. The Python runtime passes inputs to a method, as keyword arguments."""
    names = interface.input_names(predictor.schema)
    wanted = {"self": "self_"} | {
        names[position]: names[position] + SHIFTED for position in interface.origins(predictor)
    }
    output = interface.output_name(predictor.schema)
    return renamed(names, wanted), output + SHIFTED if predictor.head.needs_float64 else output


def _table(levels: tuple[str, ...]) -> tf.lookup.StaticHashTable:
    return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(levels, np.arange(len(levels)) + 1), 0)
