"""Conformal prediction intervals for regression, wider where the model's errors are larger.

A log-linear fit on a member's inputs and last hidden layer gives each row's expected error. Held-out errors, divided
by that, say how many expected errors an interval must span (Papadopoulos et al., 2008).
"""

import math
from dataclasses import replace

import numpy as np

from kerasmlp.errors import UserError
from kerasmlp.predictor.backend import Arrays
from kerasmlp.predictor.network import Member
from kerasmlp.predictor.predictor import Predictor
from kerasmlp.predictor.rows import Rows

MAX_ROWS = 20_000
MAX_FEATURES = 256
PENALTIES = (30.0, 300.0, 3000.0, 1e9)
ITERATIONS = 4


def with_intervals(model: Predictor, rows: Rows, folds: np.ndarray, errors: np.ndarray) -> Predictor:
    """`errors` are each row's absolute one: out of fold where `folds` is 0 or more, and else in training."""
    unit = float(errors.mean()) or 1.0
    sizes = errors / unit + 0.01
    leaders = {member.fold: member for member in sorted(model.members, key=lambda member: member.share)}
    fits, expected = {}, np.ones((len(PENALTIES), len(rows)))
    for fold, member in leaders.items():
        chunks = rows.chunks(model.rows_per_chunk)
        features = np.concatenate([_features(model, member, model.prepare(chunk)) for chunk in chunks])
        fits[fold] = _fit(features[folds != fold], sizes[folds != fold])
        expected[:, folds == fold] = [_expected(fit, features[folds == fold]) for fit in fits[fold]]
    scores, expected = (sizes / expected)[:, folds >= 0], expected[:, folds >= 0]
    best = int(np.argmin(np.quantile(scores, [0.8, 0.9, 0.95], axis=1).sum(axis=0) * expected.mean(axis=1)))
    members = tuple(
        replace(member, constants=member.constants | fits[member.fold][best])
        if member is leaders[member.fold]
        else member
        for member in model.members
    )
    return replace(model, members=members, conformal=np.sort(scores[best]) * unit)


def interval(model: Predictor, inputs: Arrays, predictions: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray]:
    """Lower and upper bounds that hold the target for `level` of the rows."""
    members = [member for member in model.members if "error/slopes" in member.constants]
    sizes = [_expected(member.constants, _features(model, member, inputs)) for member in members]
    reach = np.mean(sizes, axis=0) * multiple(model, level)
    floor = 0 if model.head.activation == "softplus" else -np.inf
    return np.maximum(predictions - reach, floor), predictions + reach


def multiple(model: Predictor, level: float) -> float:
    if model.schema.classes:
        raise UserError(f"--interval is for regression, and this model's task is {model.schema.task}.")
    rank = math.ceil((len(model.conformal) + 1) * level)
    if rank > len(model.conformal):
        raise UserError(
            f"--interval={level:g} takes at least {math.ceil(level / (1 - level) - 1e-9):,} validation rows, and this "
            f"run kept the errors of {len(model.conformal):,}. Ask for less, or train again with more."
        )
    return float(model.conformal[rank - 1])


def _features(model: Predictor, member: Member, inputs: Arrays) -> np.ndarray:
    layers = model.layers(member, inputs)
    # The plain columns too, since a network learns nothing of one that only moves the noise.
    columns, hidden = layers[0][:, : min(model.schema.width, MAX_FEATURES)], layers[-2][:, :MAX_FEATURES]
    return np.hstack([layers[-1], np.abs(layers[-1]), columns, hidden])


def _fit(features: np.ndarray, sizes: np.ndarray) -> list[Arrays]:
    """A ridge-penalised gamma regression for each penalty. Under a log link, every iteration shares one matrix."""
    mean, deviation = features.mean(axis=0), features.std(axis=0) + 1e-3
    standard = (features - mean) / deviation
    variances, turn = np.linalg.eigh((standard.T @ standard).astype(np.float64))
    fits = []
    for penalty in PENALTIES:
        logs = np.full(len(sizes), np.log(sizes.mean()))
        for _ in range(ITERATIONS):
            working = logs + np.minimum(sizes * np.exp(-logs), 5) - 1
            slopes = (turn @ (turn.T @ (standard.T @ working.astype(np.float32)) / (variances + penalty))).astype(
                np.float32
            )
            logs = standard @ slopes + working.mean()
        figures = [working.mean() - mean / deviation @ slopes, *np.quantile(logs, [0.002, 1])]
        fits.append({"error/slopes": slopes / deviation, "error/figures": np.array(figures)})
    return fits


def _expected(fit: Arrays, features: np.ndarray) -> np.ndarray:
    intercept, least, most = fit["error/figures"]
    return np.exp(np.clip(features @ fit["error/slopes"] + intercept, least, most))
