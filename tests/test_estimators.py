"""The scikit-learn estimators, used as scikit-learn's own are."""

import pickle
import subprocess
import sys

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from sklearn.base import clone
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import kerasmlp
from kerasmlp import MLPClassifier, MLPRegressor, UserError
from kerasmlp.main import main

TINY = {"effort": "low", "hidden": (8,), "epochs": 15, "batch_size": 16, "optimizer": "adam", "learning_rate": 0.03}
REPEATS = "Batches and validation rows are drawn by row, so repeating a row is not exactly weighting it."
EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": REPEATS,
    "check_sample_weight_equivalence_on_sparse_data": REPEATS,
}


@parametrize_with_checks(
    [MLPClassifier(**TINY), MLPRegressor(**TINY)], expected_failed_checks=lambda _: EXPECTED_FAILURES
)
def test_scikit_learn_accepts_them(estimator, check):
    check(estimator)


@pytest.fixture(scope="module")
def shop():
    """A raw frame, its labels, of which the positive one sorts first, and a price."""
    random = np.random.default_rng(0)
    size, town = random.normal(size=400), random.choice(["Ayr", "Ely", None], 400)
    words = ["late", "broken", "box", "fine", "thanks", "again", "soon", "parcel"]
    notes = [" ".join(random.choice(words, 6)) for _ in size]
    frame = pd.DataFrame({"size": np.where(np.arange(400) % 9, size, np.nan), "town": town, "note": notes})
    frame["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 300, 400), "D")
    price = 3 * size + 5 * (town == "Ayr") + random.normal(size=400)
    return frame, pd.Series(np.where(price > 4, "fraud", "ok")), price


@pytest.fixture(scope="module")
def classifier(shop):
    return MLPClassifier(**TINY, time="day").fit(*shop[:2])


@pytest.fixture(scope="module")
def numbers():
    features = np.random.default_rng(0).normal(size=(200, 2))
    return features, features[:, 0] > 0


def test_classes_are_sorted_whichever_is_positive(classifier, shop, tmp_path):
    frame, labels, _ = shop
    assert classifier.classes_.tolist() == ["fraud", "ok"]
    assert classifier.feature_names_in_.tolist() == list(frame) and classifier.n_features_in_ == 4
    assert roc_auc_score(labels == "ok", classifier.predict_proba(frame)[:, 1]) > 0.9
    run = classifier.save(tmp_path)
    assert run.classes.tolist() == ["ok", "fraud"]
    np.testing.assert_array_equal(run.predict_proba(frame)[:, ::-1], classifier.predict_proba(frame))


def test_frames_of_any_maker_match_by_name(classifier, shop):
    frame = shop[0]
    turned = pa.Table.from_pandas(frame[frame.columns[::-1]])
    for other in (turned, turned.to_pandas(), pl.from_arrow(turned), turned.to_pydict()):
        np.testing.assert_array_equal(classifier.predict_proba(other), classifier.predict_proba(frame))
    refitted = clone(classifier).fit(pl.from_pandas(frame), pl.Series(shop[1].tolist()))
    np.testing.assert_array_equal(refitted.predict_proba(frame), classifier.predict_proba(frame))
    with pytest.raises(UserError, match="town"):
        classifier.predict(frame.drop(columns="town"))
    with pytest.raises(UserError, match="reordering"):
        clone(classifier).fit(frame, shop[1][::-1])


@pytest.mark.parametrize("pair", [[False, True], [7, 3], [1.0, -1.0], ["10", "9"], ["yes", "No"]])
def test_labels_keep_their_type(pair, numbers):
    features, labels = numbers[0], np.array(pair)[numbers[1].astype(int)]
    predicted = MLPClassifier(**TINY).fit(features, labels).predict(features)
    assert predicted.dtype == labels.dtype and (predicted == labels).mean() > 0.9


def test_the_class_settles_the_task(numbers):
    features, flags = numbers
    assert 0.2 < MLPRegressor(**TINY).fit(features, flags).predict([[0, 0]])[0] < 0.8
    scale = 10 * np.digitize(features[:, 0], [-0.5, 0.5]) + 10
    assert set(MLPClassifier(**TINY).fit(features, scale).predict(features)) == {10, 20, 30}
    with pytest.raises(UserError, match="differ only in space or spelling"):
        MLPClassifier(**TINY).fit(features, np.where(flags, "1", "1.0"))


def test_weights_give_weighted_least_squares(numbers):
    features, flags = numbers
    targets, weights = features[:, 0] ** 2, np.where(flags, 9.0, 1.0) * (np.arange(200) > 9)
    design = np.column_stack([features, np.ones(200)])
    exact = design @ np.linalg.lstsq(design * weights[:, None] ** 0.5, targets * weights**0.5)[0]
    fitted = MLPRegressor(model="linear", weight_decay=0, validation_split=0).fit(features, targets, weights)
    np.testing.assert_allclose(fitted.predict(features), exact, atol=0.02)


def test_intervals_cover_new_rows_and_groups_stay_together(shop, tmp_path):
    frame, price = shop[0].drop(columns="note").assign(shop=np.arange(400) // 8), shop[2]
    fitted = MLPRegressor(**TINY, validation_split=0.25, group="shop").fit(frame[:280], price[:280])
    lower, upper = fitted.predict_interval(frame[280:], 0.8).T
    assert 0.65 < np.mean((lower < price[280:]) & (price[280:] < upper)) < 0.95
    folds = fitted.save(tmp_path).folder.read_splits().folds.reshape(-1, 8)
    assert (folds == folds[:, :1]).all() and np.ptp(folds)


def test_training_on_from_a_run_keeps_a_class_that_the_new_rows_lack(numbers, tmp_path):
    features, labels = numbers[0], np.digitize(numbers[0][:, 0], [-0.5, 0.5])
    first = MLPClassifier(**TINY).fit(features, labels).save(tmp_path)
    later = clone(MLPClassifier(**TINY | {"epochs": 1}, init_from=first)).fit(features[labels < 2], labels[labels < 2])
    assert later.classes_.tolist() == [0, 1, 2] and later.predict([[-2, 0]]) == [0]


def test_sparse_input_is_learned(numbers):
    features = scipy.sparse.csr_array(numbers[0])
    assert MLPClassifier(**TINY).fit(features, numbers[1]).score(features, numbers[1]) > 0.9


def test_pipelines_and_searches_are_quiet_and_write_nothing(numbers, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    pipeline = make_pipeline(StandardScaler(), MLPClassifier(**TINY))
    scores = cross_val_score(pipeline, *numbers, cv=2, scoring="roc_auc")
    grid = {"mlpclassifier__learning_rate": [1e-9, 0.03]}
    search = GridSearchCV(pipeline, grid, cv=2, scoring="roc_auc", n_jobs=2, refit=False).fit(*numbers)
    assert scores.min() > 0.95 and search.cv_results_["mean_test_score"][1] == pytest.approx(scores.mean())
    assert capfd.readouterr() == ("", "") and not any(tmp_path.iterdir())


def test_random_state_is_the_seed(numbers):
    by_seed, same, other = (
        MLPClassifier(**TINY, **seed).fit(*numbers).predict_proba(numbers[0])
        for seed in ({"seed": 3}, {"random_state": 3}, {"random_state": np.random.RandomState(3)})
    )
    assert (by_seed == same).all() and (by_seed != other).any()
    with pytest.raises(TypeError, match="hiden"):
        MLPClassifier(hiden=3)


def test_a_pickle_holds_no_rows_and_predicts_without_tensorflow(classifier, shop, tmp_path):
    frame, stored = shop[0], pickle.dumps(classifier)
    middling = frame["size"].sort_values()[20:150]
    assert not any(np.float64(size).tobytes() in stored for size in middling)
    assert not any(note.encode() in stored for note in frame["note"])
    joblib.dump((classifier, frame), tmp_path / "both")
    script = "import sys, joblib; m, x = joblib.load('both'); print(*m.predict(x), 'tensorflow' in sys.modules)"
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, timeout=240)
    assert result.stdout.split() == [*classifier.predict(frame), "False"]


def test_a_saved_estimator_is_an_ordinary_run(classifier, shop, tmp_path, capfd):
    frame, labels, _ = shop
    frame.assign(y=labels).to_csv(table := tmp_path / "rows.csv", index=False)
    pickle.loads(pickle.dumps(classifier)).save(folder := tmp_path / "run")
    assert kerasmlp.load(folder).evaluate(frame, labels)["accuracy"] == classifier.score(frame, labels)
    for command in (["describe"], ["report"], ["export", f"--output={tmp_path}/served"]):
        assert main([*command, f"--model_dir={folder}"]) == 0
    capfd.readouterr()
    assert main(["predict", f"--model_dir={folder}", f"--input={table}"]) == 0
    assert [line.split(",")[0] for line in capfd.readouterr().out.split()[1:]] == list(classifier.predict(frame))
    with pytest.raises(UserError, match="holds other files"):
        classifier.save(folder)
