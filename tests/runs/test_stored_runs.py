"""Run folders written by released versions. Never regenerate these: every later version must open them as they are.

Their expected answers are those that the release gave. Their data's paths are relative to `stored_runs`.
"""

import json
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support import PENGUINS

import kerasmlp
from kerasmlp.commands.sweep import trial_process
from kerasmlp.errors import UserError
from kerasmlp.main import main
from kerasmlp.predictor.encoders.bins import PiecewiseLinearBins
from kerasmlp.runs.earlier_formats import format_2
from kerasmlp.training.callbacks import Checkpoint

STORED = Path(__file__).parents[1] / "stored_runs"
FIRST_ROWS = json.loads((STORED / "probabilities.json").read_text())
ORDERS = json.loads((STORED / "orders_answers.json").read_text())
FORMAT_2 = json.loads((STORED / "format_2_answers.json").read_text())
# The commands that made the folders. `format_1_unfinished` is `format_1_binary` after three epochs.
BINARY = ["--train_data=orders.csv", "--target=outcome", "--hidden=4,4", "--epochs=6"]
REGRESSION = ["--train_data=orders.csv", "--target=price", "--model=linear", "--epochs=12"]
TIMED = ["--train_data=orders.csv", "--target=price", "--time=day", "--hidden=4,4", "--epochs=6", "--patience=0"]
SWEEP = ["sweep", "--train_data=orders.csv", "--target=outcome", "--model=linear", "--epochs=5"]
EXPECTED = {
    "format_1_table": (PENGUINS, FIRST_ROWS["format_1_table"]),
    "format_1_pictures": ("pictures.npz", FIRST_ROWS["format_1_pictures"]),
    "format_1_binary": ("orders.csv", [[1 - share, share] for share in ORDERS["binary"]]),
    "format_1_regression": ("orders.csv", ORDERS["regression"]),
}


@pytest.fixture(autouse=True)
def copies(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))


def assert_predicts_as_released(folder, name, tolerance):
    run, (data, expected) = kerasmlp.load(folder), EXPECTED[name]
    answers = run.predict_proba(data) if run.schema.classes else run.predict(data)
    np.testing.assert_allclose(answers[: len(expected)], expected, rtol=tolerance, atol=tolerance)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


def read(path):
    return json.loads(Path(path).read_text())


def unfinish(folder):
    for name in ("metrics.json", "model.keras", "held_out.npz"):
        Path(folder, name).unlink()


@pytest.mark.parametrize("name", EXPECTED)
def test_a_stored_run_predicts_as_it_did_and_every_command_opens_it(name):
    before = contents(name)
    assert_predicts_as_released(name, name, 1e-5)
    data = f"--test_data={EXPECTED[name][0]}"
    for command in (["describe"], ["evaluate", data], ["report", "--output=report.html"]):
        assert main([*command, f"--model_dir={name}"]) == 0
    assert contents(name) == before


def test_prediction_needs_no_tensorflow():
    script = "import kerasmlp, sys; kerasmlp.load('format_1_binary').evaluate(); sys.exit('tensorflow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], timeout=120).returncode == 0


def test_an_export_passes_its_check_against_the_model():
    assert main(["export", "--model_dir=format_1_binary", "--format=onnx", "--output=model.onnx"]) == 0


@pytest.mark.parametrize("name", ["format_1_binary", "format_1_regression", "format_1_sweep/best"])
def test_its_own_test_rows_are_found_again_unless_the_data_has_changed(name):
    scores, stored = kerasmlp.load(name).evaluate(), read(f"{name}/metrics.json")["test"]
    assert (scores["examples"], scores["loss"]) == (stored["examples"], pytest.approx(stored["loss"], rel=1e-5))
    Path("orders.csv").write_text(Path("orders.csv").read_text().replace("2023-", "2021-", 1))
    with pytest.raises(UserError, match="data has changed"):
        kerasmlp.load(name).evaluate()


def test_thresholds_and_intervals_come_from_the_stored_validation_rows():
    with np.load("format_1_binary/held_out.npz") as stored:
        shares, positive = 1 / (1 + np.exp(-stored["validation_outputs"][:, 0])), stored["validation_targets"] == 1

    def f1(threshold):
        return 2 * (positive & (shares >= threshold)).sum() / (positive.sum() + (shares >= threshold).sum())

    run = kerasmlp.load("format_1_binary")
    assert run.classes.tolist() == ["bad", "good"]
    assert run.predictor.head.temperature == pytest.approx(run.metrics["temperature"])
    assert f1(run.threshold("f1") - 1e-6) == max(map(f1, shares))
    with np.load("format_1_regression/held_out.npz") as stored:
        errors = np.sort(np.abs(stored["validation_outputs"][:, 0] - stored["validation_targets"]))
    bounds = kerasmlp.load("format_1_regression").predict_interval("orders.csv", 0.8)
    np.testing.assert_allclose(np.diff(bounds), 2 * errors[int(np.ceil(0.8 * (len(errors) + 1))) - 1], rtol=1e-4)


@pytest.mark.parametrize(
    ("command", "name"),
    [
        (BINARY, "format_1_binary"),
        (REGRESSION, "format_1_regression"),
        (["--flagfile=format_1_binary/config.flags"], "format_1_binary"),
        ([*SWEEP, "--trials=2"], "format_1_sweep"),
        ([*SWEEP, "--trials=2"], "format_2_sweep"),
    ],
)
def test_the_command_of_a_finished_run_prints_its_result_and_changes_nothing(command, name, capsys):
    before, (metrics,) = contents(name), [*Path(name).glob("metrics.json"), *Path(name).glob("best/metrics.json")]
    assert main([*command, f"--model_dir={name}"]) == 0
    scores = read(metrics)["test"]
    line = f"accuracy: {scores['accuracy']:.2%}" if "accuracy" in scores else f"RMSE: {scores['rmse']:.4g}"
    assert f"Test {line} on {scores['examples']} examples" in capsys.readouterr().out
    for other in ("--seed=1", "--split_seed=1", "--learning_rate=0.123"):
        assert main([*command, other, f"--model_dir={name}"]) == 2
        assert f"{other.partition('=')[0]} is " in capsys.readouterr().err
    assert contents(name) == before


@pytest.mark.parametrize("name", ["format_1_table", "format_1_pictures", "format_1_regression"])
def test_a_stored_checkpoint_gives_the_same_model_or_trains_on_to_one_as_good(name, capsys):
    stored = read(f"{name}/metrics.json")
    unfinish(name)
    Path(name, "checkpoints/epoch-000003.npz").unlink(missing_ok=True)
    assert main([f"--flagfile={name}/config.flags", f"--train_data={EXPECTED[name][0]}", f"--model_dir={name}"]) == 0
    assert "Resuming after epoch" in capsys.readouterr().err
    metrics = kerasmlp.load(name).metrics
    assert metrics["history"][:2] == stored["history"][:2] and len(metrics["history"]) == len(stored["history"])
    if name == "format_1_regression":
        # Its optimizer starts afresh in the middle of a short run, which ends with a lower loss than the release's.
        assert metrics["test"]["loss"] < 1.05 * stored["test"]["loss"]
    else:
        assert metrics["test"]["loss"] == pytest.approx(stored["test"]["loss"], rel=0.15)


def test_a_format_1_run_that_lost_only_its_results_gets_the_same_model():
    unfinish("format_1_sweep/best")
    stored = read(STORED / "format_1_sweep/best/metrics.json")
    assert main(["--flagfile=format_1_sweep/best/config.flags", "--model_dir=format_1_sweep/best"]) == 0
    assert kerasmlp.load("format_1_sweep/best").evaluate()["loss"] == pytest.approx(stored["test"]["loss"], rel=1e-4)


@pytest.mark.parametrize(
    ("command", "name", "epoch", "last_loss"),
    [
        (BINARY, "format_1_unfinished", 3, read(STORED / "format_1_binary/metrics.json")["validation"]["loss"]),
        # The release ended this ensemble with a mean validation RMSE of 5.782.
        (TIMED, "format_2_unfinished", 4, 5.782**2),
    ],
)
def test_the_command_of_an_unfinished_run_finishes_it_through_another_stop(
    command, name, epoch, last_loss, monkeypatch, capsys
):
    command = [*command, f"--model_dir={name}"]
    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "on_epoch_end", lambda *_: (signal.raise_signal(signal.SIGTERM), time.sleep(0.2)))
        assert main(command) == 128 + signal.SIGTERM
    assert f"Resuming after epoch {epoch}" in capsys.readouterr().err
    assert main(command) == 0
    assert "Resuming after epoch" in capsys.readouterr().err
    history = kerasmlp.load(name).metrics["history"]
    assert len(history) == 6 and history[-1]["val_loss"] == pytest.approx(last_loss, rel=0.1)
    before = contents(name)
    assert main(command) == main(["evaluate", f"--model_dir={name}"]) == 0
    assert contents(name) == before


def test_a_flagfile_starts_a_new_run():
    assert main(["--flagfile=format_1_regression/config.flags", "--model_dir=new"]) == 0
    assert kerasmlp.load("new").config.epochs == len(read("new/metrics.json")["history"]) == 12


def test_training_on_starts_from_the_stored_model_and_tests_on_no_row_that_it_saw():
    first = kerasmlp.load("format_1_regression")
    settings = {"epochs": 1, "learning_rate": 1e-9, "model_dir": "new", "verbose": False}
    run = kerasmlp.train("orders.csv", init_from=first, split_seed=7, **settings)
    # The new run shifts all predictions alike, to match the targets' total.
    shifts = run.predict("orders.csv")[:20] - ORDERS["regression"]
    assert np.ptp(shifts) < 1e-3 and abs(shifts[0]) < 0.5
    assert set(run.folder.read_splits().test) <= set(first.folder.read_splits().test)
    with pytest.raises(UserError, match="did not store which rows"):
        kerasmlp.train(PENGUINS, init_from="format_1_table", model_dir="other")


def test_a_damaged_model_is_named():
    path = Path("format_1_binary/model.keras")
    path.write_bytes(path.read_bytes()[:-3000] + bytes(100) + path.read_bytes()[-2900:-100])
    with pytest.raises(UserError, match=r"model\.keras is missing or damaged"):
        kerasmlp.load("format_1_binary")


@pytest.mark.parametrize("name", ["format_1_sweep", "format_2_sweep"])
@pytest.mark.parametrize("is_finished", [True, False])
def test_a_stored_sweep_goes_on_with_the_same_validation_rows(name, is_finished, monkeypatch):
    def run_here(process, job, *arguments):
        monkeypatch.setattr(trial_process, "_dataset", process.dataset, raising=False)
        return job(*arguments)

    monkeypatch.setattr(trial_process.TrialProcess, "run", run_here)
    stored, trials = read(f"{name}/best/metrics.json"), read(f"{name}/sweep.json")["trials"]
    if not is_finished:
        Path(f"{name}/best").rename(f"{name}/trials/001")
    assert main([*SWEEP, "--trials=3", f"--model_dir={name}"]) == 0
    *earlier, third = read(f"{name}/sweep.json")["trials"]
    assert earlier == trials and third["values"] == ORDERS["third_trial"]["values"]
    (metrics,) = [read(path) for path in Path(name).glob("trials/003/metrics.json")] or [
        read(f"{name}/best/metrics.json")
    ]
    # A later release may score the baseline in more ways.
    baseline, stored_baseline = metrics["validation"]["baseline"], stored["validation"]["baseline"]
    assert {name: baseline[name] for name in stored_baseline} == pytest.approx(stored_baseline)
    assert kerasmlp.load(f"{name}/best").evaluate()["loss"] == pytest.approx(stored["test"]["loss"], 1e-4)
    assert main([*SWEEP, "--trials=3", f"--model_dir={name}"]) == 0


@pytest.mark.parametrize("name", FORMAT_2)
def test_a_format_2_run_answers_as_released_scores_its_own_test_rows_and_resumes(name):
    stored, run = FORMAT_2[name], kerasmlp.load(name)
    answers = run.predict_proba(stored["data"]) if run.schema.classes else run.predict_interval(stored["data"])
    np.testing.assert_allclose(answers[:3], stored["answers"], rtol=1e-4, atol=1e-6)
    assert run.model.count_params() >= run.metrics["parameters"] / 2
    Path(name, "metrics.json").unlink()
    assert main([*stored["command"], f"--model_dir={name}"]) == 0
    assert kerasmlp.load(name).evaluate()["loss"] == pytest.approx(run.metrics["test"]["loss"], rel=1e-4)


def test_format_2_members_that_differ_in_bins_and_cycles_are_given_one_shape_and_answer_as_before():
    run = kerasmlp.load("format_2_ensemble")
    whole = run.predictor.members[0]
    numbers, kernel = whole.transforms[0], whole.weights["hidden_1/kernel"]
    bins, cycles = len(numbers.bins.columns), len(numbers.cycles.columns)
    # Without the last three bins, and without the first cycle's sine and cosine.
    fewer = replace(
        numbers,
        bins=PiecewiseLinearBins(*(field[:-3] for field in vars(numbers.bins).values())),
        cycles=type(numbers.cycles)(*(field[1:] for field in vars(numbers.cycles).values())) if cycles > 1 else None,
    )
    end = numbers.end_of_bins
    narrow_kernel = np.delete(kernel, [end - 3, end - 2, end - 1, end, end + cycles], axis=0)
    narrow = replace(whole, transforms=(fewer, *whole.transforms[1:]))
    narrow = narrow.with_weights(whole.weights | {"hidden_1/kernel": narrow_kernel})
    inputs = run.predictor.prepare(run.reload_dataset().test)
    for before, after in zip([narrow, whole], format_2._with_one_shape([narrow, whole]), strict=True):
        assert after.widths == whole.widths and len(after.transforms[0].bins.columns) == bins
        expected, found = (run.predictor.layer_outputs(each, inputs)[-1] for each in (before, after))
        np.testing.assert_allclose(found, expected, atol=1e-6)


def test_the_keys_of_todays_files_are_those_of_the_stored_ones(tmp_path):
    """A renamed field must not rename a key."""
    assert main([*FORMAT_2["format_2_ensemble"]["command"], "--model_dir=new"]) == 0
    for name in ("model.npz", "splits.npz", "held_out.npz"):
        new, stored = (
            {key.lstrip("0123456789") for key in np.load(f"{run}/{name}")} for run in ("new", "format_2_ensemble")
        )
        assert stored - new <= {
            "/weights/numbers/frequencies",
            "/weights/numbers/phases",
            "/constants/numbers/wave_columns",
        }
    new, stored = read("new/data.json"), read("format_2_ensemble/data.json")
    assert new["schema"] == stored["schema"]
    changed_keys = new["recipe"]["networks"][0].keys() ^ stored["recipe"]["networks"][0].keys()
    assert changed_keys == {"loss", "time", "whitening", "l2_penalty"}
