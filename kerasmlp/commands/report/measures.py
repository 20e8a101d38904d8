"""Figures that only the report needs: 95% confidence intervals, and calibration.

Throughout, `clusters` has shape (rows,), and is equal for rows that are not independent, such as one subject's. If it
is None, each row is a cluster of its own.
"""

from typing import NamedTuple

import numpy as np

from kerasmlp.predictor.scores import Outcomes, ranking_scores

Clusters = np.ndarray | None

# The critical value of the normal distribution for a two-sided 95% interval.
Z_95 = 1.959964
# The same for Student's t, as a polynomial in 1 / degrees of freedom, highest power first (Abramowitz and Stegun,
# 26.7.5, and one more term).
T_95_COEFFICIENTS = (0.733, 1.590, 2.556, 2.822, 2.372, Z_95)
JACKKNIFE_BLOCKS = 40
CALIBRATION_BINS = 10


class Reliability(NamedTuple):
    """The points of a reliability diagram. Each array has shape (bins,), for the bins of probability that have rows.

    Attributes:
        probability: The mean probability that the model gave.
        frequency: The share of those predictions that came true.
        low: The lower end of the frequency's 95% confidence interval.
        high: Its upper end.
        weight: The total weight of the bin's rows.
    """

    probability: np.ndarray
    frequency: np.ndarray
    low: np.ndarray
    high: np.ndarray
    weight: np.ndarray

    @property
    def expected_calibration_error(self) -> float:
        """The weighted mean distance between probability and frequency."""
        return float(np.average(np.abs(self.probability - self.frequency), weights=self.weight))


def count_clusters(outcomes: Outcomes, clusters: Clusters) -> int:
    """Return the number of independent samples among the rows."""
    return len(outcomes) if clusters is None else len(np.unique(clusters))


def confidence_interval(name: str, outcomes: Outcomes, clusters: Clusters) -> tuple[float, float]:
    """Return the 95% interval of the score `name`: any that can be a headline."""
    if name == "accuracy":
        return _proportion_interval(outcomes, outcomes.predicted == outcomes.targets, clusters)
    if name == "rmse":
        low, high = _loss_interval(outcomes, clusters)
        return low**0.5, high**0.5
    if name == "deviance":
        return _loss_interval(outcomes, clusters)
    return _ranking_interval(name, outcomes, clusters)


def reliability(outcomes: Outcomes, clusters: Clusters, binary: bool, calibrated: bool = True) -> Reliability:
    """Bin the rows by probability, and measure how often each bin's predictions came true.

    Args:
        outcomes: A classifier's outcomes.
        clusters: The rows' clusters, which widen the intervals.
        binary: Whether the probabilities are those of the positive class, and not of the predicted class.
        calibrated: Whether to take the probabilities from after temperature scaling, or from before it.
    """
    probabilities = outcomes.confidence[:, 0 if calibrated else 1]
    came_true = outcomes.targets == (1 if binary else outcomes.predicted)
    bins = np.minimum(probabilities * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int)
    points = []
    for bin_index in np.unique(bins[outcomes.weights > 0]):
        in_bin = bins == bin_index
        bin_outcomes = outcomes[in_bin]
        bin_clusters = None if clusters is None else clusters[in_bin]
        probability = bin_outcomes.mean(probabilities[in_bin])
        frequency = bin_outcomes.mean(came_true[in_bin])
        low, high = _proportion_interval(bin_outcomes, came_true[in_bin], bin_clusters)
        points.append((probability, frequency, low, high, bin_outcomes.weights.sum()))
    return Reliability(*np.array(points).T)


def _proportion_interval(outcomes: Outcomes, is_success: np.ndarray, clusters: Clusters) -> tuple[float, float]:
    proportion = outcomes.mean(is_success)
    sample_size = _kish_sample_size(outcomes.weights)
    if clusters is not None:
        standard_error = outcomes.standard_error(is_success, clusters)
        cluster_count = count_clusters(outcomes, clusters)
        sample_size = min(sample_size, _korn_graubard_sample_size(proportion, standard_error, cluster_count))
    return _wilson_interval(proportion, sample_size)


def _loss_interval(outcomes: Outcomes, clusters: Clusters) -> tuple[float, float]:
    """Return Student's interval for the logarithm of the loss, transformed back, so that it stays above zero."""
    # An estimate from few clusters can be too small by chance, so that of independent rows is its floor.
    loss_error = max(outcomes.standard_error(outcomes.losses, clusters), outcomes.standard_error(outcomes.losses))
    # By the delta method, the standard error of log(loss) is that of the loss divided by the loss.
    margin = _t_95(count_clusters(outcomes, clusters)) * loss_error / (outcomes.loss or 1)
    return outcomes.loss * np.exp(-margin), outcomes.loss * np.exp(margin)


def _ranking_interval(name: str, outcomes: Outcomes, clusters: Clusters) -> tuple[float, float]:
    """A ranking score is not a mean over rows, so its standard error comes from the delete-a-group jackknife."""
    score = ranking_scores(outcomes)[name]
    blocks = _jackknife_blocks(outcomes, clusters)
    replicates = [_ranking_score_or_zero(name, outcomes[blocks != block]) for block in np.unique(blocks)]
    standard_error = np.std(replicates) * (len(replicates) - 1) ** 0.5
    # The score is no more certain than a proportion of the rows outside the commonest class (Boyd et al., 2013).
    commonest_class = np.bincount(outcomes.targets).argmax()
    minority_size = _kish_sample_size(outcomes.weights[outcomes.targets != commonest_class])
    sample_size = min(minority_size, _korn_graubard_sample_size(score, standard_error, len(replicates)))
    return _wilson_interval(score, sample_size)


def _jackknife_blocks(outcomes: Outcomes, clusters: Clusters) -> np.ndarray:
    """Return each row's block, of shape (rows,). A cluster is never divided between blocks."""
    if clusters is not None:
        return clusters % JACKKNIFE_BLOCKS
    # Dealing the rows out in order of class gives every block about the same mix of classes.
    ranks = np.argsort(outcomes.targets, kind="stable").argsort()
    return ranks % JACKKNIFE_BLOCKS


def _ranking_score_or_zero(name: str, outcomes: Outcomes) -> float:
    if not outcomes.weights.any():
        return 0.0
    return ranking_scores(outcomes)[name] or 0.0


def _kish_sample_size(weights: np.ndarray) -> float:
    """Return Kish's effective sample size: the number of equally weighted rows that these are worth."""
    return weights.sum() ** 2 / np.square(weights).sum()


def _korn_graubard_sample_size(proportion: float, standard_error: float, cluster_count: int) -> float:
    """Return the number of independent rows that would be as uncertain as these clusters (Korn and Graubard, 1998)."""
    if cluster_count > 1 and 0 < proportion < 1:
        return proportion * (1 - proportion) * (Z_95 / _t_95(cluster_count) / max(standard_error, 1e-12)) ** 2
    # There is no spread to measure, so each cluster counts as one row.
    return cluster_count


def _wilson_interval(proportion: float, sample_size: float) -> tuple[float, float]:
    """Return the 95% Wilson score interval."""
    correction = Z_95**2 / sample_size
    centre = proportion + correction / 2
    # Rounding can leave a proportion just above 1, and so its variance just below 0.
    variance = abs(proportion * (1 - proportion))
    margin = np.sqrt(correction * variance + correction**2 / 4)
    return max(0, centre - margin) / (1 + correction), min(1, (centre + margin) / (1 + correction))


def _t_95(sample_size: int) -> float:
    degrees_of_freedom = max(1, sample_size - 1)
    return float(np.polyval(T_95_COEFFICIENTS, 1 / degrees_of_freedom))
