"""scikit-learn estimators. They train as `kerasmlp train` does, with no folder, and predict without TensorFlow."""

import inspect
import numbers
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, _safe_indexing, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from kerasmlp import console
from kerasmlp.commands import train
from kerasmlp.commands.run import DEFAULT_READING, Run
from kerasmlp.data import sources
from kerasmlp.data.dataset import Given
from kerasmlp.data.targets import encode_targets
from kerasmlp.errors import UserError
from kerasmlp.predictor import calibration, intervals
from kerasmlp.predictor.labels import spelling
from kerasmlp.predictor.ops import Arrays
from kerasmlp.predictor.predictor import DriftCounts, note_drift
from kerasmlp.runs.folder import RunFolder
from kerasmlp.runs.splits_file import splits_arrays
from kerasmlp.settings.config import IN_MEMORY, Config
from kerasmlp.settings.options import PredictOptions

# These concern files, or are settled by the class and by the arguments of `fit`.
LEFT_OUT = (
    *("dataset", "data_dir", "train_data", "validation_data", "test_data", "test_split", "target", "task"),
    *("encoding", "header", "sheet", "picture_size", "model_dir", "checkpoint_secs", "profile"),
)
SETTINGS = {name: getattr(Config, name) for name in Config.specs() if name not in LEFT_OUT}
DEFAULTS = SETTINGS | {"random_state": None, "verbose": False}


class _MLP(BaseEstimator):
    def __init__(self, **settings: Any) -> None:
        inspect.signature(_MLP.__init__).bind(self, **settings)
        self.__dict__ |= DEFAULTS | settings

    # scikit-learn reads the parameters from the signature, so each new flag is one too.
    __init__.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)]
        + [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=value) for name, value in DEFAULTS.items()]
    )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on all the rows, of which some validate and none test.

        Args:
            X: A frame as it is, with any text, dates and missing values; or an array, dense or sparse.
            y: A label or a number for each row.
            sample_weight: Each row's weight in the loss and the scores. Rows of weight 0 are dropped.
        """
        sources.require_same_order(X, y)
        X = self._features(X, reset=True)
        y = self._targets(column_or_1d(y, warn=True))
        weights = None if sample_weight is None else _weights(sample_weight, y)
        if weights is not None and not weights.all():
            X, y, weights = (_safe_indexing(part, np.flatnonzero(weights)) for part in (X, y, weights))
        with console.quiet(not self.verbose):
            run = train.prepare(self._config(y), Given((X, y), sample_weight=weights))
            self._results = train.train_in_memory(run)
        # This is what `save` needs besides the results. It holds no row's values.
        self._definition, self._filled_config, self._splits = run.definition, run.config, splits_arrays(run.dataset)
        self.metrics_ = self._results.metrics
        return self

    def save(self, path: str | Path) -> Run:
        """Write an ordinary run to a new or empty folder, and return it."""
        check_is_fitted(self, "metrics_")
        folder = RunFolder(path)
        if folder.holds_other_files:
            raise UserError(f"{folder.path} holds other files. Save to a new or empty folder.")
        with folder.lock():
            folder.write_definition(self._definition, self._filled_config, self._splits)
            train.save(folder, self._filled_config, self._results)
        return Run(folder.path)

    def _targets(self, y: np.ndarray) -> np.ndarray:
        return check_array(y, dtype=np.float64, ensure_2d=False, input_name="y")

    def _task(self, y: np.ndarray) -> str:
        return "regression"

    def _initial_run(self) -> Any:
        return getattr(self.init_from, "model_dir", self.init_from)

    def _config(self, y: np.ndarray) -> Config:
        settings = {name: getattr(self, name) for name in SETTINGS} | {"init_from": self._initial_run()}
        if isinstance(self.random_state, numbers.Integral):
            settings["seed"] = self.random_state
        elif self.random_state is not None:
            settings["seed"] = check_random_state(self.random_state).randint(2**31 - 1)
        return Config.from_names(settings | {"train_data": IN_MEMORY, "test_split": 0, "task": self._task(y)})

    def _features(self, X: Any, reset: bool) -> Any:
        """A frame stays as it is, to be matched by name. Anything else gets scikit-learn's checks."""
        is_frame = hasattr(X, "columns") or (isinstance(X, Mapping) and not issparse(X))
        if is_frame and (reset or self._results.predictor.schema.source == "table"):
            return validate_data(self, X, skip_check_array=True) if reset else X
        # NumPy would turn the numbers beside a text into text.
        X = np.array(X, object) if isinstance(X, list) and np.asarray(X).dtype.kind in "US" else X
        checks = {"accept_sparse": "csr", "dtype": None, "ensure_all_finite": "allow-nan", "allow_nd": True}
        return validate_data(self, X, reset=reset, ensure_min_samples=2 if reset else 1, **checks)

    def _outputs(self, X: Any) -> Iterator[tuple[Arrays, np.ndarray]]:
        check_is_fitted(self, "metrics_")
        predictor, drift_counts = self._results.predictor, DriftCounts()
        X = self._features(X, reset=False)
        with console.quiet(not self.verbose):
            for rows in sources.read_inputs(X, predictor.schema, DEFAULT_READING):
                yield from ((inputs, outputs) for _, inputs, outputs in predictor.outputs(rows, drift_counts))
            note_drift(drift_counts)


class MLPClassifier(ClassifierMixin, _MLP):
    """A classifier with calibrated probabilities.

    Args:
        random_state: Takes the place of `seed`.
        verbose: Whether to show how the columns were read, and the progress.
        **settings: The flags of `kerasmlp train`, such as `effort`, `hidden` and `group`, less those about files.

    Example:
        >>> cross_val_score(MLPClassifier(effort="low"), frame, labels)
    """

    def predict_proba(self, X: Any) -> np.ndarray:
        """A row for each of `X`, and a column for each of `classes_`. A class with no weight in training gets 0."""
        shares = np.concatenate([calibration.probabilities(outputs) for _, outputs in self._outputs(X)])
        known = np.array(self._results.predictor.schema.classes, object)
        ordered = np.zeros((len(shares), len(self.classes_)))
        ordered[:, encode_targets(known, "multiclass", tuple(self.classes_.tolist()), "y")] = shares
        return ordered

    def predict(self, X: Any) -> np.ndarray:
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def _targets(self, y: np.ndarray) -> np.ndarray:
        check_classification_targets(y)
        # The rows that a model trains on from may lack some of its classes.
        self.classes_ = np.union1d(y, Run(earlier).classes) if (earlier := self._initial_run()) else np.unique(y)
        if len({spelling(label) for label in self.classes_.tolist()}) < len(self.classes_):
            raise UserError("Two labels differ only in space or spelling, as '1' and '1.0' do. Merge or rename them.")
        return y

    def _task(self, y: np.ndarray) -> str:
        if (count := len(np.unique(y))) < 2:
            raise UserError("The labels hold only one class, so there is nothing to learn.")
        return "binary" if count == 2 else "multiclass"


class MLPRegressor(RegressorMixin, _MLP):
    """A regressor with prediction intervals. Its arguments are those of `MLPClassifier`.

    Example:
        >>> lower, upper = MLPRegressor().fit(frame, prices).predict_interval(new_frame, 0.9).T
    """

    def predict(self, X: Any) -> np.ndarray:
        return np.concatenate([outputs[:, 0] for _, outputs in self._outputs(X)])

    def predict_interval(self, X: Any, interval: float = 0.9) -> np.ndarray:
        """A lower and an upper bound for each row, between which that share of the targets should lie."""
        level = PredictOptions.specs()["interval"].convert("interval", interval)
        bounds = [
            intervals.interval(self._results.predictor, inputs, outputs[:, 0], level)
            for inputs, outputs in self._outputs(X)
        ]
        return np.hstack(bounds).T


def _weights(sample_weight: Any, y: np.ndarray) -> np.ndarray:
    weights = check_array(sample_weight, dtype=np.float64, ensure_2d=False, input_name="sample_weight")
    check_consistent_length(weights, y)
    if weights.ndim != 1 or weights.min() < 0 or not weights.any():
        raise UserError("sample_weight takes one weight for each row: none negative, and not all zero.")
    return weights
