import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax
from sklearn import metrics

from kerasmlp.model.probabilities import fit_temperature, probabilities
from kerasmlp.model.schema import Schema
from kerasmlp.model.scores import score, trivial_output

seeds = st.integers(0, 10**6)


def scored(outputs, targets, task, classes=0):
    schema = Schema("array", (1,), task, tuple(range(classes)))
    return score(outputs, targets, schema, trivial_output(targets, schema))


@given(seeds)
def test_binary_scores_equal_scikit_learns(seed):
    random = np.random.default_rng(seed)
    targets, logits = random.permutation(np.arange(60) % 3 == 0).astype(int), random.integers(-3, 4, 60) + 0.25
    scores = scored(logits[:, None], targets, "binary", 2)
    assert scores["roc_auc"] == pytest.approx(metrics.roc_auc_score(targets, logits))
    assert scores["loss"] == pytest.approx(metrics.log_loss(targets, expit(logits)))
    assert scores["precision"] == pytest.approx(metrics.precision_score(targets, logits > 0))
    assert scores["recall"] == pytest.approx(metrics.recall_score(targets, logits > 0))
    assert scores["baseline"]["accuracy"] == pytest.approx(2 / 3)


@given(seeds)
def test_multiclass_scores_equal_scikit_learns(seed):
    targets, logits = np.arange(80) % 4, np.random.default_rng(seed).normal(size=(80, 4))
    scores = scored(logits, targets, "multiclass", 4)
    assert scores["accuracy"] == metrics.accuracy_score(targets, logits.argmax(axis=1))
    assert scores["loss"] == pytest.approx(metrics.log_loss(targets, softmax(logits, axis=1)))
    expected = metrics.f1_score(targets, logits.argmax(axis=1), average=None)
    assert [row["f1"] for row in scores["per_class"]] == pytest.approx(expected)


@given(seeds)
def test_regression_scores_equal_scikit_learns(seed):
    targets, outputs = np.random.default_rng(seed).normal(100, 5, size=(2, 30))
    scores = scored(outputs[:, None], targets, "regression")
    assert scores["rmse"] == pytest.approx(metrics.root_mean_squared_error(targets, outputs))
    assert scores["mae"] == pytest.approx(metrics.mean_absolute_error(targets, outputs))
    assert scores["r2"] == pytest.approx(metrics.r2_score(targets, outputs))
    assert scores["baseline"]["rmse"] == pytest.approx(targets.std())


def test_scores_that_the_rows_leave_undefined_are_none():
    scores = scored(np.full((3, 1), -1.0), np.zeros(3, int), "binary", 2)
    assert (scores["roc_auc"], scores["precision"], scores["recall"]) == (None, None, None)


@given(seeds, st.floats(0.2, 5))
def test_the_temperature_undoes_a_known_scaling(seed, factor):
    random = np.random.default_rng(seed)
    logits = random.normal(0, 2, (5000, 4))
    targets = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    assert fit_temperature(logits * factor, targets) == pytest.approx(factor, rel=0.1)


def test_a_few_rows_without_a_mistake_do_not_calibrate_to_certainty():
    logits, targets = np.array([[-2.0], [2.0]] * 5), np.array([0, 1] * 5)
    assert 0.9 < probabilities(logits / fit_temperature(logits, targets)).max() < 0.97
