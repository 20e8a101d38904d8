"""A finished run at work: `predict` and `evaluate`, for the command line and for Python."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from kerasmlp.data import sources, tfds
from kerasmlp.data.dataset import Dataset, Examples
from kerasmlp.engine.inference import Forward
from kerasmlp.engine.model_file import load_model
from kerasmlp.settings.config import Reading
from kerasmlp.errors import UserError
from kerasmlp.settings.options import PredictOptions, ScoringOptions
from kerasmlp.model.probabilities import predicted_classes, probabilities
from kerasmlp.runs.folder import RunFolder
from kerasmlp.model.scores import Scores, score

DEFAULT_READING = Reading()


class Run:
    """A trained model with its settings and scores.

    Inputs are a path, a NumPy array or a DataFrame. Keyword arguments such as `encoding` say how to read a CSV file.
    """

    def __init__(self, model_dir: str | Path) -> None:
        self.folder = RunFolder.finished(model_dir)
        self.model_dir = self.folder.path.absolute()
        self.config = self.folder.read_config()
        self.metrics = self.folder.read_metrics()
        self.schema = self.folder.read_schema()
        self.classes = np.array(self.schema.classes)
        self.model, self.network = load_model(self.folder.model_file)
        self.forward = Forward(self.network, "uint8" if self.schema.source == "pictures" else "float32")

    def __repr__(self) -> str:
        return f"<Run of a {self.schema.task} {self.config.model} in {self.model_dir}>"

    def predict(self, inputs: Any, threshold: float | None = None, **reading: Any) -> np.ndarray:
        """A label for each row, as it was written in training, or a number in the target's units."""
        self._check_threshold(threshold)
        return self._decide(self._outputs(inputs, reading), threshold)

    def predict_proba(self, inputs: Any, **reading: Any) -> np.ndarray:
        """Calibrated probabilities: a row for each input, a column for each of `classes`."""
        if self.schema.task == "regression":
            raise UserError("A regression model has no probabilities. Use predict.")
        return probabilities(self._outputs(inputs, reading))

    def evaluate(self, test_data: Any = None, labels: Any = None, **reading: Any) -> Scores:
        """Score labelled examples, or with no arguments the run's own test rows."""
        source = test_data if labels is None else (test_data, labels)
        return self.score(self.read_examples(source, Reading.from_names(reading)))

    def score(self, examples: Examples) -> Scores:
        outputs = self.forward(examples.chunks())
        return score(outputs, examples.read_targets(), self.schema, self.metrics["trivial_output"])

    def read_examples(self, source: Any, reading: Reading, data_dir: str | None = None) -> Examples:
        """Read `source`, or without one the run's own test rows."""
        if source is not None:
            return sources.read_examples(source, self.schema, reading)
        if test := self.reload_dataset(data_dir).test:
            return test
        raise UserError("This run has no test rows. Give --test_data.")

    def reload_dataset(self, data_dir: str | None = None) -> Dataset:
        """Read and split the run's data again, refusing data that has changed. It downloads nothing."""
        config = dataclasses.replace(self.config, data_dir=data_dir or self.config.data_dir)
        if not config.train_data and tfds.needs_download(config):
            raise UserError(
                f"The data set {config.dataset} is no longer prepared here. If it has moved, give --data_dir; to "
                f"download it, run: kerasmlp describe --dataset={config.dataset}"
            )
        dataset = sources.load(config)
        if dataset.fingerprint != self.folder.read_fingerprint():
            raise UserError("The run's data has changed since training, so its test rows are lost. Give --test_data.")
        return dataset

    def prediction_columns(self, source: Any, reading: Reading, threshold: float | None) -> Iterator[dict[str, Any]]:
        """Yield the columns of `predict`'s output, a piece at a time."""
        self._check_threshold(threshold)
        for inputs in sources.read_inputs(source, self.schema, reading):
            outputs = self.forward([inputs.features])
            columns = {"file": np.array(inputs.files)} if inputs.files else {}
            columns["prediction"] = self._decide(outputs, threshold)
            if self.schema.classes:
                shares = probabilities(outputs).astype(np.float32).T
                columns |= {
                    f"probability_{name}": column for name, column in zip(self.schema.classes, shares, strict=True)
                }
            yield columns

    def _outputs(self, inputs: Any, reading: dict[str, Any]) -> np.ndarray:
        pieces = sources.read_inputs(inputs, self.schema, Reading.from_names(reading) if reading else DEFAULT_READING)
        return self.forward(piece.features for piece in pieces)

    def _decide(self, outputs: np.ndarray, threshold: float | None) -> np.ndarray:
        if self.schema.task == "regression":
            return outputs[:, 0]
        return self.classes[predicted_classes(outputs, 0.5 if threshold is None else threshold)]

    def _check_threshold(self, threshold: float | None) -> None:
        if threshold not in (None, 0.5):
            PredictOptions.specs()["threshold"].convert("threshold", threshold)
            if self.schema.task != "binary":
                raise UserError(f"--threshold is for binary models, and this one's task is {self.schema.task}.")


def evaluate(options: ScoringOptions) -> Scores:
    run = Run(options.model_dir)
    return run.score(run.read_examples(options.test_data, options, options.data_dir))


def predict(options: PredictOptions) -> None:
    # Imported here, since it brings Arrow along and Python callers do not need it.
    from kerasmlp.commands.output import write_predictions

    output = Path(options.output).expanduser() if options.output else None
    run = Run(options.model_dir)
    if output and output.exists():
        for name, path in {
            "input": options.input,
            "training data": run.config.train_data,
            "test data": run.config.test_data,
        }.items():
            if path and Path(path).expanduser().exists() and output.samefile(Path(path).expanduser()):
                raise UserError(f"--output={output} is the {name} itself. Choose another file.")
    write_predictions(run.prediction_columns(options.input, options, options.threshold), output)
