"""How a model did on each row, and the weighted scores that follow from that."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

Scores = dict[str, Any]


@dataclass(frozen=True)
class Outcomes:
    targets: np.ndarray
    weights: np.ndarray
    # A class's position, or a number.
    predicted: np.ndarray
    # Log loss, or squared error.
    losses: np.ndarray
    # The probability of the predicted class, or of two the positive one: as saved, and before calibration.
    confidence: np.ndarray
    # Log probabilities: the positive class's, or each class's where there are few.
    ranking: np.ndarray

    @classmethod
    def join(cls, chunks: Iterable["Outcomes"]) -> "Outcomes":
        return cls(*map(np.concatenate, zip(*(vars(chunk).values() for chunk in chunks), strict=True)))

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, positions: np.ndarray) -> "Outcomes":
        return Outcomes(*(values[positions] for values in vars(self).values()))

    def mean(self, values: np.ndarray) -> float:
        return float((values * self.weights).sum() / (self.weights.sum() or np.nan))

    def standard_error(self, values: np.ndarray, clusters: np.ndarray | None = None) -> float:
        """That of `mean(values)`. Rows of one cluster, such as one subject's, are not independent."""
        parts = (values - self.mean(values)) * self.weights / self.weights.sum()
        parts = parts if clusters is None else np.bincount(np.unique(clusters, return_inverse=True)[1], parts)
        return float(np.sqrt(np.square(parts).sum() * len(parts) / max(1, len(parts) - 1)))

    @property
    def loss(self) -> float:
        return self.mean(self.losses)

    @property
    def rmse(self) -> float:
        return self.loss**0.5

    @property
    def accuracy(self) -> float:
        return self.mean(self.predicted == self.targets)

    def worst(self, most: int) -> np.ndarray:
        """The positions of the wrong answers with the highest loss."""
        wrong = np.flatnonzero(self.predicted != self.targets)
        return wrong[np.argsort(-self.losses[wrong], kind="stable")[:most]]

    def confusion(self, classes: np.ndarray) -> np.ndarray:
        """Weights of rows among the sorted `classes`: a row for each true one, a column for each predicted one."""
        shown = np.isin(self.targets, classes) & np.isin(self.predicted, classes)
        true, said = (np.searchsorted(classes, side[shown]) for side in (self.targets, self.predicted))
        return np.bincount(true * len(classes) + said, self.weights[shown], len(classes) ** 2).reshape(len(classes), -1)


class Curve(NamedTuple):
    """From the highest threshold down: the weight of the positive and of the negative rows that reach it."""

    thresholds: np.ndarray
    true: np.ndarray
    false: np.ndarray

    @classmethod
    def of(cls, ranking: np.ndarray, positive: np.ndarray, weights: np.ndarray) -> "Curve":
        values, ranks = np.unique(-ranking[weights > 0], return_inverse=True)
        sides = ((weights * side)[weights > 0] for side in (positive, ~positive))
        return cls(-values, *(np.cumsum(np.bincount(ranks, side)) for side in sides))

    @property
    def has_both(self) -> bool:
        return bool(self.true[-1] and self.false[-1])

    @property
    def precision(self) -> np.ndarray:
        return self.true / (self.true + self.false)

    @property
    def recall(self) -> np.ndarray:
        return self.true / self.true[-1]

    @property
    def f1(self) -> np.ndarray:
        return 2 * self.true / (self.true + self.false + self.true[-1])

    @property
    def roc_auc(self) -> float:
        return float(np.trapezoid(np.append(0, self.recall), np.append(0, self.false / self.false[-1])))

    @property
    def average_precision(self) -> float:
        return float(np.diff(self.recall, prepend=0) @ self.precision)


def ranking_scores(outcomes: Outcomes) -> Scores:
    """The positive class's, or the mean over the classes of each against the rest."""
    first = outcomes.ranking.shape[1] == 1
    columns = enumerate(outcomes.ranking.T, first)
    curves = [Curve.of(ranking, outcomes.targets == label, outcomes.weights) for label, ranking in columns]
    curves = [curve for curve in curves if curve.has_both]
    names = ("roc_auc", "average_precision")
    return {name: _ratio(sum(getattr(curve, name) for curve in curves), len(curves)) for name in names}


def class_figures(outcomes: Outcomes, classes: int) -> list[Scores]:
    targets, predicted, weights = outcomes.targets, outcomes.predicted, outcomes.weights
    pairs = ((targets, weights * (predicted == targets)), (predicted, weights), (targets, weights), (targets, None))
    sums = (np.bincount(labels, amounts, classes).tolist() for labels, amounts in pairs)
    return [
        {
            "examples": rows,
            "precision": _ratio(right, claimed),
            "recall": _ratio(right, present),
            "f1": _ratio(2 * right, claimed + present),
        }
        for right, claimed, present, rows in zip(*sums, strict=True)
    ]


def clearly_better(outcomes: Outcomes, rival: Outcomes) -> bool:
    """Whether the loss is lower by more than 1%, and by more than the luck of the rows."""
    gains = rival.losses - outcomes.losses
    return outcomes.mean(gains) > max(0.01 * rival.loss, outcomes.standard_error(gains))


def _ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None
