"""What TensorBoard shows of a run. Samples are small and inspections few, so that it costs little however long."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from kerasmlp.data.dataset import Examples
from kerasmlp.engine.networks import dense_stack, encode
from kerasmlp.engine.tensorboard import drawings, summaries
from kerasmlp.engine.tensorboard.summaries import Summary, histogram, image, scalar, table
from kerasmlp.engine.trainer import Trainer
from kerasmlp.model.probabilities import predicted_classes, probabilities
from kerasmlp.model.schema import Schema

INSPECTIONS = 6
SAMPLE_ROWS = 256
PROJECTED_ROWS = 500
SAMPLE_VALUES = 2**22
MOST_UNITS, MOST_TEMPLATES, MOST_CLASSES, MOST_MISTAKES = 18, 100, 20, 18
# The paths are relative, so the run can move. Labels go in a .txt file, which no spreadsheet takes for its own.
PROJECTOR_CONFIG = """embeddings {
  tensor_name: "last_hidden_layer"
  tensor_path: "activations.tsv"
  metadata_path: "labels.txt"
}
"""


class Inspector:
    """Writes `train/` and `validation/` in the folder `run`, from the trainer's current epoch on."""

    def __init__(self, run: Path, trainer: Trainer) -> None:
        self.run, self.trainer, self.schema = run, trainer, trainer.dataset.schema
        resumed_at = trainer.progress.epochs
        self.train, self.validation = (summaries.reopen(run / name, resumed_at) for name in ("train", "validation"))
        if not resumed_at:
            self.train.write(0, [summaries.settings_table(trainer.config)])
            self.train.write_event(graph_def=trainer.forward.run.graph.as_graph_def().SerializeToString())
        sample = trainer.dataset.train.sample(self._rows_that_fit(SAMPLE_ROWS))
        self.inputs = encode(trainer.network, sample.read_features())
        self.targets = tf.constant(trainer.head.scale_targets(sample.read_targets()))

    def after_epoch(self, row: Mapping[str, float]) -> None:
        """Write a row of the history under the tags that Keras uses, and now and then look into the network."""
        epoch, epochs = int(row["epoch"]), self.trainer.epochs
        row = {**row, "examples_per_second": len(self.trainer.dataset.train) / row["seconds"]}
        train = [scalar(f"epoch_{name}", row[name]) for name in row if name != "epoch" and not name.startswith("val_")]
        if epoch in (1, epochs) or epoch % math.ceil(epochs / INSPECTIONS) == 0:
            train += [*self._health(), *self._weights()]
        self.train.write(epoch, train)
        validation = [scalar(f"epoch_{name[4:]}", row[name]) for name in row if name.startswith("val_")]
        self.validation.write(epoch, validation)

    def finish(self, validation_outputs: np.ndarray | None) -> None:
        """Show the finished model's mistakes and features: on the validation rows, or else on some training rows."""
        split, examples, outputs = "validation", self.trainer.dataset.validation, validation_outputs
        if outputs is None:
            split, examples = "train", self.trainer.dataset.train.sample(self._rows_that_fit(PROJECTED_ROWS))
            outputs = self.trainer.forward(examples.chunks())
        if self.schema.task == "regression":
            values = [_largest_errors(examples, outputs)]
        else:
            values = [*_confusion(examples, outputs, self.schema), *_mistakes(examples, outputs, self.schema)]
        summaries.write_final(self.run / split, self.trainer.progress.best_epoch, values)
        if self.trainer.config.hidden:
            self._project(self.run / split, examples.sample(self._rows_that_fit(PROJECTED_ROWS)))

    def close(self) -> None:
        self.train.close()
        self.validation.close()

    def _rows_that_fit(self, wanted: int) -> int:
        widest = max(max(layer.kernel.shape) for layer in dense_stack(self.trainer.network))
        return min(wanted, max(32, SAMPLE_VALUES // widest))

    def _activations(self, inputs: tf.Tensor) -> list[tf.Tensor]:
        """Each Dense layer's output for encoded `inputs`, with no dropout."""
        outputs = [inputs]
        for layer in dense_stack(self.trainer.network):
            outputs.append(layer.call(outputs[-1]))
        return outputs[1:]

    def _health(self) -> Iterator[Summary.Value]:
        network, head = self.trainer.network, self.trainer.head
        with tf.GradientTape() as tape:
            *hidden, outputs = self._activations(self.inputs)
            losses = head.loss((outputs - head.mean) / head.spread, self.targets)
        gradients = tape.gradient(losses, network.trainable_variables)
        squares = sum(np.square(gradient.numpy(), dtype=np.float64).sum() for gradient in gradients)
        yield scalar("gradient_norm", math.sqrt(squares) / len(self.targets))
        for layer, values in zip(dense_stack(network), hidden, strict=False):
            if layer.activation is keras.activations.relu:
                yield scalar(f"dead_units/{layer.name}", 1 - values.numpy().any(axis=0).mean())

    def _weights(self) -> Iterator[Summary.Value]:
        layers = dense_stack(self.trainer.network)
        for layer in layers:
            yield histogram(f"{layer.name}/kernel", layer.kernel.numpy())
            yield histogram(f"{layer.name}/bias", layer.bias.numpy())
        if _has_pictures(self.schema):
            # A binary model's one template is the positive class's.
            names = _drawable_names(self.schema)[-layers[0].units :] or ["output"]
            captions = [[name] for name in names[:MOST_TEMPLATES]] if len(layers) == 1 else [[]] * MOST_UNITS
            units = layers[0].kernel.numpy().T[: len(captions)].reshape(-1, *self.schema.input_shape)
            sheet = drawings.contact_sheet(drawings.weights_in_colour(units), captions[: len(units)])
            yield image("first_layer_weights", sheet)

    def _project(self, folder: Path, examples: Examples) -> None:
        *_, hidden, outputs = self._activations(encode(self.trainer.network, examples.read_features()))
        if self.schema.classes:
            # The projector's reader knows no quoting, so a label must hold no tab or line break.
            names = np.array([" ".join(str(label).split()) for label in self.schema.classes])
            labels = zip(names[examples.read_targets()], names[predicted_classes(outputs.numpy())], strict=True)
        else:
            labels = zip(examples.read_targets(), outputs.numpy()[:, 0], strict=True)
        np.savetxt(folder / "activations.tsv", hidden.numpy(), "%.3g", delimiter="\t")
        lines = [f"{label}\t{predicted}\n" for label, predicted in [("label", "predicted"), *labels]]
        # A class named by a folder may hold bytes that are no text.
        (folder / "labels.txt").write_text("".join(lines), "utf-8", "backslashreplace")
        (folder / "projector_config.pbtxt").write_text(PROJECTOR_CONFIG, "utf-8")


def _confusion(examples: Examples, outputs: np.ndarray, schema: Schema) -> Iterator[Summary.Value]:
    """The confusion matrix of the classes that take part in the most mistakes."""
    targets, predicted = examples.read_targets(), predicted_classes(outputs)
    pairs = np.column_stack([targets, predicted])
    involved = np.bincount(pairs[targets != predicted].ravel(), minlength=len(schema.classes))
    shown = np.sort(np.argsort(-involved, kind="stable")[:MOST_CLASSES])
    counts = np.array([np.bincount(predicted[targets == true], minlength=len(involved))[shown] for true in shown])
    names, drawable = [schema.classes[index] for index in shown], _drawable_names(schema)
    rows = [(name, *row) for name, row in zip(names, counts, strict=True)]
    yield table("confusion_counts", ["true \\ predicted", *names], rows)
    yield image("confusion_matrix", drawings.heat_map(counts, [drawable[index] for index in shown]))


def _mistakes(examples: Examples, outputs: np.ndarray, schema: Schema) -> Iterator[Summary.Value]:
    targets, predicted = examples.read_targets(), predicted_classes(outputs)
    wrong = np.flatnonzero(targets != predicted)
    confidence = probabilities(outputs[wrong]).max(axis=1)
    order = np.argsort(-confidence, kind="stable")[:MOST_MISTAKES]
    worst, classes = wrong[order], schema.classes
    rows = [
        (examples.rows[index] + 1, classes[targets[index]], classes[predicted[index]], f"{share:.1%}")
        for index, share in zip(worst, confidence[order], strict=True)
    ]
    yield table("confident_mistakes", ["example", "true", "predicted", "probability"], rows)
    if _has_pictures(schema) and len(worst):
        names = _drawable_names(schema)
        captions = [[f"true {names[targets[index]]}", f"said {names[predicted[index]]}"] for index in worst]
        pictures = drawings.pixels_in_colour(examples[worst].read_features())
        yield image("confident_mistakes_pictured", drawings.contact_sheet(pictures, captions))


def _largest_errors(examples: Examples, outputs: np.ndarray) -> Summary.Value:
    targets = examples.read_targets()
    worst = np.argsort(-np.abs(outputs[:, 0] - targets), kind="stable")[:MOST_MISTAKES]
    rows = [(examples.rows[index] + 1, f"{targets[index]:g}", f"{outputs[index, 0]:g}") for index in worst]
    return table("largest_errors", ["example", "true", "predicted"], rows)


def _has_pictures(schema: Schema) -> bool:
    return schema.source == "pictures" and len(schema.input_shape) >= 2


def _drawable_names(schema: Schema) -> list[str]:
    """Pillow's own font has little beyond ASCII, so any other class is drawn as its position."""
    return [str(label) if str(label).isascii() else f"#{index + 1}" for index, label in enumerate(schema.classes)]
