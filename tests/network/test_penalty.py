"""The linear model on tables and arrays, against scikit-learn's."""

import numpy as np
import pytest
import scipy.sparse
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.preprocessing import StandardScaler
from support import fitted, prepared

import kerasmlp


def wide(rows, columns, seed=0):
    """A few factors under much noise, as in embeddings."""
    random = np.random.default_rng(seed)
    factors = random.normal(size=(rows, 3))
    return factors @ np.random.default_rng(9).normal(size=(3, columns)) + 3 * random.normal(
        size=(rows, columns)
    ), factors


@pytest.mark.parametrize(("columns", "has_classes"), [(150, True), (2100, False)])
def test_it_is_scikit_learns_model_for_the_penalty_that_it_chose(columns, has_classes):
    features, factors = wide(200, columns)
    targets = factors.argmax(axis=1) if has_classes else factors[:, 0]
    run = prepared(features, targets, model="linear")
    results, trained = fitted(run), run.data.splits.trained
    penalty, scaled = results.metrics["l2_penalty"], StandardScaler().fit(features[trained]).transform(features)
    outputs = results.predictor.head.link(results.predictor.raw_outputs({"numbers": features.astype(np.float32)}))
    if has_classes:
        peer = LogisticRegression(C=1 / (penalty * len(trained)), tol=1e-8, max_iter=1000)
        expected = peer.fit(scaled[trained], targets[trained]).decision_function(scaled)
        outputs -= outputs.mean(axis=1, keepdims=True)
    else:
        expected = Ridge(penalty * len(trained) / 2).fit(scaled[trained], targets[trained]).predict(scaled)[:, None]
    np.testing.assert_allclose(outputs, expected, atol=0.03)


def test_with_almost_as_many_columns_as_rows_it_does_well_on_new_ones():
    (features, factors), (new, new_factors) = wide(200, 150), wide(1000, 150, seed=1)
    model = kerasmlp.MLPClassifier(model="linear").fit(features, factors.argmax(axis=1))
    assert model.score(new, new_factors.argmax(axis=1)) > 0.8


def test_a_sparse_matrix_of_one_hot_columns_and_large_numbers_is_learned(tmp_path):
    random = np.random.default_rng(0)
    place, income = random.integers(0, 30, 2000), random.normal(50_000, 15_000, 2000)
    matrix = scipy.sparse.csr_matrix(np.column_stack([np.eye(30)[place], income]))
    targets = random.normal(0, 10, 30)[place] + income / 3000 + random.normal(size=2000)
    run = kerasmlp.train(matrix, targets, effort="low", hidden=[32], model_dir=tmp_path)
    assert run.metrics["test"]["r2"] > 0.98
    np.testing.assert_allclose(run.model.predict_on_batch(matrix.toarray())[:, 0], run.predict(matrix), atol=1e-3)
