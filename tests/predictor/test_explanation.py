"""Columns' effects and importance, against Shapley's definition applied to plain predictions."""

import itertools
import math
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logit
from support import PENGUINS

import kerasmlp
from kerasmlp.errors import UserError
from kerasmlp.main import main
from kerasmlp.predictor import explanation
from kerasmlp.predictor.encoders import NumberEncoder
from kerasmlp.predictor.encoders.number_transform import Imputer, LinearTrend, NumberTransform, Scaler
from kerasmlp.predictor.heads import Regression
from kerasmlp.predictor.importance import permutation_importance
from kerasmlp.predictor.member import DenseLayer, DenseNetwork, Member
from kerasmlp.predictor.predictor import Predictor
from kerasmlp.predictor.rows import Rows
from kerasmlp.predictor.schema import Schema


def shapley(function, rows, typical):
    """The definition: a column's mean gain over all sets of the others."""
    masks = list(itertools.product([False, True], repeat=len(typical)))
    mixes = pd.concat(rows.assign(**typical[~np.array(mask)]) for mask in masks)
    values = dict(zip(masks, function(mixes).reshape(len(masks), -1), strict=True))
    effects = np.zeros(rows.shape)
    for mask, column in itertools.product(masks, range(len(typical))):
        if not mask[column]:
            gain = values[(*mask[:column], True, *mask[column + 1 :])] - values[mask]
            effects[:, column] += gain / len(typical) / math.comb(len(typical) - 1, sum(mask))
    return effects


def typical_row(run, table):
    trained = table.iloc[run.reload_dataset().train.read_source_rows()]
    usual = {"category": lambda cells: cells.mode()[0], "text": lambda _: ""}
    return pd.Series({c.name: usual.get(c.kind, pd.Series.median)(trained[c.name]) for c in run.schema.columns})


def linear_model(values, slopes):
    """A model made by hand, whose prediction is `values @ slopes`."""
    rows = Rows.whole(Schema("array", slopes.shape, "regression"), values, values @ slopes)
    ones = np.ones(len(slopes), np.float32)
    unchanged = NumberTransform(
        Imputer(0 * ones, 1e30 * ones), Scaler(0 * ones, ones, -1e30 * ones, 1e30 * ones), False
    )
    layer = DenseLayer(slopes[:, None].astype(np.float32), np.zeros(1, np.float32))
    member = Member("linear", (unchanged,), DenseNetwork((layer,), "linear"))
    return Predictor(rows.schema, (NumberEncoder.fit(rows)[0],), Regression((0.0,)), (member,)), rows


@given(st.integers(1, 70), st.integers(0, 100))
def test_a_linear_models_effects_are_slopes_times_distances_from_the_medians(columns, seed):
    random = np.random.default_rng(seed)
    values, slopes = random.normal(size=(15, columns)), random.normal(size=columns)
    effects, baseline, _ = explanation.explain(*linear_model(values, slopes))
    np.testing.assert_allclose(effects, (values - np.median(values, axis=0)) * slopes, atol=1e-4)
    np.testing.assert_allclose(baseline, np.median(values, axis=0) @ slopes, atol=1e-4)


def test_an_ensembles_effects_are_shapley_values_of_the_log_odds(binary_run):
    table = pd.read_csv(PENGUINS)
    typical = typical_row(binary_run, table)
    rows = table[typical.index].iloc[[0, 3, 150, 300]]
    expected = shapley(lambda mixes: logit(binary_run.predict_proba(mixes)[:, 1]), rows, typical)
    found = binary_run.explain(rows)
    assert found.columns == list(typical.index)
    np.testing.assert_allclose(found.effects, expected, atol=1e-3)


def test_sampled_orders_come_close_and_ignore_the_neighbours(regression_run, monkeypatch):
    rows = pd.read_csv(PENGUINS)[::9]
    exact = regression_run.explain(rows).effects
    monkeypatch.setattr(explanation, "MAX_COALITIONS", 64)
    effects, baseline, _ = regression_run.explain(rows)
    assert 0 < np.linalg.norm(effects - exact) < 0.1 * np.linalg.norm(exact)
    np.testing.assert_allclose(effects.sum(axis=1) + baseline, regression_run.predict(rows), rtol=1e-5)
    np.testing.assert_allclose(regression_run.explain(rows[20:21]).effects, effects[20:21], atol=0.01)


def test_text_many_levels_a_trend_and_a_link(tmp_path):
    random = np.random.default_rng(0)
    words = random.choice(
        ["the", "a", "good", "poor", "room", "view", "near", "far", "from", "station", "very", "quite", "old", "new"],
        (400, 9),
    )
    shops = np.where(random.random(400) < 0.2, 0, random.integers(60, size=400))
    table = pd.DataFrame(
        {"day": random.uniform(0, 400, 400), "review": map(" ".join, words), "shop": [f"s{n}" for n in shops]}
    )
    table["price"] = np.exp((words == "good").sum(axis=1) + shops % 2 + table.day / 200)
    table.to_csv(tmp_path / "t.csv", index=False)
    run = kerasmlp.train(tmp_path / "t.csv", "price", hidden=[16], epochs=5, effort="low", model_dir=tmp_path / "run")
    assert ([c.kind for c in run.schema.columns], run.predictor.head.activation) == (
        ["number", "text", "category"],
        "softplus",
    )
    (member,) = run.predictor.members
    numbers = replace(member.transforms[0], trend=LinearTrend(np.array([0]), np.array([0.3], np.float32)))
    member = replace(member, transforms=(numbers, *member.transforms[1:]))
    run.predictor = replace(run.predictor, members=(member,), schema=replace(run.schema, time="day"))
    rows = table.drop(columns="price")[::60]
    np.testing.assert_allclose(
        run.explain(rows).effects, shapley(run.predict, rows, typical_row(run, table)), atol=1e-3
    )


def test_the_command_states_the_baseline_that_its_columns_add_to(multiclass_run, tmp_path, capsys):
    output = tmp_path / "out.csv"
    flags = [f"--model_dir={multiclass_run.model_dir}", f"--input={PENGUINS}", f"--output={output}", "--explain"]
    assert main(["predict", *flags]) == 0
    stated = {name: float(value) for value, name in re.findall(r"(\S+) for '(\w+)'", capsys.readouterr().err)}
    table = pd.read_csv(output)
    effects, logs = table.filter(like="effect_"), np.log(table.filter(like="probability_"))
    assert list(effects) == [f"effect_{column.name}" for column in multiclass_run.schema.columns]
    odds = logs.max(axis=1) - (logs.sum(axis=1) - logs.max(axis=1)) / 2
    np.testing.assert_allclose(effects.sum(axis=1) + table.prediction.map(stated), odds, atol=1e-3)


def test_pictures_are_refused(picture_run, pictures_file):
    with pytest.raises(UserError, match="--explain is for tables.*pictures"):
        picture_run.explain(np.load(pictures_file)["x"])


def test_importance_finds_the_columns_that_matter_among_many_and_heeds_weights(monkeypatch):
    monkeypatch.setattr("kerasmlp.predictor.importance.MAX_ROWS", 1000)
    slopes = np.zeros(300)
    slopes[[299, 7]] = 3, 1
    model, rows = linear_model(np.random.default_rng(0).normal(size=(1000, 300)), slopes)
    rows.targets[:100] += 50
    rises = permutation_importance(model, replace(rows, weights=np.where(np.arange(1000) < 100, 1e-12, 1)))
    assert list(rises)[:2] == ["column299", "column7"]
    # The difference of two independent normal values has a deviation of √2.
    assert list(rises.values())[:3] == pytest.approx([3 * 2**0.5, 2**0.5, 0], rel=0.1, abs=1e-3)


def test_importance_from_python(binary_run):
    table = pd.read_csv(PENGUINS).dropna()
    rises = binary_run.importance(table.drop(columns="sex"), table.sex)
    shuffled = table.assign(body_mass_g=np.random.default_rng(1).permutation(table.body_mass_g))
    rise = binary_run.evaluate(shuffled)["loss"] - binary_run.evaluate(table)["loss"]
    assert rises["body_mass_g"] == pytest.approx(rise, rel=0.35)
    assert set(binary_run.importance()) == set(rises)
