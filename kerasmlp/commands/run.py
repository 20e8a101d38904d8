"""A finished run at work, for the commands and for Python. Only `Run.model` imports TensorFlow."""

import dataclasses
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from kerasmlp.console import note
from kerasmlp.data import sources
from kerasmlp.data.dataset import Dataset
from kerasmlp.errors import UserError
from kerasmlp.predictor import calibration, explanation, intervals
from kerasmlp.predictor.importance import permutation_importance
from kerasmlp.predictor.predictor import note_drift
from kerasmlp.predictor.rows import Rows
from kerasmlp.predictor.scores import Outcomes, Scores
from kerasmlp.predictor.summary import format_result
from kerasmlp.predictor.thresholds import choose_threshold
from kerasmlp.runs import migration
from kerasmlp.runs.folder import RunFolder
from kerasmlp.settings.config import Reading
from kerasmlp.settings.options import PredictOptions

DEFAULT_READING = Reading()


class Run:
    """A trained model with its settings and scores.

    Inputs are a path, an array, a frame or pictures. Keyword arguments such as `encoding` say how to read a file.
    """

    def __init__(self, model_dir: str | Path) -> None:
        self.model_dir = RunFolder.finished(model_dir).path.absolute()
        self.folder = migration.open_folder(self.model_dir)
        self.metrics = self.folder.read_metrics()
        self.config = self.folder.read_config()
        # The model as plain data.
        self.predictor = self.folder.read_model()
        self.schema, self.classes = self.predictor.schema, self.predictor.classes

    @cached_property
    def model(self) -> Any:
        """The Keras model."""
        from kerasmlp.engine.startup import start_tensorflow

        start_tensorflow()
        from kerasmlp.engine.keras_model import load_keras

        return load_keras(self.folder.keras_file)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "model"}

    def __repr__(self) -> str:
        return format_result(self.metrics, f"Run folder: {self.model_dir}")

    def predict(self, inputs: Any, threshold: float | str | None = None, **reading: Any) -> np.ndarray:
        """A label for each row, as it was written in training, or a number in the target's units."""
        cut, head = self.threshold(threshold), self.predictor.head
        return np.concatenate(
            [head.predictions(outputs, self.classes, cut) for outputs in self._outputs(inputs, reading)]
        )

    def predict_proba(self, inputs: Any, **reading: Any) -> np.ndarray:
        """Calibrated probabilities: a row for each input, a column for each of `classes`."""
        if not self.schema.classes:
            raise UserError("A regression model has no probabilities. Use predict.")
        return np.concatenate(list(map(calibration.probabilities, self._outputs(inputs, reading))))

    def predict_interval(self, inputs: Any, interval: float = 0.9, **reading: Any) -> np.ndarray:
        """A lower and an upper bound for each row, between which that share of the targets should lie."""
        batches = self.prediction_columns(inputs, _reading(reading), interval=interval)
        return np.concatenate([np.column_stack([batch["lower"], batch["upper"]]) for batch in batches])

    def evaluate(self, test_data: Any = None, labels: Any = None, **reading: Any) -> Scores:
        """Score labelled examples, or with no arguments the run's own test rows."""
        source = test_data if labels is None else (test_data, labels)
        return self.predictor.score(self.outcomes(self.read_labelled(source, _reading(reading))))

    def explain(self, inputs: Any, **reading: Any) -> explanation.Explanation:
        """Each column's effect on each row's prediction, and the baseline that the effects add to."""
        note(explanation.describe_baseline(self.predictor))
        parts = [explanation.explain(self.predictor, chunk) for chunk, *_ in self._chunks(inputs, _reading(reading))]
        effects, baselines, columns = zip(*parts, strict=True)
        return explanation.Explanation(np.vstack(effects), np.hstack(baselines), columns[0])

    def importance(self, data: Any = None, labels: Any = None, **reading: Any) -> dict[str, float]:
        """The rise in log loss or RMSE when each column is shuffled: on labelled rows, or the run's own test rows."""
        source = data if labels is None else (data, labels)
        return permutation_importance(self.predictor, self.read_labelled(source, _reading(reading)))

    def outcomes(self, rows: Rows) -> Outcomes:
        outcomes = self.predictor.outcomes(rows, drift_counts := Counter[tuple[str, str]]())
        note_drift(drift_counts)
        return outcomes

    def read_labelled(self, source: Any, reading: Reading, data_dir: str | None = None) -> Rows:
        """Read `source`, or without one the run's own test rows."""
        if source is not None:
            return sources.read_labelled(source, self.schema, reading)
        if test := self.reload_dataset(data_dir).test:
            return test
        raise UserError("This run has no test rows. Give --test_data.")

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
        if dataset.fingerprint != self.folder.read_definition()["fingerprint"]:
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
        """Yield the columns of `predict`'s output, a chunk at a time."""
        model, cut = self.predictor, self.threshold(threshold)
        if interval is not None:
            intervals.multiple(model, PredictOptions.specs()["interval"].convert("interval", interval))
        if explain:
            note(explanation.describe_baseline(model))
        for chunk, inputs, outputs in self._chunks(source, reading, keep):
            columns = model.head.columns(outputs, self.classes, cut)
            if interval is not None:
                bounds = intervals.interval(model, inputs, outputs[:, 0], interval)
                columns |= {
                    name: bound.astype(columns["prediction"].dtype)
                    for name, bound in zip(("lower", "upper"), bounds, strict=True)
                }
            if explain:
                effects, _, names = explanation.explain(model, chunk)
                columns |= {f"effect_{name}": effects[:, i].astype(np.float32) for i, name in enumerate(names)}
            if clash := columns.keys() & chunk.kept.keys():
                raise UserError(
                    f"--keep names {min(clash)!r}, which the output has a column of its own for. Rename it."
                )
            yield {name: cells[chunk.index[0] : chunk.index[-1] + 1] for name, cells in chunk.kept.items()} | columns

    def _chunks(
        self, source: Any, reading: Reading, keep: Sequence[str] = ()
    ) -> Iterator[tuple[Rows, dict, np.ndarray]]:
        drift_counts = Counter[tuple[str, str]]()
        for rows in sources.read_inputs(source, self.schema, reading, keep):
            yield from self.predictor.outputs(rows, drift_counts)
        note_drift(drift_counts)

    def _outputs(self, inputs: Any, reading: dict[str, Any]) -> Iterator[np.ndarray]:
        return (outputs for *_, outputs in self._chunks(inputs, _reading(reading)))


def _reading(settings: dict[str, Any]) -> Reading:
    return Reading.from_names(settings) if settings else DEFAULT_READING
