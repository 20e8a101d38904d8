"""No score flatters: what was trained on is left out, subjects are found, and no choice is made on scored rows."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from support import blob_pictures, fitted, prepared

import kerasmlp
from kerasmlp.data import dataset
from kerasmlp.ensemble.blending import Blender
from kerasmlp.main import main
from kerasmlp.network.best_epochs import BestEpochs
from kerasmlp.runs.checkpoints import NetworkState
from kerasmlp.settings.config import IN_MEMORY, Config

QUICK = {"effort": "low", "hidden": [16], "epochs": 10}


def signals(rows, seed):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(rows, 4)).round(2), columns=list("abcd"))
    return frame.assign(y=np.where(frame["a"] + random.normal(size=rows) > 0, "yes", "no"))


def patients(names, seed=0):
    """Ten visits each. The label is a coin flip for each patient, and the measurements tell who it is."""
    random = np.random.default_rng(seed)
    who = np.repeat(np.arange(len(names)), 10)
    measured = random.normal(size=(len(names), 6))[who] + 0.1 * random.normal(size=(len(who), 6))
    frame = pd.DataFrame(measured.round(3), columns=list("abcdef"))
    return frame.assign(who=np.asarray(names)[who], y=random.integers(0, 2, len(names))[who])


def loaded(frame, **settings):
    return dataset.load(Config.from_names({"train_data": IN_MEMORY, "target": "y"} | settings), dataset.Given(frame))


@pytest.fixture(scope="module")
def overlapping(tmp_path_factory):
    mixed = pd.concat([signals(400, 0)[:300], signals(100, 1)])
    folder = tmp_path_factory.mktemp("overlapping")
    return kerasmlp.train(signals(400, 0), "y", validation_data=mixed, test_data=mixed, model_dir=folder, **QUICK)


def test_rows_that_were_trained_on_are_counted_and_left_out(overlapping):
    fresh = overlapping.evaluate(signals(100, 1))
    assert (fresh["examples"], fresh["trained_on"]) == (100, 0)
    mixed = overlapping.evaluate(pd.concat([signals(100, 1), signals(400, 0)[:300]]))
    for scores in (overlapping.metrics["test"], overlapping.metrics["validation"], mixed):
        assert (scores["examples"], scores["trained_on"], scores["is_training_score"]) == (100, 300, False)
        assert scores["loss"] == pytest.approx(fresh["loss"])
    assert "Left out 300 of the test rows" in repr(overlapping)


def test_with_no_row_left_all_are_scored_and_it_is_called_a_training_score(overlapping, tmp_path, capsys):
    signals(400, 0).to_csv(tmp_path / "train.csv", index=False)
    flags = [f"--model_dir={overlapping.model_dir}", f"--test_data={tmp_path / 'train.csv'}"]
    assert main(["evaluate", *flags]) == 0
    printed = capsys.readouterr().out
    assert "Training accuracy" in printed and "on 400 examples" in printed and "Test accuracy" not in printed


def test_validation_rows_that_are_all_trained_on_calibrate_nothing(tmp_path):
    frame = signals(400, 0)
    run = kerasmlp.train(frame, "y", validation_data=frame[:100], test_split=0, model_dir=tmp_path, **QUICK)
    assert run.metrics["validation"]["is_training_score"] and run.metrics["temperature"] == 1


def test_rows_that_are_equal_by_chance_are_scored():
    def answers(rows, seed):
        random = np.random.default_rng(seed)
        return pd.DataFrame(random.choice(list("pqr"), (rows, 4)), columns=["a", "b", "c", "y"])

    config = Config(train_data=IN_MEMORY, test_data=IN_MEMORY, target="y")
    test = dataset.load(config, dataset.Given(answers(600, 0), test=answers(50, 1))).test_to_score
    assert (len(test.rows), test.trained_on) == (50, 0)


def test_groups_that_a_run_or_its_ancestor_trained_on_are_never_test_rows(tmp_path):
    names = [f"p{number}" for number in range(90)]
    first = kerasmlp.train(patients(names[:50]), "y", group="who", test_split=0, model_dir=tmp_path / "a", **QUICK)
    later_visits = patients(names[30:80], seed=1)
    more = kerasmlp.train(later_visits, init_from=first, epochs=10, model_dir=tmp_path / "b")
    tested = set(later_visits["who"][more.folder.read_splits().test])
    assert tested and tested <= set(names[50:])
    # A spreadsheet has changed the names' case, and these visits are all new.
    scores = more.evaluate(patients([name.upper() for name in names], seed=2))
    assert scores["examples"] == 10 * (10 + len(tested)) == 900 - scores["trained_on"]


def test_a_table_of_counts_gives_the_shares_of_its_cells_and_reads_again(tmp_path):
    cells = pd.DataFrame([(a, b) for a in "pqrs" for b in "tuvw"], columns=["a", "b"])
    shares = np.random.default_rng(0).uniform(0.1, 0.9, 16)
    yes = (2000 * shares).round()
    pd.concat([cells.assign(y="yes", n=yes), cells.assign(y="no", n=2000 - yes)]).to_csv(tmp_path / "n", index=False)
    run = kerasmlp.train(tmp_path / "n", "y", weights="n", model_dir=tmp_path / "run", effort="low", hidden=[64, 64])
    assert np.abs(run.predict_proba(cells)[:, 1] - shares).mean() < 0.03
    assert run.evaluate()["loss"] == pytest.approx(run.metrics["test"]["loss"])


@pytest.mark.parametrize("names", [np.arange(1000, 1072), [f"m{number}" for number in range(72)]])
@pytest.mark.parametrize("column", ["patient_id", "mouse"])
@pytest.mark.parametrize("is_ignored", [False, True])
def test_a_subject_is_found_whatever_its_name_or_place_and_though_it_is_ignored(names, column, is_ignored):
    frame = patients(names).rename(columns={"who": column})
    frame.insert(0, "clinic_id", np.random.default_rng(0).integers(0, 12, len(frame)))
    structures = loaded(frame, ignore=[column] * is_ignored).findings.structures
    assert [(each.column, each.by) for each in structures] == [(column, "group")]


def test_an_hour_or_a_small_category_is_no_subject():
    random = np.random.default_rng(0)
    hour, colour = random.integers(0, 24, 2000), random.integers(0, 10, 2000)
    frame = pd.DataFrame({"hour": hour, "colour": [f"c{n}" for n in colour], "x": random.normal(size=2000)})
    assert not loaded(frame.assign(y=5 * np.sin(hour / 4) + colour + frame["x"])).findings.structures


def test_coin_flips_get_a_second_score_of_about_half_with_the_subject_ignored(tmp_path):
    settings = {"effort": "low", "hidden": [64], "epochs": 60}
    run = kerasmlp.train(patients(np.arange(100)), "y", ignore=["who"], model_dir=tmp_path, **settings)
    (second,) = run.metrics["transfer"]
    assert run.metrics["test"]["accuracy"] > 0.9 and second["accuracy"] < 0.7
    assert "train with --group=who" in repr(run)


def test_cross_validation_finds_nothing_in_noise():
    scores = []
    for seed in range(10):
        random = np.random.default_rng(seed)
        run = prepared(random.normal(size=(60, 10)), random.permutation(np.arange(60) % 2), hidden=[16], epochs=20)
        scores.append(fitted(run).metrics["validation"])
    assert np.mean([each["roc_auc"] for each in scores]) < 0.55
    assert sum(each["beats_guessing"] for each in scores) <= 1


def test_a_member_keeps_the_epoch_that_did_best_on_the_other_folds():
    class Scores:
        network = type("Network", (), {"folds": range(2)})

    scores, weights = Scores(), iter(np.arange(6.0).reshape(3, 2, 1))
    callback = BestEpochs(scores, lambda: {"w": next(weights)}, NetworkState())
    for epoch, scores.other_folds_losses in enumerate([[5, 5], [3, 6], [4, 2]]):
        callback.on_epoch_end(epoch)
    assert callback.epochs.tolist() == [2, 3] and callback.best_weights["w"].tolist() == [[2], [5]]


def test_a_fold_has_no_say_in_the_temperature_that_scores_it():
    run = prepared(signals(300, 0), target="y", hidden=[16], epochs=20)
    run.data.recipe = replace(run.data.recipe, presets=run.data.recipe.presets[:1])
    by_preset = {"bins": fitted(run).predictor.members}
    blender, changed = Blender(run.data, by_preset), Blender(run.data, by_preset)
    for preset, held_out in changed.held_out.items():
        flipped = np.where(held_out.folds == 0, 1 - held_out.targets, held_out.targets)
        changed.held_out[preset] = held_out._replace(targets=flipped)
    assert changed.predictor(0).head.scale == blender.predictor(0).head.scale
    assert changed.predictor().head.scale < 0.8 * blender.predictor().head.scale


def test_the_last_val_loss_is_the_saved_models(picture_run):
    assert picture_run.metrics["temperature"] != pytest.approx(1, abs=0.1)
    assert picture_run.metrics["history"][-1]["val_loss"] == pytest.approx(picture_run.metrics["validation"]["loss"])
    pictures, labels = blob_pictures(600)
    assert picture_run.evaluate(pictures, labels)["examples"] == picture_run.metrics["test"]["examples"]
