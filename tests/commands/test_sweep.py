"""Sweeps: the space, the proposals, and one real sweep that is stopped, killed, resumed and extended."""

import json
import shutil
import signal
import subprocess
import time
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import PENGUINS, PROGRAM
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

import kerasmlp
from kerasmlp import flags
from kerasmlp.commands.sweep import trial_process
from kerasmlp.commands.sweep.folder import SweepFolder, Trial
from kerasmlp.commands.sweep.proposals import propose
from kerasmlp.commands.sweep.trial_process import TrialProcess
from kerasmlp.main import main
from kerasmlp.settings.config import Config
from kerasmlp.settings.hyperparameters import Hyperparameters, Recipe
from kerasmlp.settings.search_space import Range, SweepOptions, default_space, parse_space

# The first trial's rate is too low to learn; of the two that are searched, one diverges.
SWEEP = [
    *("sweep", f"--train_data={PENGUINS}", "--target=body_mass_g", "--model=linear", "--optimizer=sgd"),
    *("--epochs=150", "--learning_rate=1e-7", "--search=learning_rate=0.05,1e30"),
]


def start(*arguments, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([*PROGRAM, *SWEEP, *arguments], text=True, **pipes, **options)


def wait_for(folder, pattern, process):
    deadline = time.monotonic() + 240
    while not any(folder.glob(pattern)):
        assert time.monotonic() < deadline
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.01)


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    """What happened along the way."""
    home = tmp_path_factory.mktemp("sweep")
    seen = SimpleNamespace()
    with start("--trials=2", cwd=home) as process:
        wait_for(home, "runs/*/trials/001", process)
        # The child does not get this signal.
        process.send_signal(signal.SIGINT)
        seen.interrupted = (process.communicate(timeout=240)[1], process.returncode)
    (seen.folder,) = home.glob("runs/*")
    seen.stopped_files = {path.name for path in (seen.folder / "trials/001").iterdir()}
    where = f"--model_dir={seen.folder}"
    with start(where, "--trials=1") as process:
        seen.first_output = process.communicate(timeout=240)[0]
    seen.first_scores = json.loads((seen.folder / "best/metrics.json").read_text())["validation"]
    with start(where, "--trials=9") as process:
        wait_for(seen.folder, "trials/002", process)
        process.send_signal(signal.SIGSTOP)
        seen.code_beside_a_live_sweep = main([*SWEEP, where])
        seen.children = psutil.Process(process.pid).children()
        process.kill()
        # The pipes close once the child, too, has gone.
        process.communicate(timeout=60)
    with start(where, "--trials=9") as process:
        seen.output, seen.notes = process.communicate(timeout=240)
    assert process.returncode == 0, seen.notes
    seen.trials = json.loads((seen.folder / "sweep.json").read_text())["trials"]
    return seen


def test_an_interrupted_sweep_prints_how_to_resume(story):
    notes, code = story.interrupted
    assert code == 130
    assert notes.endswith(f"--model_dir=runs/{story.folder.name}\n")
    assert "Traceback" not in notes
    assert story.stopped_files & {"checkpoints", "metrics.json"} == {"checkpoints"}


def test_a_live_sweep_keeps_its_folder_and_a_killed_one_resumes(story):
    assert (story.code_beside_a_live_sweep, len(story.children)) == (2, 1)
    assert "Resuming after trial" in story.notes
    assert "Every combination has been tried" in story.notes
    assert story.trials[0]["scores"]["loss"] == story.first_scores["loss"]
    assert sorted(float(trial["values"]["learning_rate"]) for trial in story.trials) == [1e-7, 0.05, 1e30]


def test_the_ranking_goes_by_validation_loss_and_a_diverged_trial_comes_last(story):
    rows = [line.split() for line in story.output.splitlines()[1:4]]
    assert [(row[0], row[2]) for row in rows] == [("1", "0.05"), ("2", "1e-07"), ("failed", "1e+30")]
    assert ["diverged" in trial["failure"] for trial in story.trials].count(True) == 1


def test_the_winner_is_an_ordinary_run_that_its_flagfile_repeats(story, tmp_path):
    best = kerasmlp.load(story.folder / "best")
    assert best.config.learning_rate == 0.05
    assert best.evaluate()["rmse"] == pytest.approx(best.metrics["test"]["rmse"])
    assert main(["train", f"--flagfile={best.folder.config_file}", f"--model_dir={tmp_path}"]) == 0
    assert kerasmlp.load(tmp_path).metrics["test"]["rmse"] == pytest.approx(best.metrics["test"]["rmse"])


def test_only_the_winner_keeps_a_model_and_every_trial_is_in_hparams(story):
    kept = [path for pattern in ("*.keras", "*.npz") for path in story.folder.rglob(pattern)]
    assert {path.relative_to(story.folder).parts[0] for path in kept} == {"best"}
    tags = {}
    for path in story.folder.rglob("hparams/*"):
        events = LegacyEventFileLoader(str(path)).Load()
        tags[path.parent.parent.name] = {value.tag for event in events for value in event.summary.value}
    assert ["_hparams_/session_start_info" in found for found in tags.values()] == [True] * 3
    # The first trial was the winner of the smaller budget.
    assert {name for name, found in tags.items() if "test_rmse" in found} == {"best", "001"}


def test_a_finished_sweep_only_reports_and_another_is_refused(story, tmp_path, capsys):
    where = f"--model_dir={shutil.copytree(story.folder, tmp_path / 'copy')}"
    record = (tmp_path / "copy/sweep.json").stat()
    assert main([*SWEEP, where]) == 0
    assert (tmp_path / "copy/sweep.json").stat().st_ino == record.st_ino
    assert capsys.readouterr().out.splitlines()[:4] == story.output.splitlines()[:4]
    assert main([*SWEEP, where, "--search=weight_decay=0..0.1"]) == 2
    assert "already holds another sweep: --search is" in capsys.readouterr().err
    assert main([*SWEEP, f"--model_dir={story.folder / 'best'}"]) == 2
    assert "holds no sweep" in capsys.readouterr().err


@pytest.fixture
def in_this_process(monkeypatch):
    """Spare each small sweep an import of TensorFlow."""

    def run(process, job, *arguments):
        monkeypatch.setattr(trial_process, "_dataset", process.dataset, raising=False)
        return job(*arguments)

    monkeypatch.setattr(TrialProcess, "run", run)


@pytest.fixture
def visits(tmp_path):
    """Each subject has a level of its own, which no other subject's rows tell."""
    random = np.random.default_rng(0)
    subject, dose = np.arange(600) % 30, random.normal(size=600)
    level = random.normal(0, 10, 30)[subject] + dose
    rows = (f"s{i},{x:.3f},{1 + i % 3},{y:.3f}\n" for i, x, y in zip(subject, dose, level, strict=True))
    (tmp_path / "visits.csv").write_text("subject,dose,count,level\n" + "".join(rows))
    return [f"--train_data={tmp_path}/visits.csv", "--target=level", f"--model_dir={tmp_path}/sweep"]


def test_ensembles_are_ranked_out_of_fold_on_the_splits_that_train_makes(in_this_process, visits, tmp_path):
    splits = ["--group=subject", "--weights=count", "--split_seed=5"]
    assert main(["sweep", *visits, *splits, "--hidden=8", "--epochs=2", "--search=learning_rate=0.01,0.1"]) == 0
    best, folder = kerasmlp.load(tmp_path / "sweep/best"), SweepFolder(tmp_path / "sweep")
    folds, losses = best.folder.read_splits().folds, best.folder.read_held_out()["validation"].losses
    assert folds.max() > 0
    assert (folds.reshape(-1, 30) == folds[:30]).all()
    out_of_fold = np.average(losses, weights=(1 + np.arange(600) % 3)[folds >= 0])
    trials = json.loads(folder.record_file.read_text())["trials"]
    assert min(trial["scores"]["loss"] for trial in trials) == pytest.approx(out_of_fold)
    assert main([f"--flagfile={best.folder.config_file}", f"--model_dir={tmp_path}/again"]) == 0
    assert kerasmlp.load(tmp_path / "again").metrics["test"]["loss"] == best.metrics["test"]["loss"]


def test_two_models_share_their_rows_and_the_winner_alone_is_checked_for_transfer(in_this_process, visits, tmp_path):
    assert main(["sweep", *visits, "--epochs=20", "--search=model=linear,mlp"]) == 0
    best = kerasmlp.load(tmp_path / "sweep/best")
    (other,) = (json.loads(path.read_text()) for path in tmp_path.glob("sweep/trials/*/metrics.json"))
    assert other["validation"]["baseline"] == best.metrics["validation"]["baseline"]
    assert best.config.validation_split == 0.1
    assert [(entry["column"], entry["by"]) for entry in best.metrics["transfer"]] == [("subject", "group")]
    assert (other["transfer"], other["test"]) == ([], None)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--search=learning_rte=1,2"], "Did you mean 'learning_rate'"),
        (["--search=seed=1,2"], "changes the data or its splits"),
        (["--search=split_seed=1,2"], "changes the data or its splits"),
        (["--search=validation_split=0.1,0.2"], "changes the data or its splits"),
        (["--search=num_gpus=0,1"], "does not change what a run learns"),
        (["--search=dropout=0.5..0.1"], "from low to high"),
        (["--search=dropout=0..1"], "below 1"),
        (["--search=epochs=1..2.5"], "whole number"),
        (["--search=hidden=64,32"], "two or more values"),
        (["--search=activation=relu,gelo"], "Did you mean 'gelu'"),
        (["--search=epochs=1,2", "--search=epochs=3,4"], "twice"),
        (["--model=linear", "--search=hidden=8/16"], "no hidden layers"),
        (["--search=warp=0..1"], "needs pictures"),
        (["--validation_split=0"], "validation rows"),
        (["--distribution_strategy=multi_worker_mirrored"], "one machine"),
    ],
)
def test_mistakes_are_refused_and_leave_no_folder(arguments, message, tmp_path, capsys):
    assert main(["sweep", f"--train_data={PENGUINS}", "--target=sex", f"--model_dir={tmp_path}/new", *arguments]) == 2
    assert message in capsys.readouterr().err
    assert not any(tmp_path.iterdir())


def test_lists_and_ranges():
    _, options = flags.parse(["sweep", "--search=hidden=64/128,64", "--search", "dropout=0...5", "--search=epochs=1,2"])
    assert parse_space(options.search) == {"dropout": Range(0, 0.5), "epochs": ("1", "2"), "hidden": ("64", "128,64")}


def test_the_default_space_leaves_fixed_flags_alone():
    space = default_space(Config(dropout=0.2), Recipe((Hyperparameters("mlp", "adam", 0.01, "linear", 8, 1, (8,)),), 0))
    assert set(space) == {"activation", "hidden", "learning_rate", "weight_decay"}
    assert space["learning_rate"].low < 0.01 < space["learning_rate"].high


def test_either_budget_ends_a_sweep():
    assert [SweepOptions().is_spent(trials, 1e9) for trials in (19, 20)] == [False, True]
    assert [SweepOptions(budget_secs=5).is_spent(99, seconds) for seconds in (4, 5)] == [False, True]
    assert SweepOptions(budget_secs=5, trials=2).is_spent(2, 0)


@given(st.integers(1, 50), st.integers(1, 3), st.integers(0, 2**31 - 1))
def test_a_finite_space_is_tried_once_through(low, span, seed):
    space, trials = parse_space([f"epochs={low}..{low + span}", "activation=relu,tanh"]), []
    while values := propose(space, trials, seed):
        trials.append(Trial(len(trials) + 1, values, 0, {"loss": 1.0} if len(trials) % 2 else {}))
    tried = sorted((int(trial.values["epochs"]), trial.values["activation"]) for trial in trials)
    assert tried == [(epochs, name) for epochs in range(low, low + span + 1) for name in ("relu", "tanh")]


def test_the_search_closes_in_on_a_minimum_and_can_be_repeated():
    space, trials = parse_space(["dropout=0..0.9"]), [Trial(1, {"dropout": "0.95"}, 0, {"loss": 9.0})]
    while len(trials) < 30:
        values = propose(space, trials, 0)
        trials.append(Trial(len(trials) + 1, values, 0, {"loss": abs(float(values["dropout"]) - 0.2)}))
    # Blind draws would miss by about 0.25.
    assert sorted(trial.loss for trial in trials[-15:])[7] < 0.1
    assert propose(space, trials[:-1], 0) == trials[-1].values


def test_discarding_twice_never_costs_the_winner_its_model(tmp_path):
    folder, trials = SweepFolder(tmp_path), [Trial(n, {}, 0, {"loss": loss}) for n, loss in enumerate([3, 2, 1], 1)]
    for run, name in [(folder.best, "2"), (folder.of_trial(3), "3")]:
        run.path.mkdir(parents=True)
        run.keras_file.write_text(name)
    for _ in range(2):
        folder.discard_beaten_models(trials)
        assert [path.read_text() for path in tmp_path.rglob("*.keras")] == ["3"]


def test_a_process_is_replaced_once_it_has_grown():
    process, children = TrialProcess(None, []), []
    with closing(process):
        # The first job waits for the child's import of TensorFlow, as a trial does.
        start = "import kerasmlp.startup; kerasmlp.startup.start_tensorflow()"
        for job in (start, "pass", "import sys; sys.leak = b'x' * 400_000_000", "pass"):
            process.run(exec, job)
            children.append(process.child.pid)
    assert children[0] == children[1] == children[2] != children[3]
    assert not any(map(psutil.pid_exists, children))
