"""A *probe* is a quick extra fit: the recipe's first preset, trained briefly on rows of its own.

Probes are no part of the model. They answer questions about the data, such as how a model will do on later rows. The
probes of one question are the members of one Keras model.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kerasmlp.network.context import TrainingContext
from kerasmlp.network.data import Fold, TrainingData
from kerasmlp.network.train import train_network
from kerasmlp.predictor.predictor import Predictor
from kerasmlp.predictor.rows import Rows, sample_of

MAX_ROWS = 30_000
SHARE_OF_EPOCHS = 0.3


def probe_fold(data: TrainingData, train: np.ndarray, validation: np.ndarray, time_mode: str = "held") -> Fold:
    """The fold of a probe with the rows at those positions, or with samples of them."""
    return Fold(0, sample_of(train, MAX_ROWS), data.sample_to_score(validation), data.recipe.seed, time_mode)


def train_probes(name: str, folds: Sequence[Fold], data: TrainingData, context: TrainingContext) -> list[Predictor]:
    """A predictor for each fold. A classifier is calibrated on that fold's validation rows."""
    preset = data.recipe.presets[0]
    if preset.preset == "own":
        # The question is about the data, so a built-in network can stand in for the user's.
        preset = replace(preset, hidden=(64, 64), activation="relu")
    brief = replace(preset, epochs=max(1, round(SHARE_OF_EPOCHS * preset.epochs)), patience=0)
    members = train_network(name, brief, folds, data, context).members
    predictors = [replace(data.predictor, members=(member,)) for member in members]
    if data.predictor.head.task == "regression":
        return predictors
    return [_calibrated(each, data.rows[fold.validation]) for each, fold in zip(predictors, folds, strict=True)]


def _calibrated(predictor: Predictor, rows: Rows) -> Predictor:
    chunks = rows.chunks(predictor.rows_per_chunk)
    raw = np.concatenate([predictor.raw_outputs(predictor.prepare(chunk)) for chunk in chunks])
    return replace(predictor, head=predictor.head.calibrated(raw, rows.read_targets(), rows.read_weights()))
