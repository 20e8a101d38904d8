"""Figures that only the report needs: intervals, calibration and thresholds."""

from typing import NamedTuple

import numpy as np

from kerasmlp.model.probabilities import probabilities

Z_95 = 1.959964
CALIBRATION_BINS = 10
THRESHOLDS = np.arange(1, 1000) / 1000
VALUES_A_PIECE = 2**22


class Reliability(NamedTuple):
    """For each bin that has rows: the mean claimed probability, the share that came true, and the count."""

    claimed: np.ndarray
    observed: np.ndarray
    rows: np.ndarray

    @property
    def error(self) -> float:
        return float(np.average(np.abs(self.claimed - self.observed), weights=self.rows))


class Decisions(NamedTuple):
    """For each threshold, the scores of calling positive the rows that reach it. NaN where undefined."""

    precision: np.ndarray
    recall: np.ndarray
    f1: np.ndarray
    accuracy: np.ndarray
    false_alarms: np.ndarray


def share_interval(share: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Wilson's 95% interval, which still has a width at 0% and 100%."""
    weight = Z_95**2 / rows
    centre, reach = share + weight / 2, np.sqrt(weight * share * (1 - share) + weight**2 / 4)
    return np.maximum(0, centre - reach) / (1 + weight), np.minimum(1, (centre + reach) / (1 + weight))


def rmse_interval(errors: np.ndarray) -> tuple[float, float]:
    """An approximate 95% interval. It is normal in the logarithm, so that it stays above zero."""
    squares = errors.astype(np.float64) ** 2
    mean = squares.mean()
    reach = Z_95 * squares.std() / mean / np.sqrt(len(squares)) / 2 if mean else 0.0
    return float(mean**0.5 * np.exp(-reach)), float(mean**0.5 * np.exp(reach))


def claims(logits: np.ndarray, scale: float = 1.0) -> np.ndarray:
    """Each row's probability of its likeliest class or, for a binary model, of the positive one."""
    pieces = np.array_split(logits, 1 + logits.size // VALUES_A_PIECE)
    shares = (probabilities(piece * scale) for piece in pieces)
    return np.concatenate([piece[:, 1].copy() if logits.shape[1] == 1 else piece.max(axis=1) for piece in shares])


def reliability(logits: np.ndarray, targets: np.ndarray, scale: float = 1.0) -> Reliability:
    claimed = claims(logits, scale)
    came_true = targets == (1 if logits.shape[1] == 1 else logits.argmax(axis=1))
    bins = np.minimum(claimed * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int)
    _, bins, rows = np.unique(bins, return_inverse=True, return_counts=True)
    return Reliability(np.bincount(bins, claimed) / rows, np.bincount(bins, came_true) / rows, rows)


def decisions(ranking: np.ndarray, targets: np.ndarray, thresholds: np.ndarray) -> Decisions:
    negatives, positives = np.sort(ranking[targets == 0]), np.sort(ranking[targets == 1])
    false, true = (len(side) - np.searchsorted(side, thresholds) for side in (negatives, positives))
    with np.errstate(invalid="ignore"):
        return Decisions(
            precision=true / (true + false),
            recall=true / len(positives),
            f1=2 * true / (true + false + len(positives)),
            accuracy=(true + len(negatives) - false) / len(targets),
            false_alarms=false / len(negatives),
        )


def roc_curve(logits: np.ndarray, targets: np.ndarray) -> Decisions:
    cuts = np.quantile(logits[:, 0], np.linspace(0, 1, len(THRESHOLDS)), method="nearest")
    return decisions(logits[:, 0], targets, np.append(cuts, np.inf))


def best_threshold(logits: np.ndarray, targets: np.ndarray) -> float | None:
    """The threshold with the highest F1, and among equals the nearest to 0.5. It takes rows of both classes."""
    if not np.ptp(targets):
        return None
    f1 = decisions(claims(logits), targets, THRESHOLDS).f1
    best = THRESHOLDS[f1 == f1.max()]
    return float(best[np.abs(best - 0.5).argmin()])
