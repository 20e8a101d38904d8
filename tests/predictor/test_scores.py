"""Scores, decision thresholds and temperature scaling, against independent answers."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax
from sklearn import metrics

from kerasmlp.errors import UserError
from kerasmlp.predictor.calibration import fit_temperature, probabilities
from kerasmlp.predictor.heads import fit_head
from kerasmlp.predictor.schema import Schema
from kerasmlp.predictor.summary import NO_BETTER, format_evaluation
from kerasmlp.predictor.thresholds import choose_threshold

seeds = st.integers(0, 10**6)


def score_outputs(outputs, targets, task, classes=0, weights=None):
    """Return the outcomes and the scores of a model that gave `outputs`."""
    schema = Schema("array", (1,), task, tuple(range(classes)))
    weights = np.ones(len(targets)) if weights is None else weights
    head = fit_head(schema, targets, weights, is_linear=False)
    outcomes = head.outcomes(outputs, targets, weights)
    return outcomes, head.score(outcomes, schema.classes)


@given(seeds)
def test_weighted_binary_scores_equal_scikit_learns(seed):
    random = np.random.default_rng(seed)
    targets = random.permutation(np.arange(60) % 3 == 0).astype(int)
    logits = random.integers(-3, 4, 60) + 0.25
    weights = {"sample_weight": random.integers(0, 4, 60).astype(float)}
    _, scores = score_outputs(logits[:, None], targets, "binary", 2, weights["sample_weight"])
    assert scores["roc_auc"] == pytest.approx(metrics.roc_auc_score(targets, logits, **weights))
    assert scores["average_precision"] == pytest.approx(metrics.average_precision_score(targets, logits, **weights))
    assert scores["loss"] == pytest.approx(metrics.log_loss(targets, expit(logits), **weights))
    assert scores["precision"] == pytest.approx(metrics.precision_score(targets, logits > 0, **weights))
    assert scores["recall"] == pytest.approx(metrics.recall_score(targets, logits > 0, **weights))
    share = np.average(targets, weights=weights["sample_weight"])
    assert scores["baseline"]["average_precision"] == pytest.approx(share)


@given(seeds)
def test_weighted_multiclass_scores_equal_scikit_learns(seed):
    random = np.random.default_rng(seed)
    targets = np.maximum(np.arange(120) % 40 - 36, 0)
    logits = random.normal(size=(120, 4))
    weights = {"sample_weight": 0.5 + random.random(120)}
    shares = softmax(logits, axis=1)
    _, scores = score_outputs(logits, targets, "multiclass", 4, weights["sample_weight"])
    assert scores["accuracy"] == pytest.approx(metrics.accuracy_score(targets, logits.argmax(axis=1), **weights))
    assert scores["loss"] == pytest.approx(metrics.log_loss(targets, shares, **weights))
    expected = metrics.f1_score(targets, logits.argmax(axis=1), average=None, **weights)
    assert [row["f1"] for row in scores["per_class"]] == pytest.approx(expected)
    assert scores[scores["headline"]] == pytest.approx(metrics.average_precision_score(targets, shares, **weights))


@given(seeds)
def test_weighted_regression_scores_equal_scikit_learns(seed):
    targets, outputs, weights = np.random.default_rng(seed).normal(100, 5, size=(3, 30))
    _, scores = score_outputs(outputs[:, None], targets, "regression", weights=weights)
    assert scores["rmse"] == pytest.approx(metrics.root_mean_squared_error(targets, outputs, sample_weight=weights))
    assert scores["mae"] == pytest.approx(metrics.mean_absolute_error(targets, outputs, sample_weight=weights))
    assert scores["r2"] == pytest.approx(metrics.r2_score(targets, outputs, sample_weight=weights))
    assert scores["baseline"]["r2"] == pytest.approx(0, abs=1e-9)


def test_scores_that_the_rows_leave_undefined_are_none():
    _, scores = score_outputs(np.full((3, 1), -1.0), np.zeros(3, int), "binary", 2)
    assert (scores["roc_auc"], scores["precision"], scores["recall"]) == (None, None, None)


def test_imbalance_makes_a_ranking_score_the_headline_and_guessing_is_called_so_last():
    targets = (np.arange(1000) % 20 == 0).astype(int)
    guess = score_outputs(np.full((1000, 1), -2.9), targets, "binary", 2)[1]
    assert format_evaluation(guess).splitlines()[-2:] == ["Test average precision: 0.0500 on 1,000 examples", NO_BETTER]
    assert NO_BETTER not in format_evaluation(score_outputs(4.0 * targets[:, None] - 4, targets, "binary", 2)[1])


@given(seeds, st.sampled_from(["recall:0.8", "precision:0.7", "f1"]))
def test_a_threshold_is_the_best_that_meets_its_goal(seed, goal):
    random = np.random.default_rng(seed)
    targets = (np.arange(200) % 4 == 0).astype(int)
    logits = 3 * targets - 3 + random.normal(size=200)
    precision, recall, _ = metrics.precision_recall_curve(targets, logits)
    predicted = expit(logits) >= choose_threshold(goal, score_outputs(logits[:, None], targets, "binary", 2)[0])
    if goal == "f1":
        assert metrics.f1_score(targets, predicted) == pytest.approx(
            (2 * precision * recall / (precision + recall)).max()
        )
    elif goal == "recall:0.8":
        assert metrics.recall_score(targets, predicted) == pytest.approx(0.8)
    else:
        assert metrics.precision_score(targets, predicted) >= 0.7
        assert metrics.recall_score(targets, predicted) == pytest.approx(recall[precision >= 0.7].max())


def test_a_goal_out_of_reach_is_refused():
    outcomes, _ = score_outputs(np.array([[2.0], [1.0], [0.0]]), np.array([0, 1, 0]), "binary", 2)
    with pytest.raises(UserError, match="the most is 0.500"):
        choose_threshold("precision:0.9", outcomes)


@given(seeds, st.floats(0.2, 5))
def test_the_temperature_undoes_a_known_scaling_of_the_rows_that_have_weight(seed, factor):
    random = np.random.default_rng(seed)
    logits = random.normal(0, 2, (8000, 4))
    # Adding Gumbel noise and taking the largest draws each class with its softmax probability.
    targets = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    weights = np.arange(8000) >= 3000
    targets[~weights] = 0
    assert fit_temperature(logits * factor, targets, weights) == pytest.approx(factor, rel=0.1)


def test_a_few_rows_without_a_mistake_do_not_calibrate_to_certainty():
    logits = np.array([[-2.0], [2.0]] * 5)
    targets = np.array([0, 1] * 5)
    assert 0.9 < probabilities(logits / fit_temperature(logits, targets, np.ones(10))).max() < 0.97
