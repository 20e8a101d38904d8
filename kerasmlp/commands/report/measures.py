"""Figures that only the report needs: 95% intervals, and calibration. Rows of one cluster are not independent."""

from typing import NamedTuple

import numpy as np

from kerasmlp.predictor.scores import Outcomes, ranking_scores

Z_95 = 1.959964
# Student's t for 95%, as a series in 1 / degrees of freedom (Abramowitz and Stegun, 26.7.5, and one more term).
T_95 = (0.733, 1.590, 2.556, 2.822, 2.372, Z_95)
JACKKNIFE_BLOCKS = 40
CALIBRATION_BINS = 10
Clusters = np.ndarray | None


class Reliability(NamedTuple):
    """For each bin that has rows: the mean probability given, the share that came true, its interval, the weight."""

    given: np.ndarray
    observed: np.ndarray
    low: np.ndarray
    high: np.ndarray
    weight: np.ndarray

    @property
    def error(self) -> float:
        return float(np.average(np.abs(self.given - self.observed), weights=self.weight))


def count_units(outcomes: Outcomes, clusters: Clusters) -> int:
    return len(outcomes) if clusters is None else len(np.unique(clusters))


def interval(name: str, outcomes: Outcomes, clusters: Clusters) -> tuple[float, float]:
    """The interval of a headline score."""
    units = count_units(outcomes, clusters)
    if name == "accuracy":
        return _share_interval(outcomes, outcomes.predicted == outcomes.targets, clusters)
    if name == "rmse":
        # Normal in the logarithm, so that it stays above zero.
        error = max(outcomes.standard_error(outcomes.losses, each) for each in (clusters, None))
        reach = _t(units) * error / (2 * outcomes.loss or 1)
        return outcomes.rmse * np.exp(-reach), outcomes.rmse * np.exp(reach)
    # A ranking score is no mean over rows, so its error comes from leaving out one block of them at a time.
    order = np.argsort(outcomes.targets, kind="stable").argsort() if clusters is None else clusters
    score, blocks = ranking_scores(outcomes)[name], order % JACKKNIFE_BLOCKS
    rests = [outcomes[blocks != block] for block in np.unique(blocks)]
    without = [rest.weights.any() and ranking_scores(rest)[name] or 0.0 for rest in rests]
    # It is no surer than a share of the rarer rows (Boyd et al., 2013).
    rarer = outcomes.weights[outcomes.targets != np.bincount(outcomes.targets).argmax()]
    return _wilson(score, rarer, np.std(without) * (len(rests) - 1) ** 0.5, len(rests))


def reliability(outcomes: Outcomes, clusters: Clusters, binary: bool, calibrated: bool = True) -> Reliability:
    given = outcomes.confidence[:, 0 if calibrated else 1]
    came_true = outcomes.targets == (1 if binary else outcomes.predicted)
    bins, figures = np.minimum(given * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int), []
    for inside in (bins == number for number in np.unique(bins[outcomes.weights > 0])):
        part = outcomes[inside]
        bounds = _share_interval(part, came_true[inside], None if clusters is None else clusters[inside])
        figures.append((part.mean(given[inside]), part.mean(came_true[inside]), *bounds, part.weights.sum()))
    return Reliability(*np.array(figures).T)


def _share_interval(outcomes: Outcomes, hits: np.ndarray, clusters: Clusters) -> tuple[float, float]:
    error = None if clusters is None else outcomes.standard_error(hits, clusters)
    return _wilson(outcomes.mean(hits), outcomes.weights, error, count_units(outcomes, clusters))


def _wilson(share: float, weights: np.ndarray, error: float | None, units: int) -> tuple[float, float]:
    """Wilson's interval, for as many trials as the weights and a measured error are worth (Korn and Graubard, 1998)."""
    trials = weights.sum() ** 2 / np.square(weights).sum()
    if error is not None:
        measurable = units > 1 and 0 < share < 1
        trials = min(trials, share * (1 - share) * (Z_95 / _t(units) / max(error, 1e-12)) ** 2 if measurable else units)
    pull = Z_95**2 / trials
    centre, reach = share + pull / 2, np.sqrt(pull * abs(share * (1 - share)) + pull**2 / 4)
    return max(0, centre - reach) / (1 + pull), min(1, (centre + reach) / (1 + pull))


def _t(units: int) -> float:
    return float(np.polyval(T_95, 1 / max(1, units - 1)))
