"""A table's default model: members over folds, honest scores, intervals, time and groups."""

import json
import shlex
import signal
from dataclasses import replace

import keras
import numpy as np
import pandas as pd
import pytest
from support import PENGUINS, fitted, prepared

import kerasmlp
from kerasmlp.ensemble.blending import blend_shares
from kerasmlp.errors import Interrupted
from kerasmlp.main import main
from kerasmlp.network import model_cache
from kerasmlp.predictor.summary import NO_BETTER, format_result
from kerasmlp.runs.checkpoints import CheckpointStore
from kerasmlp.runs.model_file import model_arrays, model_from
from kerasmlp.training.epochs import EpochRunner

SMALL = {"hidden": [32, 32], "epochs": 20}


def noisy_line(rows, seed=0):
    """The noise grows with `b`."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({"a": random.normal(size=rows), "b": random.random(rows)})
    return frame.assign(y=3 * frame["a"] + (0.1 + frame["b"]) * random.normal(size=rows))


@pytest.fixture(scope="module")
def ensemble(tmp_path_factory):
    return kerasmlp.train(noisy_line(2500), "y", model_dir=tmp_path_factory.mktemp("ensemble"), **SMALL)


def test_every_row_but_the_test_rows_is_trained_on_and_predicted_out_of_fold(ensemble):
    metrics, members = ensemble.metrics, ensemble.predictor.members
    assert (metrics["train_examples"], metrics["validation"]["examples"], metrics["test"]["examples"]) == (
        2000,
        2000,
        500,
    )
    assert {member.fold for member in members} == set(range(5))
    assert sum(member.share for member in members) == pytest.approx(1)
    assert np.mean([fold["loss"] for fold in metrics["validation"]["folds"]]) == pytest.approx(
        metrics["validation"]["loss"]
    )
    noise = np.sqrt(0.01 + 0.1 + 1 / 3)
    assert 0.93 * noise < metrics["validation"]["rmse"] < 1.1 * noise
    assert [row["epoch"] for row in metrics["history"]] == list(range(1, len(metrics["history"]) + 1))


def test_members_stop_once_they_peak_on_noise_but_not_on_an_exact_curve():
    days = np.arange(1500.0)
    exact = fitted(prepared(days, days / 50 + np.sin(days / 58), hidden=[32, 32], epochs=30, patience=1))
    noise = fitted(prepared(days, np.random.default_rng(0).normal(size=1500), hidden=[32, 32], epochs=30, patience=1))
    assert max(member["epochs"] for member in noise.metrics["members"]) < 30
    assert max(member["epochs"] for member in exact.metrics["members"]) == 30


def test_describe_tells_of_every_member(ensemble, capsys):
    assert main(["describe", f"--model_dir={ensemble.model_dir}"]) == 0
    weights = sum(values.size for member in ensemble.predictor.members for values in member.weights.values())
    assert f"{len(ensemble.predictor.members)} members, with {weights:,} parameters" in capsys.readouterr().out


def test_intervals_cover_their_share_and_widen_with_the_noise(ensemble):
    new = noisy_line(4000, seed=1)
    lower, upper = ensemble.predict_interval(new, 0.9).T
    inside, noisy = (lower <= new["y"]) & (new["y"] <= upper), new["b"] > 0.5
    assert inside.mean() == pytest.approx(0.9, abs=0.025)
    assert (upper - lower)[noisy].mean() > 1.5 * (upper - lower)[~noisy].mean()
    with pytest.raises(kerasmlp.UserError, match="kept the errors of 2,000"):
        ensemble.predict_interval(new, 0.9999)


def test_a_model_is_plain_arrays(ensemble):
    arrays = model_arrays(ensemble.predictor)
    assert not any(np.asarray(values).dtype.hasobject for values in arrays.values())
    np.testing.assert_equal(model_arrays(model_from(arrays)), arrays)


@pytest.mark.parametrize(
    ("settings", "folds", "single"),
    [({"effort": "low"}, 1, True), ({"validation_split": 0.2}, 1, False), ({"validation_split": 0}, 0, True)],
)
def test_effort_and_an_explicit_split_decide_the_members(settings, folds, single):
    data = prepared(noisy_line(500), target="y", dropout=0.3, **settings).data
    assert (data.splits.count, len(data.recipe.presets) == 1) == (folds, single)
    assert {preset.dropout for preset in data.recipe.presets} == {0.3}


def test_validation_data_is_validated_on_and_never_trained_on(tmp_path):
    train, validation = (noisy_line(rows, rows).assign(kind=kinds) for rows, kinds in ((300, "p"), (80, "q")))
    train.loc[::2, "kind"] = "q"
    run = kerasmlp.train(
        train, "y", validation_data=validation, test_split=0, effort="low", model_dir=tmp_path, **SMALL
    )
    assert run.metrics["train_examples"] == 300
    assert run.metrics["validation"]["loss"] == pytest.approx(run.evaluate(validation)["loss"])


def test_many_levels_of_pure_noise_score_no_better_than_guessing_and_real_ones_are_learned():
    random = np.random.default_rng(0)
    shops, noise = random.integers(0, 600, 4000), random.normal(size=4000)
    frame = pd.DataFrame({"shop": [f"s{shop}" for shop in shops]})
    empty = fitted(prepared(frame, noise, **SMALL)).metrics
    assert empty["validation"]["r2"] < 0.01 and format_result(empty).endswith(NO_BETTER)
    assert (
        fitted(prepared(frame, 3 * random.normal(size=600)[shops] + noise, **SMALL)).metrics["validation"]["r2"] > 0.8
    )


def test_a_skewed_positive_target_is_never_predicted_below_zero():
    features = np.random.default_rng(0).normal(size=(1000, 2))
    run = prepared(features, np.exp(2 * features[:, 0]), effort="low", **SMALL)
    predictor = fitted(run).predictor
    assert predictor.head.link(predictor.raw_outputs({"numbers": 5 * features.astype(np.float32)})).min() >= 0
    assert predictor.score(predictor.outcomes(run.data.rows))["r2"] > 0.5


def test_free_text_is_learned_from_its_word_pairs():
    random = np.random.default_rng(0)
    filler = [" ".join(random.choice(list("abcdefghij"), 6)) for _ in range(600)]
    labels = np.arange(600) % 2
    frame = pd.DataFrame(
        {"note": [f"{['Dog bites man', 'man bites dog'][y]}! {w}" for y, w in zip(labels, filler, strict=True)]}
    )
    results = fitted(prepared(frame, labels, effort="low", hidden=[16], epochs=5))
    assert results.metrics["validation"]["accuracy"] > 0.95


def test_an_ensemble_that_is_stopped_at_every_chance_ends_the_same():
    run = prepared(noisy_line(300), target="y", hidden=[8, 8], epochs=4)
    checkpoints, signals, stops = CheckpointStore(), [], 0

    def signal_after_each_epoch(network):
        return keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: signals.append(signal.SIGTERM))

    while True:
        signals.clear()
        try:
            results = fitted(run, checkpoints=checkpoints, signals=signals, callback_makers=[signal_after_each_epoch])
            break
        except Interrupted:
            stops += 1
            assert stops < 20
    assert stops >= 3
    np.testing.assert_equal(model_arrays(results.predictor), model_arrays(fitted(run).predictor))


def test_a_signal_that_comes_before_compiling_is_answered_without_it(monkeypatch):
    monkeypatch.setattr(EpochRunner, "warm_up", lambda runner: pytest.fail("A preset was compiled."))
    monkeypatch.setattr(model_cache, "_idle", {})
    with pytest.raises(Interrupted):
        fitted(prepared(noisy_line(300), target="y", hidden=[8, 8], epochs=4), signals=[signal.SIGTERM])


def test_each_fold_is_scored_by_the_members_that_never_saw_it():
    random = np.random.default_rng(0)
    shops = random.integers(0, 600, 2400)
    frame = pd.DataFrame({"shop": [f"s{n}" for n in shops], "y": random.normal(size=600)[shops]})
    frame["y"] += random.normal(size=2400)
    run = prepared(frame, target="y", **SMALL)
    run.data.recipe = replace(run.data.recipe, presets=run.data.recipe.presets[:1], matches_total=False)
    results, folds = fitted(run), run.data.splits.folds
    for member in results.predictor.members:
        own_rows = np.flatnonzero(folds == member.fold)
        expected = replace(results.predictor, members=(member,)).outcomes(run.data.rows[own_rows]).predicted
        np.testing.assert_allclose(results.held_out["validation"].predicted[own_rows], expected, atol=1e-5)
    # Half of the variance is noise, and a shop's three other rows leave the rest uncertain.
    assert 0.2 < results.metrics["validation"]["r2"] < 0.42


def test_the_test_rows_values_reach_nothing_that_is_fitted(tmp_path):
    frame = noisy_line(400).assign(kind=["p", "q"] * 200)
    settings = {"effort": "low", "hidden": [8], "epochs": 2}
    plain = kerasmlp.train(frame, "y", model_dir=tmp_path / "plain", **settings)
    is_test = pd.Series(plain.folder.read_splits().folds == -2)
    changed = frame.assign(a=frame["a"].mask(is_test, frame["a"] + 50), kind=frame["kind"].mask(is_test, "new"))
    other = kerasmlp.train(changed, "y", model_dir=tmp_path / "changed", **settings)
    assert other.folder.read_splits().folds.tolist() == plain.folder.read_splits().folds.tolist()
    assert other.schema.columns == plain.schema.columns
    np.testing.assert_array_equal(other.predict(frame), plain.predict(frame))


def test_each_fold_trains_on_from_the_member_that_never_saw_its_rows(ensemble, tmp_path):
    run = kerasmlp.train(noisy_line(2500), "y", init_from=ensemble, epochs=1, learning_rate=1e-9, model_dir=tmp_path)
    earlier = {(member.preset, member.fold): member for member in ensemble.predictor.members}
    assert {member.fold for member in run.predictor.members} == set(range(5))
    for member in run.predictor.members:
        for name, values in earlier[member.preset, member.fold].weights.items():
            np.testing.assert_allclose(member.weights[name], values, atol=1e-5)


def test_blending_takes_the_presets_that_lower_the_loss():
    targets, noise = np.random.default_rng(0).normal(size=(2, 500, 1))
    raws = {"worst": targets + 3, "high": targets + noise, "low": targets - noise}

    def loss_of(shares):
        return np.mean((sum(raws[preset] * share for preset, share in shares.items()) - targets) ** 2)

    assert blend_shares(list(raws), loss_of) == {"high": 0.5, "low": 0.5}


def test_a_preset_that_has_learned_nothing_gets_no_share():
    run = prepared(noisy_line(2500), target="y", **SMALL)
    good, idle, _ = run.data.recipe.presets
    run.data.recipe = replace(run.data.recipe, presets=(replace(idle, learning_rate=1e-9), good))
    assert {member.preset for member in fitted(run).predictor.members} == {good.preset}


def visits(name):
    """Each person's level cannot be told from anything but who they are."""
    random = np.random.default_rng(0)
    who = random.integers(0, 40, 2000)
    frame = pd.DataFrame(
        {name: [f"p{n}" for n in who], "age": random.integers(30, 60, 40)[who], "x": random.normal(size=2000)}
    )
    return frame.assign(y=5 * random.normal(size=40)[who] + frame["x"])


def test_a_repeated_subject_gets_a_second_score_and_the_flag_that_trains_for_it(tmp_path, capsys):
    visits("who is it").to_csv(tmp_path / "visits.csv", index=False)
    flags = [f"--train_data={tmp_path / 'visits.csv'}", "--target=y", "--effort=low", "--hidden=32,32"]
    assert main([*flags, f"--model_dir={tmp_path / 'random'}"]) == 0
    metrics = json.loads((tmp_path / "random" / "metrics.json").read_text())
    (entry,) = metrics["transfer"]
    assert (entry["column"], entry["by"]) == ("who is it", "group") and entry["rmse"] > 3 > metrics["test"]["rmse"]
    advice = shlex.split(capsys.readouterr().out.split("train with ")[1].splitlines()[0].rstrip("."))
    assert main([*flags, *advice, f"--model_dir={tmp_path / 'grouped'}"]) == 0
    run = kerasmlp.load(tmp_path / "grouped")
    assert run.metrics["test"]["rmse"] > 3 and not run.metrics["transfer"]
    assert [column.name for column in run.schema.columns] == ["age", "x"]


def demand(trend):
    days = pd.date_range("2021-01-01", periods=1000)
    noise = np.random.default_rng(0).normal(size=1000)
    return pd.DataFrame({"day": days, "y": 10 * (days.day_of_week < 5) + trend * np.arange(1000) + noise})


@pytest.mark.parametrize(("trend", "second_scores"), [(0, 0), (0.05, 1)])
def test_a_date_gets_a_second_score_only_where_later_rows_differ(trend, second_scores):
    transfer = fitted(prepared(demand(trend), target="y", effort="low", hidden=[32, 32])).metrics["transfer"]
    assert [(entry["column"], entry["by"]) for entry in transfer] == [("day", "time")] * second_scores


@pytest.mark.parametrize("trend", [0, 0.05])
def test_with_time_a_weekly_pattern_and_only_a_real_trend_carry_over(trend, tmp_path):
    run = kerasmlp.train(demand(trend), "y", time="day", effort="low", hidden=[32, 32], model_dir=tmp_path)
    assert run.metrics["test"]["rmse"] < 1.5
    assert (run.metrics["members"][0]["time"] == "trend") == bool(trend)


def test_training_on_from_a_run_starts_where_it_ended_and_never_tests_on_its_rows(ensemble, tmp_path):
    run = kerasmlp.train(noisy_line(2500), "y", init_from=ensemble, epochs=1, seed=9, model_dir=tmp_path / "same")
    assert run.metrics["history"][0]["rmse"] < ensemble.metrics["history"][0]["rmse"] / 2
    assert run.folder.read_splits().folds.tolist() == ensemble.folder.read_splits().folds.tolist()
    mixed = pd.concat([noisy_line(2500), noisy_line(30, seed=3)])
    run = kerasmlp.train(noisy_line(100, 2), "y", test_data=mixed, init_from=run, epochs=1, model_dir=tmp_path / "new")
    assert run.metrics["test"]["examples"] == 500 + 30


@pytest.mark.parametrize(
    ("change", "settings", "named"),
    [
        (lambda frame: frame, {"hidden": [9]}, "--hidden is 9 here and 32,32"),
        (lambda frame: frame.drop(columns="island"), {}, "island"),
        (lambda frame: frame.assign(ring=frame["year"] * frame["bill_depth_mm"]), {}, "'ring' is new"),
        (lambda frame: frame.replace("Gentoo", "Emperor"), {}, "Emperor"),
    ],
)
def test_init_from_refuses_another_architecture_column_or_class(change, settings, named, multiclass_run, tmp_path):
    with pytest.raises(kerasmlp.UserError, match=named):
        kerasmlp.train(
            change(pd.read_csv(PENGUINS)), "species", init_from=multiclass_run, model_dir=tmp_path, **settings
        )
