"""Choosing a linear model's L2 penalty by cross-validation, with all penalties and folds in one Keras model."""

from dataclasses import replace
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from kerasmlp.network.data import TrainingData
from kerasmlp.network.initialization import linear_features, principal_axes
from kerasmlp.network.losses import loss_for
from kerasmlp.network.policy import dtype_policy
from kerasmlp.predictor.reparameterization import MIN_VARIANCE, PrincipalAxes
from kerasmlp.predictor.rows import Rows
from kerasmlp.settings.hyperparameters import Hyperparameters
from kerasmlp.training.fit import fit
from kerasmlp.training.schedules import WarmUpAndDecay

# Each is the factor of half the sum of the squared weights, which is added to the mean loss.
PENALTIES = np.logspace(1, -8, 15)
# A penalty must lower the held-out loss by as much as this many rows have. Else the plain fit is kept.
MIN_GAIN_IN_ROWS = 2
STANDARD_ERRORS = 0.5
FOLDS = 5
STEPS = 200
LEARNING_RATE = 0.3
# Every step takes all rows of a sample. These bound its multiply-adds, first by using fewer folds and then fewer rows.
WORK_PER_STEP = 2 * 10**8
MIN_ROWS = 2000
MAX_ROWS = 20_000
MAX_WEIGHTS = 4_000_000


class PenalizedDense(keras.Layer):
    """Linear models that share their inputs: (batch, features) gives (batch, models, units).

    Args:
        scales: (features, models). Each model learns weights that are multiplied by its own scales.
        penalties: (models,), on those products.
        units: The number of each model's outputs.
    """

    def __init__(self, scales: np.ndarray, penalties: np.ndarray, units: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.scales = tf.constant(scales[:, :, None], tf.float32)
        self.penalties = tf.constant(penalties[:, None], tf.float32)
        self.kernel = self.add_weight((*scales.shape, units), "zeros", name="kernel")
        self.bias = self.add_weight((len(penalties), units), "zeros", name="bias")
        self.built = True

    def call(self, features: tf.Tensor) -> tf.Tensor:
        kernel = self.kernel * self.scales
        self.add_loss(tf.reduce_sum(self.penalties * tf.square(kernel)) / 2)
        return tf.tensordot(features, kernel, axes=1) + self.bias


def choose_penalty(data: TrainingData, hyperparameters: Hyperparameters) -> float:
    """The one of PENALTIES that does best on held-out parts of the training rows."""
    (fold,) = data.folds(hyperparameters)
    rows, head = data.rows[fold.train].counted(), data.predictor.head
    features_of = linear_features(data, hyperparameters, fold)
    axes = principal_axes(rows, features_of, may_be_wide=True)
    if axes is None:
        return 0.0
    axes = axes.varying()
    weights_per_fold = len(axes.variances) * len(PENALTIES) * head.width
    if len(rows) < 2 * FOLDS or not 0 < weights_per_fold <= MAX_WEIGHTS:
        # This is scikit-learn's default.
        return 1 / len(rows)

    affordable_rows = WORK_PER_STEP // weights_per_fold
    sample = rows.sample(int(np.clip(affordable_rows, MIN_ROWS, MAX_ROWS)))
    fold_count = int(np.clip(min(affordable_rows, 2 * MAX_ROWS) // len(sample), 1, FOLDS))
    folds = _folds_of(sample, fold.seed)
    fold_count = min(fold_count, folds.max() + 1)
    features = np.concatenate([axes.rotate(features_of(chunk)) for chunk in sample.chunks(4096)])
    is_held_out = folds[:, None] == np.arange(fold_count)
    losses = _held_out_losses(data, hyperparameters, sample, features, axes, is_held_out)
    # The best penalty on the sum of the losses hardly depends on the number of rows, and this one is on their mean.
    trained_rows = (~is_held_out).sum(axis=0).mean()
    return float(_best_penalty(losses) * trained_rows / len(rows))


def _best_penalty(losses: np.ndarray) -> float:
    """`losses` has the shape (held-out rows, penalties)."""
    best = losses[:, [losses.mean(axis=0).argmin()]]
    excess = losses - best
    if excess[:, -1].sum() <= MIN_GAIN_IN_ROWS * best.mean():
        return PENALTIES[-1]
    # Of the penalties that the rows cannot tell from the best, the largest is the safest on rows unlike them.
    is_as_good = excess.mean(axis=0) <= STANDARD_ERRORS * excess.std(axis=0) / len(excess) ** 0.5
    return PENALTIES[is_as_good.argmax()]


def _folds_of(rows: Rows, seed: int) -> np.ndarray:
    """A group's rows, or those of a stretch of time, share a fold."""
    clusters = rows.read_clusters()
    if clusters is None or not clusters.any():
        return np.random.default_rng(seed).permutation(len(rows)) % FOLDS
    return np.unique(clusters, return_inverse=True)[1] % FOLDS


def _held_out_losses(
    data: TrainingData,
    hyperparameters: Hyperparameters,
    rows: Rows,
    features: np.ndarray,
    axes: PrincipalAxes,
    is_held_out: np.ndarray,
) -> np.ndarray:
    """Train a model for each fold and penalty, given which rows each fold holds out, as (rows, folds).

    Returns:
        The weighted losses of those rows, of shape (held-out rows, penalties).
    """
    head = data.predictor.head
    fold_count = is_held_out.shape[1]
    penalties = np.tile(PENALTIES, fold_count)
    is_held_out = is_held_out.repeat(len(PENALTIES), axis=1)
    targets = head.training_targets(rows.read_targets())[:, None].repeat(len(penalties), axis=1)
    weights = rows.read_weights()[:, None] * ~is_held_out
    # Keras averages over the rows and the models. With these weights, that is the sum of each model's weighted mean.
    weights *= weights.size / weights.sum(axis=0)
    scales = np.maximum(axes.variances[:, None] + penalties / head.curvature, MIN_VARIANCE) ** -0.5

    loss = loss_for(head, replace(hyperparameters, label_smoothing=0.0))
    with dtype_policy("float32"):
        model = keras.Sequential([keras.Input(features.shape[1:]), PenalizedDense(scales, penalties, head.width)])
        optimizer = keras.optimizers.Adam(WarmUpAndDecay(LEARNING_RATE, STEPS, "cosine"), beta_2=0.95)
        model.compile(optimizer, loss)
    sample_weight = weights.astype(np.float32)
    fit(
        model,
        features,
        targets,
        sample_weight=sample_weight,
        batch_size=len(rows),
        epochs=STEPS,
        shuffle=False,
        verbose=0,
    )
    losses = np.asarray(loss.call(tf.constant(targets), model(features))) * rows.read_weights()[:, None]
    return losses[is_held_out].reshape(-1, len(PENALTIES)).astype(np.float64)
