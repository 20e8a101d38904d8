"""A SavedModel for TensorFlow Serving."""

import keyword
import re
from pathlib import Path

import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from kerasmlp.commands.export import interface
from kerasmlp.network.keras_file import build
from kerasmlp.predictor.predictor import Predictor

SIGNATURE = tf.saved_model.DEFAULT_SERVING_SIGNATURE_DEF_KEY


def write(predictor: Predictor, path: Path) -> list[str]:
    """Write the export, and return what its user must know."""
    schema, (network, blocks) = predictor.schema, build(predictor)
    names = interface.input_names(schema)
    arguments = argument_names(names)

    def serve(inputs: list[tf.Tensor]) -> dict[str, tf.Tensor]:
        raw = [tf.concat([inputs[position] for position in block], axis=1) for block in blocks] or inputs[0]
        outputs = {interface.output_name(schema): interface.answer(network(raw, training=False), schema)}
        if schema.classes:
            # A client of the server sees only outputs, and each must have a row for every input.
            outputs["classes"] = tf.tile([list(map(str, schema.classes))], [tf.shape(inputs[0])[0], 1])
        return outputs

    graph = tf.function(serve, autograph=False).get_concrete_function(interface.input_specs(predictor, arguments))
    # Saving the model itself would trace every layer again.
    root = tf.Module()
    root.weights = list(graph.variables)
    lookups = (getattr(layer, "_lookup_layer", layer) for layer in network.layers)
    root.tables = [layer.lookup_table for layer in lookups if hasattr(layer, "lookup_table")]
    tf.saved_model.save(root, str(path), signatures=graph)
    if arguments != names:
        _rename_served_inputs(path, dict(zip(arguments, names, strict=True)))
    return interface.renaming(names, arguments, "Serving takes the columns' own names, and tf.saved_model.load these")


def load(predictor: Predictor, path: Path) -> interface.Runtime:
    """Load the export as TensorFlow Serving does: into a session, by its signature's definition."""
    with tf.Graph().as_default():
        session = tf.compat.v1.Session(config=tf.compat.v1.ConfigProto(device_count={"GPU": 0}))
        signature = tf.compat.v1.saved_model.load(session, [tf.saved_model.SERVING], str(path)).signature_def[SIGNATURE]
    feeds = [signature.inputs[name].name for name in interface.input_names(predictor.schema)]
    output = signature.outputs[interface.output_name(predictor.schema)].name
    return lambda inputs: session.run(output, dict(zip(feeds, inputs, strict=True)))


def is_ours(path: Path) -> bool:
    """Each export is a new version, so none replaces anything."""
    return False


def argument_names(names: list[str]) -> list[str]:
    """A signature is traced as a Python function, whose arguments must be ASCII and differ in more than case."""
    arguments, taken = [], {"self"}
    for index, name in enumerate(names):
        argument = re.sub(r"\W", "_", name) if name.isascii() else f"column_{index}"
        if not argument[:1].isalpha():
            argument = f"arg_{argument}"
        while argument.lower() in taken or keyword.iskeyword(argument):
            argument += "_"
        taken.add(argument.lower())
        arguments.append(argument)
    return arguments


def _rename_served_inputs(path: Path, new_names: dict[str, str]) -> None:
    """The signature's definition, which the server reads, allows any name."""
    file = path / "saved_model.pb"
    saved = SavedModel.FromString(file.read_bytes())
    inputs = saved.meta_graphs[0].signature_def[SIGNATURE].inputs
    tensors = {new_names[name]: tensor.SerializeToString() for name, tensor in inputs.items()}
    inputs.clear()
    for name, tensor in tensors.items():
        inputs[name].ParseFromString(tensor)
    file.write_bytes(saved.SerializeToString())
    # It is optional, and describes the file as it was.
    (path / "fingerprint.pb").unlink()
