"""How a model did on each row, and the weighted scores that follow from that."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

# Scores by name, as they are stored in metrics.json. A score that the rows leave undefined is None.
Scores = dict[str, Any]

# One model is clearly better than another only if it lowers the other's loss by more than this share.
MIN_RELATIVE_IMPROVEMENT = 0.01


@dataclass(frozen=True)
class Outcomes:
    """All that the scores need to know of each row. It stays small however many classes there are.

    Attributes:
        targets: Shape (rows,). The index of the true class, or the true number.
        weights: Shape (rows,). The sample weights.
        predicted: Shape (rows,). The index of the predicted class, or the predicted number.
        losses: Shape (rows,). The log loss, the squared error or the deviance.
        confidence: Shape (rows, 2), or (rows, 0) in regression. The probability of the predicted class, or for a
            binary model that of the positive class. Column 0 is after calibration, and column 1 before it.
        ranking: Log probabilities, for ROC AUC and average precision. Shape (rows, 1) for a binary model's positive
            class, (rows, classes) for a few classes, and (rows, 0) for many classes or in regression.
    """

    targets: np.ndarray
    weights: np.ndarray
    predicted: np.ndarray
    losses: np.ndarray
    confidence: np.ndarray
    ranking: np.ndarray

    @classmethod
    def join(cls, chunks: Iterable["Outcomes"]) -> "Outcomes":
        """Concatenate the rows of one or more chunks."""
        arrays_by_chunk = [vars(chunk).values() for chunk in chunks]
        arrays_by_field = zip(*arrays_by_chunk, strict=True)
        return cls(*(np.concatenate(arrays) for arrays in arrays_by_field))

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, positions: np.ndarray) -> "Outcomes":
        return Outcomes(**{name: values[positions] for name, values in vars(self).items()})

    def mean(self, values: np.ndarray) -> float:
        """Return the weighted mean of `values`, of shape (rows,), or NaN if no row has any weight."""
        return float((values * self.weights).sum() / (self.weights.sum() or np.nan))

    def standard_error(self, values: np.ndarray, clusters: np.ndarray | None = None) -> float:
        """Return the cluster-robust standard error of `mean(values)`.

        Args:
            values: Shape (rows,).
            clusters: Shape (rows,). Rows with the same value, such as one subject's, are not taken as independent.
                By default each row is a cluster of its own.
        """
        deviations = (values - self.mean(values)) * self.weights / self.weights.sum()
        if clusters is not None:
            _, cluster_indices = np.unique(clusters, return_inverse=True)
            deviations = np.bincount(cluster_indices, weights=deviations)
        count = len(deviations)
        return float(np.sqrt(np.square(deviations).sum() * count / max(1, count - 1)))

    @property
    def loss(self) -> float:
        """The mean of the `losses`."""
        return self.mean(self.losses)

    @property
    def rmse(self) -> float:
        """The root mean squared error of a regression."""
        return self.mean(self.errors**2) ** 0.5

    @property
    def errors(self) -> np.ndarray:
        """The absolute errors of a regression."""
        return np.abs(self.predicted - self.targets)

    @property
    def accuracy(self) -> float:
        """The weighted share of the rows whose class is predicted correctly."""
        return self.mean(self.predicted == self.targets)

    def worst(self, most: int) -> np.ndarray:
        """Return the positions of up to `most` wrong predictions, highest loss first."""
        wrong = np.flatnonzero(self.predicted != self.targets)
        by_falling_loss = np.argsort(-self.losses[wrong], kind="stable")
        return wrong[by_falling_loss[:most]]

    def confusion(self, classes: np.ndarray) -> np.ndarray:
        """Return the weighted confusion matrix of some classes.

        Args:
            classes: Shape (count,). The sorted indices of the classes to include.

        Returns:
            Shape (count, count), with a row for each true class and a column for each predicted one.
        """
        count = len(classes)
        included = np.isin(self.targets, classes) & np.isin(self.predicted, classes)
        rows = np.searchsorted(classes, self.targets[included])
        columns = np.searchsorted(classes, self.predicted[included])
        cells = np.bincount(rows * count + columns, weights=self.weights[included], minlength=count**2)
        return cells.reshape(count, count)


class ThresholdCurve(NamedTuple):
    """A binary classifier's results at every threshold, which give its ROC and precision-recall curves.

    Every array here, the properties included, has shape (thresholds,).

    Attributes:
        thresholds: The distinct values that the rows are ranked by, from the highest down.
        true_positives: The total weight of the positive rows at or above each threshold.
        false_positives: The same for the negative rows.
    """

    thresholds: np.ndarray
    true_positives: np.ndarray
    false_positives: np.ndarray

    @classmethod
    def from_ranking(cls, ranking: np.ndarray, is_positive: np.ndarray, weights: np.ndarray) -> "ThresholdCurve":
        """Build the curve from the rows that have any weight.

        Args:
            ranking: Shape (rows,). Anything that rises with the probability of the positive class.
            is_positive: Shape (rows,). Whether each row belongs to the positive class.
            weights: Shape (rows,). The sample weights.
        """
        has_weight = weights > 0
        # `np.unique` sorts upwards, so negating puts the highest threshold first.
        negated_thresholds, ranks = np.unique(-ranking[has_weight], return_inverse=True)
        positives = np.bincount(ranks, weights=(weights * is_positive)[has_weight])
        negatives = np.bincount(ranks, weights=(weights * ~is_positive)[has_weight])
        return cls(-negated_thresholds, np.cumsum(positives), np.cumsum(negatives))

    @property
    def has_both_classes(self) -> bool:
        """Whether there are both positive and negative rows, without which the curves are undefined."""
        return bool(self.true_positives[-1] and self.false_positives[-1])

    @property
    def precision(self) -> np.ndarray:
        """The share of the rows at or above each threshold that are positive."""
        return self.true_positives / (self.true_positives + self.false_positives)

    @property
    def recall(self) -> np.ndarray:
        """The share of the positive rows that are at or above each threshold: the true positive rate."""
        return self.true_positives / self.true_positives[-1]

    @property
    def false_positive_rate(self) -> np.ndarray:
        """The share of the negative rows that are at or above each threshold."""
        return self.false_positives / self.false_positives[-1]

    @property
    def f1(self) -> np.ndarray:
        """The harmonic mean of precision and recall."""
        all_positives = self.true_positives[-1]
        return 2 * self.true_positives / (self.true_positives + self.false_positives + all_positives)

    @property
    def roc_auc(self) -> float:
        """The area under the ROC curve."""
        return float(np.trapezoid(np.append(0, self.recall), np.append(0, self.false_positive_rate)))

    @property
    def average_precision(self) -> float:
        """The mean of the precisions, each weighted by the rise in recall at its threshold."""
        return float(np.diff(self.recall, prepend=0) @ self.precision)


def ranking_scores(outcomes: Outcomes) -> Scores:
    """Return ROC AUC and average precision: the positive class's, or the one-vs-rest macro average."""
    ranked_classes = outcomes.ranking.shape[1]
    # A binary model's only column is that of the positive class, whose index is 1.
    labels = [1] if ranked_classes == 1 else range(ranked_classes)
    curves = []
    for label, ranking in zip(labels, outcomes.ranking.T, strict=True):
        curve = ThresholdCurve.from_ranking(ranking, outcomes.targets == label, outcomes.weights)
        if curve.has_both_classes:
            curves.append(curve)
    return {
        "roc_auc": _ratio(sum(curve.roc_auc for curve in curves), len(curves)),
        "average_precision": _ratio(sum(curve.average_precision for curve in curves), len(curves)),
    }


def class_figures(outcomes: Outcomes, classes: int) -> list[Scores]:
    """Return each class's number of examples, and its weighted precision, recall and F1."""

    def sum_by_class(labels: np.ndarray, weights: np.ndarray | None = None) -> list[float]:
        return np.bincount(labels, weights=weights, minlength=classes).tolist()

    examples = sum_by_class(outcomes.targets)
    actual = sum_by_class(outcomes.targets, outcomes.weights)
    predicted = sum_by_class(outcomes.predicted, outcomes.weights)
    correct = sum_by_class(outcomes.targets, outcomes.weights * (outcomes.predicted == outcomes.targets))
    return [
        {
            "examples": examples[label],
            "precision": _ratio(correct[label], predicted[label]),
            "recall": _ratio(correct[label], actual[label]),
            "f1": _ratio(2 * correct[label], predicted[label] + actual[label]),
        }
        for label in range(len(examples))
    ]


def deviance(math: Any, targets: Any, means: Any, power: float) -> Any:
    """Return the Tweedie deviance of each of the predicted `means`, which with a `power` of 1 is Poisson's.

    `math` is `numpy` or `keras.ops`.
    """
    if power == 1:
        # The product is 0 for a target of 0, whose logarithm need only be finite.
        return 2 * (targets * math.log(math.maximum(targets, 1e-30) / means) - targets + means)
    own_term = targets ** (2 - power) / ((1 - power) * (2 - power))
    return 2 * (own_term - targets * means ** (1 - power) / (1 - power) + means ** (2 - power) / (2 - power))


def clearly_better(outcomes: Outcomes, rival: Outcomes) -> bool:
    """Return whether the loss is below `rival`'s on the same rows, by enough to matter and by a standard error."""
    improvements = rival.losses - outcomes.losses
    margin = max(MIN_RELATIVE_IMPROVEMENT * rival.loss, outcomes.standard_error(improvements))
    return outcomes.mean(improvements) > margin


def _ratio(numerator: float, denominator: float) -> float | None:
    return float(numerator / denominator) if denominator else None
