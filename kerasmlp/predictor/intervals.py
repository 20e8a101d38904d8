"""Normalised conformal prediction intervals for regression (Papadopoulos et al., 2008).

A log-linear fit on a member's inputs and last hidden layer gives each row's expected error. Held-out errors, divided
by that, say how many expected errors an interval must span. So intervals are wider where the errors are larger.

Under --time the held-out errors are those of forecasts, and an interval also widens with the time since the last
training row, as a random walk spreads.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kerasmlp.errors import UserError
from kerasmlp.predictor.encoders import NumberEncoder
from kerasmlp.predictor.member import ErrorModel, Member
from kerasmlp.predictor.ops import Arrays
from kerasmlp.predictor.predictor import Predictor
from kerasmlp.predictor.rows import Rows

MAX_ROWS = 20_000
MAX_FEATURES = 256
# The last is so large that all rows get one width.
RIDGE_PENALTIES = (30.0, 300.0, 3000.0, 1e9)
ITERATIONS = 4
# The penalty that gives the narrowest intervals at these levels is kept.
USUAL_LEVELS = (0.8, 0.9, 0.95)
# The shares by which a forecast's squared error may grow over the longest horizon.
GROWTHS = (0, 1, 2, 4, 8, 16, 32, 64, 128)
# An error that all rows of a forecast share has been seen only two or three independent times, however many rows there
# are. Student's t for so few reaches this much farther than a normal distribution does.
FEW_SAMPLES_MARGIN = 0.6


class Forecasts(NamedTuple):
    """Rows that were each predicted from earlier rows alone. The arrays have the shape (rows,)."""

    rows: Rows
    # The targets less the predictions.
    residuals: np.ndarray
    # The time from the last row that was trained on.
    horizons: np.ndarray
    # From 0 on, the number of the fit that predicted the row.
    origins: np.ndarray


def with_intervals(predictor: Predictor, rows: Rows, folds: np.ndarray, errors: np.ndarray) -> Predictor:
    """Give the largest member of each fold an error model, and the predictor its conformal scores.

    Args:
        predictor: A regression model.
        rows: Training and validation rows.
        folds: (rows,), negative for a row that was never held out.
        errors: (rows,), absolute. They are out of fold for every row that has a fold.
    """
    unit = float(errors.mean()) or 1.0
    sizes = errors / unit + 0.01
    leaders = {member.fold: member for member in sorted(predictor.members, key=lambda member: member.share)}
    candidates = {}
    expected = np.ones((len(RIDGE_PENALTIES), len(rows)))
    for fold, member in leaders.items():
        chunks = rows.chunks(predictor.rows_per_chunk)
        features = np.concatenate([_features(predictor, member, predictor.prepare(chunk)) for chunk in chunks])
        is_held_out = folds == fold
        candidates[fold] = _fit_error_models(features[~is_held_out], sizes[~is_held_out])
        expected[:, is_held_out] = [error_model(features[is_held_out]) for error_model in candidates[fold]]

    expected = expected[:, folds >= 0]
    scores = sizes[folds >= 0] / expected
    mean_widths = np.quantile(scores, USUAL_LEVELS, axis=1).sum(axis=0) * expected.mean(axis=1)
    best = int(np.argmin(mean_widths))
    members = tuple(
        replace(member, error_model=candidates[member.fold][best] if member is leaders[member.fold] else None)
        for member in predictor.members
    )
    return replace(predictor, members=members, conformal_scores=np.sort(scores[best]) * unit)


def with_forecasts(predictor: Predictor, forecasts: Forecasts) -> Predictor:
    """Calibrate on `forecasts` the intervals of a predictor that has them from `with_intervals`."""
    chunks = forecasts.rows.chunks(predictor.rows_per_chunk)
    scores = np.abs(forecasts.residuals) / np.concatenate(
        [_expected(predictor, predictor.prepare(chunk)) for chunk in chunks]
    )
    # Forecasts may seem easier than the validation rows, if the hardest season came early or if a probe stands in for
    # a weaker model of the user's. The future is then taken to be as hard as those.
    scores *= max(1.0, predictor.conformal_scores.mean() / (scores.mean() or np.inf))
    growths = np.array(GROWTHS if _time_encoder(predictor) else [0]) / forecasts.horizons.max()
    widening = np.sqrt(1 + growths[:, None] * forecasts.horizons)
    # This picks the growth under which the errors are likeliest, if they follow a Laplace distribution.
    best = np.argmin((scores / widening).mean(axis=1) * np.exp(np.log(widening).mean(axis=1)))
    scores /= widening[best]
    scores *= 1 + FEW_SAMPLES_MARGIN * _shared_share(forecasts)
    conformal_scores = np.sort(scores)[:: 1 + len(scores) // MAX_ROWS]
    return replace(predictor, conformal_scores=conformal_scores, interval_growth=float(growths[best]))


def interval(
    predictor: Predictor, inputs: Arrays, predictions: np.ndarray, level: float
) -> tuple[np.ndarray, np.ndarray]:
    """Lower and upper bounds that hold the target for a share `level` of the rows."""
    multiple = conformal_quantile(predictor, level)
    half_width = _expected(predictor, inputs) * multiple
    if predictor.interval_growth and (found := _time_encoder(predictor)):
        encoder, column = found
        horizons = np.fmax(inputs["numbers"][:, column] - encoder.high[column], 0)
        half_width *= np.sqrt(1 + predictor.interval_growth * horizons)
    floor = -np.inf if predictor.head.activation == "linear" else 0
    return np.maximum(predictions - half_width, floor), predictions + half_width


def conformal_quantile(predictor: Predictor, level: float) -> float:
    """How many expected errors an interval must reach to either side. A model that cannot say is refused."""
    if predictor.schema.classes:
        raise UserError(f"--interval is for regression, and this model's task is {predictor.schema.task}.")
    count = len(predictor.conformal_scores)
    rank = math.ceil((count + 1) * level)
    if rank > count:
        raise UserError(
            f"--interval={level:g} takes at least {math.ceil(level / (1 - level) - 1e-9):,} validation rows, and this "
            f"run kept the errors of {count:,}. Ask for less, or train again with more."
        )
    return float(predictor.conformal_scores[rank - 1])


def constant_error_model(predictor: Predictor, member: Member) -> ErrorModel:
    """One that expects the same error of every row."""
    columns = min(predictor.schema.width, MAX_FEATURES)
    return ErrorModel(np.zeros(2 + columns + min(member.widths[-2], MAX_FEATURES), np.float32))


def _shared_share(forecasts: Forecasts) -> float:
    """The share of the squared errors that comes from a whole forecast's being too high or too low."""
    sums = np.bincount(forecasts.origins, forecasts.residuals)
    return float((sums**2 / np.bincount(forecasts.origins)).sum() / (np.square(forecasts.residuals).sum() or 1.0))


def _expected(predictor: Predictor, inputs: Arrays) -> np.ndarray:
    """(rows,): the size of error to expect, relative to the mean size."""
    with_models = [(member, member.error_model) for member in predictor.members if member.error_model]
    return np.mean([error_model(_features(predictor, member, inputs)) for member, error_model in with_models], axis=0)


def _time_encoder(predictor: Predictor) -> tuple[NumberEncoder, int] | None:
    """The encoder that has the --time column, and that column's index in it."""
    for encoder in predictor.encoders:
        if isinstance(encoder, NumberEncoder) and (column := encoder.time_column(predictor.schema)) is not None:
            return encoder, column
    return None


def _features(predictor: Predictor, member: Member, inputs: Arrays) -> np.ndarray:
    layers = predictor.layer_outputs(member, inputs)
    raw, last_hidden = layers[-1], layers[-2][:, :MAX_FEATURES]
    # The plain columns count too, since a network learns nothing about a column that only moves the noise.
    columns = layers[0][:, : min(predictor.encoded_schema.width, MAX_FEATURES)]
    return np.hstack([raw, np.abs(raw), columns, last_hidden])


def _fit_error_models(features: np.ndarray, sizes: np.ndarray) -> list[ErrorModel]:
    """A gamma regression with a log link for each ridge penalty, by iteratively reweighted least squares.

    Under that link all weights are 1, so every iteration and penalty can share one eigendecomposition.
    """
    mean = features.mean(axis=0)
    deviation = features.std(axis=0) + 1e-3
    standard = (features - mean) / deviation
    eigenvalues, eigenvectors = np.linalg.eigh((standard.T @ standard).astype(np.float64))
    error_models = []
    for penalty in RIDGE_PENALTIES:
        logs = np.full(len(sizes), np.log(sizes.mean()))
        for _ in range(ITERATIONS):
            # The limit keeps one huge error from throwing an iteration off.
            response = logs + np.minimum(sizes * np.exp(-logs), 5) - 1
            rotated = eigenvectors.T @ (standard.T @ response.astype(np.float32))
            slopes = (eigenvectors @ (rotated / (eigenvalues + penalty))).astype(np.float32)
            logs = standard @ slopes + response.mean()
        intercept = float(response.mean() - mean / deviation @ slopes)
        error_models.append(ErrorModel(slopes / deviation, intercept, *np.quantile(logs, [0.002, 1]).tolist()))
    return error_models
