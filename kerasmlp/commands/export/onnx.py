"""An ONNX file: the network through tf2onnx, between inputs and an output that are written directly."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import tensorflow as tf
import tf2onnx
from onnx import TensorProto, helper, numpy_helper

from kerasmlp.commands.export import interface
from kerasmlp.network.keras_file import renamed
from kerasmlp.predictor.predictor import Predictor

OPSET = 17
GRAPH = "kerasmlp"
# Starts every inner name. No column's name can, since readers trim the space around one.
INNER = " "
TYPES = {tf.string: TensorProto.STRING, tf.float32: TensorProto.FLOAT, tf.float64: TensorProto.DOUBLE}


def write(predictor: Predictor, path: Path) -> list[str]:
    """Write the export, and return what its user must know."""
    schema, head, (names, output) = predictor.schema, predictor.head, _names(predictor)
    serve = tf.function(lambda values: interface.float32_answer(predictor, values), autograph=False)
    signature = [tf.TensorSpec((None, *schema.input_shape), name="values")]
    file, _ = tf2onnx.convert.from_function(serve, signature, OPSET, custom_op_handlers={"SelectV2": (_as_where, [])})
    graph = onnx.compose.add_prefix_graph(file.graph, INNER, inplace=True)
    values, result = graph.input.pop().name, graph.output.pop().name
    nodes = [*_entry(predictor, names, values), *(new for node in graph.node for new in _without_erfc(node))]
    if head.needs_float64:
        nodes.append(helper.make_node("Cast", [result], [f"{INNER}wide result"], to=TensorProto.DOUBLE))
        nodes += _plus(f"{INNER}wide result", np.array(head.offset), output)
    else:
        nodes.append(helper.make_node("Identity", [result], [output]))
    specs = interface.input_specs(predictor, names)
    specs.append(
        tf.TensorSpec((None, len(schema.classes) or 1), tf.float64 if head.needs_float64 else tf.float32, output)
    )
    ends = [helper.make_tensor_value_info(spec.name, TYPES[spec.dtype], ["rows", *spec.shape[1:]]) for spec in specs]
    graph.CopyFrom(helper.make_graph(nodes, GRAPH, ends[:-1], ends[-1:], graph.initializer))
    if schema.classes:
        helper.set_model_props(file, {"classes": json.dumps(schema.classes, ensure_ascii=False)})
    onnx.checker.check_model(file)
    path.write_bytes(file.SerializeToString())
    return interface.renaming(interface.input_names(schema), names, "An ONNX input cannot share the output's name")


def load(predictor: Predictor, path: Path) -> interface.Runtime:
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    names, output = _names(predictor)
    return lambda inputs: session.run([output], dict(zip(names, inputs, strict=True)))[0]


def is_ours(path: Path) -> bool:
    return onnx.ModelProto.FromString(path.read_bytes()).graph.name == GRAPH


def _names(predictor: Predictor) -> tuple[list[str], str]:
    output = interface.output_name(predictor.schema)
    return renamed(interface.input_names(predictor.schema), {output: output}), output


def _entry(predictor: Predictor, names: list[str], values: str) -> Iterator[onnx.NodeProto]:
    """The nodes from the raw inputs to the network's one input, `values`."""
    parts = list(names)
    for index, origin in interface.origins(predictor).items():
        parts[index] = f"{INNER}number {index}"
        yield from _plus(names[index], -np.array(origin), f"{INNER}wide {index}")
        yield helper.make_node("Cast", [f"{INNER}wide {index}"], [parts[index]], to=TensorProto.FLOAT)
    for index, column in enumerate(predictor.schema.columns):
        if column.kind == "category":
            parts[index] = f"{INNER}code {index}"
            yield helper.make_node(
                "LabelEncoder",
                [names[index]],
                [parts[index]],
                domain="ai.onnx.ml",
                keys_strings=column.levels,
                values_floats=[float(code) for code, _ in enumerate(column.levels, 1)],
                default_float=0.0,
            )
    yield helper.make_node("Concat", parts, [values], axis=1)


def _plus(source: str, addend: np.ndarray, result: str) -> Iterator[onnx.NodeProto]:
    constant = f"{INNER}addend {result}"
    yield helper.make_node("Constant", [], [constant], value=numpy_helper.from_array(addend))
    yield helper.make_node("Add", [source, constant], [result])


def _as_where(graph: Any, node: Any, name: str, arguments: list[str]) -> None:
    """tf2onnx would multiply by the condition, which keeps a missing value NaN."""
    node.type = "Where"


def _without_erfc(node: onnx.NodeProto) -> list[onnx.NodeProto]:
    """Exact GELU uses Erfc, which ONNX lacks and tf2onnx passes on untranslated. It is 1 - Erf."""
    if node.op_type != "Erfc":
        return [node]
    one, erf = f"{node.name} one", f"{node.name} erf"
    return [
        helper.make_node("Constant", [], [one], value_float=1.0),
        helper.make_node("Erf", node.input, [erf]),
        helper.make_node("Sub", [one, erf], node.output),
    ]
