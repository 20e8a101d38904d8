"""Counts and amounts, totals, trends on a log scale and the naive forecast, against independent answers."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import mean_poisson_deviance, mean_tweedie_deviance
from support import fitted, prepared

import kerasmlp
from kerasmlp.main import main
from kerasmlp.predictor.heads import suitable_loss
from kerasmlp.predictor.naive import NaiveForecaster
from kerasmlp.predictor.scores import deviance

QUICK = {"effort": "low", "hidden": [32, 32]}


def policies(rows, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({"age": random.normal(size=rows), "exposure": random.uniform(0.1, 1, rows)})
    claims = random.poisson(0.1 * np.exp(0.8 * frame["age"]) * frame["exposure"])
    return frame.assign(frequency=claims / frame["exposure"])


@given(st.integers(0, 1000), st.sampled_from([1.0, 1.5]))
def test_the_deviance_is_scikit_learns(seed, power):
    random = np.random.default_rng(seed)
    targets, means = random.poisson(1, 50) * random.random(50), random.uniform(0.01, 5, 50)
    assert deviance(np, targets, means, power).mean() == pytest.approx(
        mean_tweedie_deviance(targets, means, power=power)
    )


def test_the_default_loss_follows_the_target():
    random = np.random.default_rng(0)
    ones, counts, amounts = np.ones(2000), random.poisson(0.3, 2000), random.lognormal(7, 1, 2000)
    frame = policies(2000)
    assert suitable_loss(counts.astype(float), ones) == "poisson"
    assert suitable_loss(frame["frequency"].round(4).to_numpy(), frame["exposure"].to_numpy()) == "poisson"
    assert suitable_loss(counts * amounts, ones) == suitable_loss((counts * amounts).round(), ones) == "tweedie"
    for other in (amounts, amounts.round(), counts - 1.0, random.integers(0, 20, 2000).astype(float)):
        assert suitable_loss(other, ones) == "squared_error"


def test_claims_of_0_1_and_2_are_counts_and_three_classes_are_not():
    x = np.random.default_rng(0).normal(size=(1000, 1))
    assert prepared(x, np.repeat([0, 1, 2], [900, 93, 7])).config.loss == "poisson"
    assert prepared(x, np.repeat([0, 1, 2], [600, 280, 120])).config.task == "multiclass"


def test_a_rate_is_learned_scored_by_deviance_and_adds_up(tmp_path):
    train, test = policies(8000), policies(8000, seed=1)
    run = kerasmlp.train(train, "frequency", weights="exposure", test_data=test, model_dir=tmp_path, **QUICK)
    scores, predicted = run.metrics["test"], run.predict(test)
    expected = mean_poisson_deviance(test["frequency"], predicted, sample_weight=test["exposure"])
    best = mean_poisson_deviance(test["frequency"], 0.1 * np.exp(0.8 * test["age"]), sample_weight=test["exposure"])
    assert scores["headline"] == "deviance" and scores["beats_guessing"]
    assert scores["deviance"] == pytest.approx(expected, rel=1e-4) and expected < 1.02 * best
    assert scores["predicted_total"] == pytest.approx(predicted @ test["exposure"], rel=1e-4)
    trained = train.iloc[run.folder.read_splits().trained]
    assert run.predict(trained) @ trained["exposure"] == pytest.approx(trained["frequency"] @ trained["exposure"], 1e-4)
    np.testing.assert_allclose(run.model.predict_on_batch({"age": test["age"].to_numpy()})[:, 0], predicted, rtol=1e-4)
    assert run.predict_interval(test).min() == 0
    assert main(["report", f"--model_dir={tmp_path}"]) == 0


def test_a_log_link_refuses_a_negative_target():
    with pytest.raises(kerasmlp.UserError, match="--loss=tweedie takes no negative target"):
        prepared(np.arange(100.0)[:, None], np.arange(100.0) - 5, loss="tweedie", validation_split=0)


def turnover():
    """Four shops of different sizes, which grow by 2% a month and peak each December."""
    random = np.random.default_rng(0)
    frame = pd.merge(
        pd.DataFrame({"shop": list("pqrs"), "size": [10, 30, 100, 300]}),
        pd.DataFrame({"month": pd.date_range("2010-01-01", periods=120, freq="MS"), "age": range(120)}),
        how="cross",
    )
    level = frame.pop("size") * 1.02 ** frame.pop("age") * (1 + 0.3 * np.cos(frame["month"].dt.month * np.pi / 6))
    return frame.assign(y=level * random.normal(1, 0.01, len(frame)))


def test_the_naive_forecast_copies_each_series_from_a_year_earlier():
    frame = turnover()
    run = prepared(frame, target="y", time="month")
    rows, is_later = run.data.rows, (frame["month"] >= "2018-06").to_numpy()
    naive = NaiveForecaster.fit(rows[np.flatnonzero(~is_later)])
    scores = naive.score(rows[np.flatnonzero(is_later)], run.data.predictor.head)
    last_year = frame[~is_later].groupby(["shop", frame["month"].dt.month[~is_later]])["y"].last()
    copied = last_year[list(zip(frame["shop"][is_later], frame["month"].dt.month[is_later], strict=True))].to_numpy()
    assert scores["forecast"] == "the same time a year earlier"
    assert scores["rmse"] == pytest.approx(np.sqrt(np.mean((copied - frame["y"][is_later]) ** 2)))


def test_growth_by_shares_carries_over_in_every_form_of_the_model(tmp_path):
    frame = turnover()
    train, test = frame[frame["month"] < "2018"], frame[frame["month"] >= "2018"]
    run = kerasmlp.train(train, "y", time="month", test_data=test, model_dir=tmp_path, **QUICK)
    assert run.metrics["members"][0]["time"] == "growth"
    assert run.metrics["test"]["rmse"] < 0.5 * run.metrics["test"]["naive"]["rmse"]
    is_smallest = test["shop"] == "p"
    assert run.predict(test[is_smallest]).mean() == pytest.approx(test["y"][is_smallest].mean(), rel=0.15)
    assert run.evaluate(test)["naive"] == run.metrics["test"]["naive"]
    days = (test["month"] - pd.Timestamp(0)).dt.days.to_numpy(np.float32)
    in_keras = run.model.predict_on_batch({"shop": test["shop"].to_numpy(str).astype(object), "month": days})
    np.testing.assert_allclose(in_keras[:, 0], run.predict(test), rtol=1e-3)
    effects, baseline, _ = run.explain(test)
    np.testing.assert_allclose(effects.sum(axis=1) + baseline, run.predict(test), rtol=1e-3)


def test_the_last_line_says_when_the_naive_forecast_wins(tmp_path):
    settings = {"effort": "low", "hidden": [4], "epochs": 1, "learning_rate": 1e-6}
    frame = turnover()
    run = kerasmlp.train(frame[frame["month"] < "2018"], "y", time="month", model_dir=tmp_path, **settings)
    assert repr(run).splitlines()[-1].startswith("The naive forecast, which copies the")


def test_numbered_shops_are_levels_and_hours_are_not():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"shop": random.integers(1, 46, 3000), "hour": random.integers(0, 24, 3000)})
    y = random.normal(size=46)[frame["shop"]] + np.sin(frame["hour"] / 4) + 0.1 * random.normal(size=3000)
    assert [column.kind for column in prepared(frame, y).dataset.schema.columns] == ["category", "number"]
    assert [column.kind for column in prepared(frame, y, numeric=("shop",)).dataset.schema.columns] == ["number"] * 2


def test_a_model_of_medians_keeps_its_own_total():
    random = np.random.default_rng(0)
    run = prepared(random.normal(size=(1000, 1)), random.lognormal(0, 1, 1000), loss="absolute_error", **QUICK)
    scores = fitted(run).metrics["validation"]
    assert scores["predicted_total"] < 0.8 * scores["true_total"]
