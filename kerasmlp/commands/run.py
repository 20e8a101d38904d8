"""A finished run at work, for the commands and for Python. The built-in networks need no TensorFlow here."""

import dataclasses
import re
import shlex
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from kerasmlp.console import note
from kerasmlp.data import sources
from kerasmlp.data.dataset import Dataset
from kerasmlp.data.trained_on import RowsToScore, TrainedOn
from kerasmlp.errors import UserError
from kerasmlp.predictor import calibration, explanation, intervals
from kerasmlp.predictor.importance import permutation_importance
from kerasmlp.predictor.keras_part import CustomObjects
from kerasmlp.predictor.ops import Arrays
from kerasmlp.predictor.predictor import DriftCounts, Predictor, note_drift
from kerasmlp.predictor.rows import Rows
from kerasmlp.predictor.scores import Outcomes, Scores
from kerasmlp.predictor.summary import format_result
from kerasmlp.predictor.thresholds import choose_threshold
from kerasmlp.runs.opening import open_finished, open_folder
from kerasmlp.settings.config import Reading
from kerasmlp.settings.options import PredictOptions, RunOptions
from kerasmlp.startup import start_tensorflow

DEFAULT_READING = Reading()


class Run:
    """A trained model with its settings and scores. `kerasmlp.train` and `kerasmlp.load` return one.

    The methods' `inputs` are a path, an array, a frame or pictures. For a file, keyword arguments such as `encoding`
    say how to read it.

    Attributes:
        model_dir: The run's folder.
        metrics: The contents of metrics.json.
        config: The settings, with the defaults filled in.
        classes: The labels, in the order of `predict_proba`'s columns.
        model: The Keras model, which is loaded on first use.

    Example:
        >>> run = kerasmlp.load("runs/penguins")
        >>> run.predict_proba(frame)
    """

    def __init__(self, model_dir: str | Path, custom_objects: CustomObjects | None = None) -> None:
        self.custom_objects = custom_objects
        self.model_dir = open_finished(model_dir).path.absolute()
        self.folder = open_folder(self.model_dir)
        self.metrics = self.folder.read_metrics()
        self.config = self.folder.read_config()
        self.predictor = self.folder.read_model(custom_objects)
        self.schema = self.predictor.schema
        self.classes = self.predictor.classes

    @cached_property
    def model(self) -> Any:
        start_tensorflow()
        from kerasmlp.network.keras_file import load_keras

        return load_keras(self.folder.keras_file, self.custom_objects)

    @cached_property
    def scored_predictor(self) -> Predictor:
        """The model that the run's own scores are of. Under --time, the saved one has learned the test rows too."""
        return self.folder.read_scored_model(self.custom_objects) if self.folder.is_refitted else self.predictor

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "model"}

    def __repr__(self) -> str:
        return format_result(self.metrics, f"Run folder: {self.model_dir}")

    def predict(self, inputs: Any, threshold: float | str | None = None, **reading: Any) -> np.ndarray:
        """A label for each row, as it was written in training, or a number in the target's units.

        Args:
            inputs: The examples.
            threshold: For a binary model, the probability from which the positive class is predicted; or a goal to
                meet on the validation rows, such as "recall:0.8", "precision:0.9" or "f1".
            **reading: How to read a file.
        """
        probability, head = self.threshold(threshold), self.predictor.head
        chunks = self._outputs(inputs, _reading(reading))
        return np.concatenate([head.predictions(outputs, self.classes, probability) for _, _, outputs in chunks])

    def predict_proba(self, inputs: Any, **reading: Any) -> np.ndarray:
        """Calibrated probabilities, of shape (rows, classes)."""
        if not self.schema.classes:
            raise UserError("A regression model has no probabilities. Use predict.")
        chunks = self._outputs(inputs, _reading(reading))
        return np.concatenate([calibration.probabilities(outputs) for _, _, outputs in chunks])

    def predict_interval(self, inputs: Any, interval: float = 0.9, **reading: Any) -> np.ndarray:
        """(rows, 2): a lower and an upper bound, between which a share `interval` of the targets should lie."""
        chunks = self.prediction_columns(inputs, _reading(reading), interval=interval)
        return np.concatenate([np.column_stack([columns["lower"], columns["upper"]]) for columns in chunks])

    def evaluate(self, test_data: Any = None, labels: Any = None, **reading: Any) -> Scores:
        """The scores of metrics.json, on labelled examples or by default on the run's own test rows.

        Examples that the model has trained on are counted as `trained_on`, and left out unless none would be left.

        Args:
            test_data: Examples with their targets, or the features alone.
            labels: The targets, if `test_data` lacks them.
            **reading: How to read a file.
        """
        source = test_data if labels is None else (test_data, labels)
        return self.score(source, _reading(reading))

    def explain(self, inputs: Any, **reading: Any) -> explanation.Explanation:
        """Each column's effect on each row's prediction, and the baseline that the effects add to."""
        note(explanation.describe_baseline(self.predictor))
        parts = [explanation.explain(self.predictor, rows) for rows, _, _ in self._outputs(inputs, _reading(reading))]
        effects, baselines, columns = zip(*parts, strict=True)
        return explanation.Explanation(np.vstack(effects), np.hstack(baselines), columns[0])

    def importance(self, data: Any = None, labels: Any = None, **reading: Any) -> dict[str, float]:
        """By column, the rise in log loss or RMSE when it is shuffled. The arguments are those of `evaluate`."""
        source = data if labels is None else (data, labels)
        predictor = self.scored_predictor if source is None else self.predictor
        return permutation_importance(predictor, self.read_labelled(source, _reading(reading)))

    def score(self, source: Any, reading: Reading, data_dir: str | None = None) -> Scores:
        """The scores on `source`, or without one on the run's own test rows."""
        if source is None:
            predictor, test = self.scored_predictor, self._with_test_rows(data_dir).test_to_score
        else:
            predictor, test = self.predictor, self.read_to_score(source, reading)
        return predictor.score_test(test.rows, outcomes_of(predictor, test.rows)) | test.remarks

    def read_to_score(self, source: Any, reading: Reading) -> RowsToScore:
        """Read labelled examples, and leave out those that the model has trained on."""
        rows = sources.read_labelled(source, self.schema, reading)
        try:
            trained_on = self.folder.read_trained_on()
        except UserError as error:
            note(f"Scoring every row, since those that were trained on are not known. {error}")
            trained_on = TrainedOn()
        return trained_on.to_score(rows)

    def read_labelled(self, source: Any, reading: Reading, data_dir: str | None = None) -> Rows:
        """Read `source`, or without one the run's own test rows."""
        if source is not None:
            return sources.read_labelled(source, self.schema, reading)
        return self._with_test_rows(data_dir).test

    def reload_dataset(self, data_dir: str | None = None) -> Dataset:
        """Read the run's data again, with its splits, refusing data that has changed. It downloads nothing."""
        config = dataclasses.replace(self.config, data_dir=data_dir or self.config.data_dir)
        if not config.train_data:
            from kerasmlp.data.pictures import tfds

            if tfds.needs_download(config):
                raise UserError(
                    f"The data set {config.dataset} is no longer prepared here. If it has moved, give --data_dir; to "
                    f"download it, run: kerasmlp describe {shlex.quote(f'--dataset={config.dataset}')}"
                )
        dataset = self.folder.read_dataset(config)
        if not self.folder.was_trained_on(dataset):
            raise UserError("The run's data has changed since training, so its test rows are lost. Give --test_data.")
        return dataset

    def threshold(self, wanted: float | str | None) -> float:
        """The probability that `wanted` stands for: itself, or the one that meets a goal on the validation rows."""
        if wanted in (None, 0.5, "0.5"):
            return 0.5
        goal = PredictOptions.specs()["threshold"].convert("threshold", wanted)
        if self.schema.task != "binary":
            raise UserError(f"--threshold is for binary models, and this one's task is {self.schema.task}.")
        if not goal[0].isalpha():
            return float(goal)
        threshold = choose_threshold(goal, self.folder.read_held_out().get("validation"))
        note(f"For {goal} on the validation rows, {self.schema.classes[1]!r} is predicted from {threshold:.4g} up.")
        return threshold

    def prediction_columns(
        self,
        source: Any,
        reading: Reading,
        threshold: float | str | None = None,
        interval: float | None = None,
        keep: Sequence[str] = (),
        explain: bool = False,
    ) -> Iterator[dict[str, Any]]:
        """Yield the columns that the `predict` command writes, a chunk of rows at a time."""
        predictor, probability = self.predictor, self.threshold(threshold)
        if interval is not None:
            # A level that cannot be met is refused before any input is read.
            intervals.conformal_quantile(predictor, PredictOptions.specs()["interval"].convert("interval", interval))
        if explain:
            note(explanation.describe_baseline(predictor))
        for rows, inputs, outputs in self._outputs(source, reading, keep):
            columns = predictor.head.columns(outputs, self.classes, probability)
            if interval is not None:
                lower, upper = intervals.interval(predictor, inputs, outputs[:, 0], interval)
                dtype = columns["prediction"].dtype
                columns |= {"lower": lower.astype(dtype), "upper": upper.astype(dtype)}
            if explain:
                effects, _, names = explanation.explain(predictor, rows)
                columns |= {f"effect_{name}": effects[:, i].astype(np.float32) for i, name in enumerate(names)}
            if clashes := columns.keys() & rows.kept.keys():
                raise UserError(
                    f"--keep names {min(clashes)!r}, which the output has a column of its own for. Rename it."
                )
            yield {name: cells[rows.index[0] : rows.index[-1] + 1] for name, cells in rows.kept.items()} | columns

    def _with_test_rows(self, data_dir: str | None) -> Dataset:
        dataset = self.reload_dataset(data_dir)
        if not dataset.test:
            raise UserError("This run has no test rows. Give --test_data.")
        return dataset

    def _outputs(
        self, source: Any, reading: Reading, keep: Sequence[str] = ()
    ) -> Iterator[tuple[Rows, Arrays, np.ndarray]]:
        """`Predictor.outputs` for all that `source` holds, followed by a note of any drift."""
        drift_counts = DriftCounts()
        for rows in sources.read_inputs(source, self.schema, reading, keep):
            yield from self.predictor.outputs(rows, drift_counts)
        note_drift(drift_counts)


def outcomes_of(predictor: Predictor, rows: Rows) -> Outcomes:
    """`Predictor.outcomes`, followed by a note of any drift."""
    drift_counts = DriftCounts()
    outcomes = predictor.outcomes(rows, drift_counts)
    note_drift(drift_counts)
    return outcomes


def open_run(options: RunOptions) -> Run:
    """The run that a command's flags name. The only code that is run is the file that --model names."""
    if not options.model:
        return Run(options.model_dir)
    start_tensorflow()
    from kerasmlp.network.own_source import definitions_in

    return Run(options.model_dir, definitions_in(re.sub(r"(?<=\.py):\w+$", "", options.model)))


def _reading(settings: dict[str, Any]) -> Reading:
    return Reading.from_names(settings) if settings else DEFAULT_READING
