"""scikit-learn estimators over the engine's `fit`. They write no folder, and only `fit` and `save` need TensorFlow."""

import inspect
import numbers
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, _safe_indexing, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from kerasmlp import console
from kerasmlp.commands import planning, train
from kerasmlp.commands.run import DEFAULT_READING, Run
from kerasmlp.data import sources
from kerasmlp.data.dataset import Dataset, Given
from kerasmlp.data.targets import encode_targets
from kerasmlp.engine import memory
from kerasmlp.engine.observers import Keeper
from kerasmlp.engine.progress import Display
from kerasmlp.engine.startup import starting_tensorflow
from kerasmlp.errors import UserError
from kerasmlp.predictor import calibration, intervals
from kerasmlp.predictor.backend import Arrays
from kerasmlp.predictor.labels import spelling
from kerasmlp.predictor.predictor import note_drift
from kerasmlp.runs.folder import RunFolder
from kerasmlp.settings.config import IN_MEMORY, Config
from kerasmlp.settings.options import PredictOptions

# These concern files, or are settled by the class and by the arguments of `fit`.
LEFT_OUT = (
    *("dataset", "data_dir", "train_data", "validation_data", "test_data", "test_split", "target", "task"),
    *("encoding", "header", "sheet", "picture_size", "model_dir", "checkpoint_secs", "profile"),
)
SETTINGS = {name: getattr(Config, name) for name in Config.specs() if name not in LEFT_OUT}
DEFAULTS = SETTINGS | {"random_state": None, "verbose": False}


@dataclass(frozen=True)
class _Record(Dataset):
    """What a run stores of its data: the splits and hashes, and no row."""

    fingerprint: str = ""

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        rows = dataset.rows
        ranks = None if rows.time is None else np.unique(rows.time, return_inverse=True)[1].astype(np.float64)
        rows = replace(rows, values=np.empty((len(rows), 0)), targets=None, texts={}, weights=None, time=ranks)
        return cls(rows, dataset.splits, dataset.hashes, None, dataset.earlier, dataset.fingerprint)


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
        """`X` is a frame as it is, with any text, dates and missing values, or an array, dense or sparse."""
        sources.require_same_order(X, y)
        X, y = self._features(X, reset=True), self._targets(column_or_1d(y, warn=True))
        weights = None if sample_weight is None else _weights(sample_weight, y)
        if weights is not None and not weights.all():
            X, y, weights = (_safe_indexing(part, np.flatnonzero(weights)) for part in (X, y, weights))
        with console.quiet(not self.verbose):
            with starting_tensorflow():
                config, dataset = planning.load(self._config(y), Given((X, y)))
                for line in dataset.schema.account:
                    console.note(line)
                if weights is not None:
                    rows = dataset.rows
                    weighted = replace(rows, weights=weights[rows.read_source_rows()] * rows.read_weights())
                    dataset = replace(dataset, rows=weighted)
                intent = planning.intend(config, dataset, checks_transfer=False)
                (plan := intent.plan).refuse_if_larger_than(memory.free_bytes())
            from kerasmlp.engine.cluster import connect
            from kerasmlp.engine.fit import fit

            cluster, keeper = connect(intent.config), Keeper()
            cluster.refuse_if_too_large(plan)
            with closing(Display()) as display:
                fit(plan.rows, plan.splits, plan.recipe, [keeper, display], plan=plan, cluster=cluster)
        self._definition = (intent.given, intent.config, plan.recipe, _Record.of(dataset), plan.model.schema)
        self._results, self.metrics_ = keeper.results, keeper.results.metrics
        return self

    def save(self, path: str | Path) -> Run:
        """Write an ordinary run to a new or empty folder."""
        check_is_fitted(self, "metrics_")
        if (folder := RunFolder(path)).holds_other_files:
            raise UserError(f"{folder.path} holds other files. Save to a new or empty folder.")
        with folder.lock():
            folder.write_definition(*self._definition)
            train.save(folder, self._definition[1], self._results)
        return Run(folder.path)

    def _targets(self, y: np.ndarray) -> np.ndarray:
        return check_array(y, dtype=np.float64, ensure_2d=False, input_name="y")

    def _task(self, y: np.ndarray) -> str:
        return "regression"

    def _first(self) -> Any:
        return getattr(self.init_from, "model_dir", self.init_from)

    def _config(self, y: np.ndarray) -> Config:
        settings = {name: getattr(self, name) for name in SETTINGS} | {"init_from": self._first()}
        if isinstance(self.random_state, numbers.Integral):
            settings["seed"] = self.random_state
        elif self.random_state is not None:
            settings["seed"] = check_random_state(self.random_state).randint(2**31 - 1)
        return Config.from_names(settings | {"train_data": IN_MEMORY, "test_split": 0, "task": self._task(y)})

    def _features(self, X: Any, reset: bool) -> Any:
        """A frame stays as it is, to be matched by name. Anything else gets scikit-learn's checks."""
        is_frame = hasattr(X, "columns") or (isinstance(X, Mapping) and not issparse(X))
        if is_frame and (reset or self._results.model.schema.source == "table"):
            return validate_data(self, X, skip_check_array=True) if reset else X
        # NumPy would turn the numbers beside a text into text.
        X = np.array(X, object) if isinstance(X, list) and np.asarray(X).dtype.kind in "US" else X
        checks = {"accept_sparse": "csr", "dtype": None, "ensure_all_finite": "allow-nan", "allow_nd": True}
        return validate_data(self, X, reset=reset, ensure_min_samples=1 + reset, **checks)

    def _outputs(self, X: Any) -> Iterator[tuple[Arrays, np.ndarray]]:
        check_is_fitted(self, "metrics_")
        model, drift_counts = self._results.model, Counter[tuple[str, str]]()
        X = self._features(X, reset=False)
        with console.quiet(not self.verbose):
            for rows in sources.read_inputs(X, model.schema, DEFAULT_READING):
                yield from ((inputs, outputs) for _, inputs, outputs in model.outputs(rows, drift_counts))
            note_drift(drift_counts)


class MLPClassifier(ClassifierMixin, _MLP):
    """A classifier with calibrated probabilities. The arguments are the flags of `kerasmlp train`."""

    def predict_proba(self, X: Any) -> np.ndarray:
        """A row for each of `X`, and a column for each of `classes_`. A class with no weight in training gets 0."""
        shares = np.concatenate([calibration.probabilities(outputs) for _, outputs in self._outputs(X)])
        known, ordered = (
            np.array(self._results.model.schema.classes, object),
            np.zeros((len(shares), len(self.classes_))),
        )
        ordered[:, encode_targets(known, "multiclass", tuple(self.classes_.tolist()), "y")] = shares
        return ordered

    def predict(self, X: Any) -> np.ndarray:
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def _targets(self, y: np.ndarray) -> np.ndarray:
        check_classification_targets(y)
        # The rows that a model trains on from may lack some of its classes.
        self.classes_ = np.union1d(y, Run(first).classes) if (first := self._first()) else np.unique(y)
        if len({spelling(label) for label in self.classes_.tolist()}) < len(self.classes_):
            raise UserError("Two labels differ only in space or spelling, as '1' and '1.0' do. Merge or rename them.")
        return y

    def _task(self, y: np.ndarray) -> str:
        if (count := len(np.unique(y))) < 2:
            raise UserError("The labels hold only one class, so there is nothing to learn.")
        return "binary" if count == 2 else "multiclass"


class MLPRegressor(RegressorMixin, _MLP):
    """A regressor with prediction intervals. The arguments are the flags of `kerasmlp train`."""

    def predict(self, X: Any) -> np.ndarray:
        return np.concatenate([outputs[:, 0] for _, outputs in self._outputs(X)])

    def predict_interval(self, X: Any, interval: float = 0.9) -> np.ndarray:
        """A lower and an upper bound for each row, between which that share of the targets should lie."""
        level = PredictOptions.specs()["interval"].convert("interval", interval)
        bounds = [
            intervals.interval(self._results.model, inputs, outputs[:, 0], level)
            for inputs, outputs in self._outputs(X)
        ]
        return np.hstack(bounds).T


def _weights(sample_weight: Any, y: np.ndarray) -> np.ndarray:
    weights = check_array(sample_weight, dtype=np.float64, ensure_2d=False, input_name="sample_weight")
    check_consistent_length(weights, y)
    if weights.ndim != 1 or weights.min() < 0 or not weights.any():
        raise UserError("sample_weight takes one weight for each row: none negative, and not all zero.")
    return weights
