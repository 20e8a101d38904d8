"""An ONNX file: the network through tf2onnx, behind inputs that are written directly."""

from collections.abc import Iterator
from pathlib import Path

import onnx
import onnxruntime
import tensorflow as tf
import tf2onnx
from onnx import TensorProto, helper

from kerasmlp.model.schema import Schema
from kerasmlp.commands.export import interface
from kerasmlp.commands.prediction import Run

OPSET = 17
# Starts every inner name. No column's name can, since readers trim the space around one.
INNER = " "


def write(run: Run, path: Path) -> list[str]:
    """Write the export, and return what its user must know."""
    schema = run.schema
    serve = tf.function(lambda codes: interface.answer(run.network, codes, schema), autograph=False)
    model, _ = tf2onnx.convert.from_function(serve, [tf.TensorSpec(run.network.input_shape, name="codes")], OPSET)
    graph = onnx.compose.add_prefix_graph(model.graph, INNER, inplace=True)
    codes, result = graph.input.pop().name, graph.output.pop().name
    output = interface.output_name(schema)
    names = interface.input_names(schema, reserved=output)
    nodes = [
        *_lookups(schema, names, codes),
        *(new for node in graph.node for new in _without_erfc(node)),
        helper.make_node("Identity", [result], [output]),
    ]
    inputs = [
        helper.make_tensor_value_info(
            spec.name, TensorProto.STRING if spec.dtype == tf.string else TensorProto.FLOAT, ["rows", *spec.shape[1:]]
        )
        for spec in interface.input_specs(schema, names)
    ]
    outputs = [helper.make_tensor_value_info(output, TensorProto.FLOAT, ["rows", len(schema.classes) or 1])]
    graph.CopyFrom(helper.make_graph(nodes, "kerasmlp", inputs, outputs, graph.initializer))
    if schema.classes:
        helper.set_model_props(model, {"classes": interface.classes_json(schema)})
    onnx.checker.check_model(model)
    path.write_bytes(model.SerializeToString())
    return interface.renaming(schema, names, "An ONNX input cannot share the output's name")


def load(path: Path, schema: Schema) -> interface.Runtime:
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    output = interface.output_name(schema)
    names = interface.input_names(schema, reserved=output)
    return lambda inputs: session.run([output], dict(zip(names, inputs, strict=True)))[0]


def _lookups(schema: Schema, names: list[str], codes: str) -> Iterator[onnx.NodeProto]:
    """The nodes from the raw inputs to the network's one input, `codes`."""
    parts = list(names)
    for index, column in enumerate(schema.columns):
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
    yield helper.make_node("Concat", parts, [codes], axis=1)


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
