"""A run survives signals, kills and bad disks, and a folder is never given to another run."""

import errno
import json
import random
import shlex
import shutil
import signal
import subprocess
import sys
import time
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
from support import PENGUINS, PROGRAM, blob_pictures, wait_for_checkpoint

import kerasmlp
from kerasmlp.main import main
from kerasmlp.runs import checkpoints
from kerasmlp.runs.folder import RunFolder

EPOCHS = 80
KILLED_MID_WRITE = """
import os, signal, sys, numpy
from kerasmlp.main import main
def write_half_and_die(path, **arrays):
    path.write_bytes(b"PK half a checkpoint")
    os.kill(os.getpid(), signal.SIGKILL)
numpy.savez = write_half_and_die
main(sys.argv[1:])
"""


@pytest.fixture(scope="module")
def flags(pictures_file):
    noise = ["--dropout=0.2", "--input_noise=0.1", "--averaging=0.1", "--patience=75", "--checkpoint_secs=0"]
    return [f"--train_data={pictures_file}", "--hidden=16,16", f"--epochs={EPOCHS}", *noise]


@pytest.fixture(scope="module")
def uninterrupted(flags, tmp_path_factory):
    folder = tmp_path_factory.mktemp("uninterrupted")
    assert main([*flags, f"--model_dir={folder}"]) == 0
    return kerasmlp.load(folder)


@pytest.fixture
def unfinished(uninterrupted, tmp_path):
    """The run as it was just before its model was saved."""
    folder = shutil.copytree(uninterrupted.model_dir, tmp_path / "run")
    for name in ("metrics.json", "model.keras"):
        (folder / name).unlink()
    return folder


def assert_identical(folder, expected):
    run = kerasmlp.load(folder)
    np.testing.assert_equal(run.model.get_weights(), expected.model.get_weights())
    histories = ([row | {"seconds": 0} for row in each.metrics["history"]] for each in (run, expected))
    assert next(histories) == next(histories)
    for name in ("train", "validation"):
        records = tf.data.TFRecordDataset(sorted(map(str, (folder / name).glob("*tfevents*")))).as_numpy_iterator()
        events = map(tf.compat.v1.Event.FromString, records)
        steps = [event.step for event in events for value in event.summary.value if value.tag == "epoch_loss"]
        assert sorted(steps) == [row["epoch"] for row in run.metrics["history"]]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def heed():
    """Under nohup or in a background job, a child would inherit these signals as ignored."""
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


def test_signals_and_kills_end_in_the_same_weights(flags, uninterrupted, tmp_path):
    folder = tmp_path / "my run"
    arguments = [*flags, f"--model_dir={folder}"]
    moments = random.Random(0)
    for number in (signal.SIGTERM, signal.SIGKILL, signal.SIGINT, signal.SIGHUP):
        with subprocess.Popen([*PROGRAM, *arguments], stderr=subprocess.PIPE, text=True, preexec_fn=heed) as process:
            wait_for_checkpoint(folder, process)
            time.sleep(moments.uniform(0, 0.02))
            process.send_signal(number)
            errors = process.communicate(timeout=60)[1]
        if number != signal.SIGKILL:
            assert process.returncode == 128 + number
            assert shlex.split(errors.splitlines()[-1]) == [*PROGRAM, *arguments]
    killed = subprocess.run([sys.executable, "-c", KILLED_MID_WRITE, *arguments], capture_output=True, timeout=120)
    assert killed.returncode == -signal.SIGKILL
    assert main(arguments) == 0
    assert_identical(folder, uninterrupted)
    assert len(list((folder / "checkpoints").iterdir())) == 2


def test_a_truncated_checkpoint_gives_way_to_the_one_before(flags, uninterrupted, unfinished, capsys):
    newest = max((unfinished / "checkpoints").iterdir())
    newest.write_bytes(newest.read_bytes()[:-200])
    assert main([*flags, f"--model_dir={unfinished}"]) == 0
    assert f"{newest} is damaged" in capsys.readouterr().err
    assert_identical(unfinished, uninterrupted)


@pytest.mark.parametrize(("code", "call"), [(errno.ENOSPC, "os.fsync"), (errno.EROFS, "os.mkdir")])
def test_a_full_or_read_only_disk_is_named_and_loses_nothing(code, call, flags, uninterrupted, unfinished, capsys):
    before = contents(unfinished)
    with mock.patch(call, side_effect=OSError(code, errno.errorcode[code])):
        assert main([*flags, f"--model_dir={unfinished}"]) == 1
    assert errno.errorcode[code] in capsys.readouterr().err
    assert contents(unfinished) == before
    assert main([*flags, f"--model_dir={unfinished}"]) == 0
    assert_identical(unfinished, uninterrupted)


def test_divergence_stops_with_advice_and_keeps_the_last_good_checkpoint(tmp_path, capsys):
    table = [f"--train_data={PENGUINS}", "--target=body_mass_g", "--model=linear", "--schedule=constant"]
    assert (
        main([*table, "--optimizer=sgd", "--learning_rate=50", "--checkpoint_secs=0", f"--model_dir={tmp_path}"]) == 1
    )
    assert "--learning_rate" in capsys.readouterr().err
    [state] = checkpoints.read_checkpoint(tmp_path / "checkpoints", None).values()
    assert state.history and all(np.isfinite(values).all() for values in state.variables.values())
    assert not (tmp_path / "model.keras").exists()


def test_a_finished_run_only_prints_its_result(flags, uninterrupted, capsys):
    before = contents(uninterrupted.model_dir)
    assert main([*flags, f"--model_dir={uninterrupted.model_dir}"]) == 0
    assert f"Test accuracy: {uninterrupted.metrics['test']['accuracy']:.2%}" in capsys.readouterr().out
    assert contents(uninterrupted.model_dir) == before


def test_other_settings_other_data_and_a_live_folder_are_refused(flags, unfinished, tmp_path, capsys):
    arguments, before = [*flags, f"--model_dir={unfinished}"], contents(unfinished)
    np.savez(tmp_path / "other.npz", *blob_pictures(600, seed=1))
    assert main([*arguments, "--dropout=0.3"]) == 2
    assert "--dropout is 0.2 there and 0.3 here" in capsys.readouterr().err
    assert main([*arguments, f"--train_data={tmp_path / 'other.npz'}"]) == 2
    assert "data" in capsys.readouterr().err.splitlines()[-1]
    with RunFolder(unfinished).lock():
        assert main(arguments) == 2
    assert "Another run is training" in capsys.readouterr().err
    assert main([*flags, f"--model_dir={tmp_path}"]) == 2
    assert "holds other files" in capsys.readouterr().err
    assert contents(unfinished) == before


def test_patience_stops_early_and_restores_the_best_epoch(tmp_path):
    features, targets = np.random.default_rng(0).normal(size=(200, 8)), np.random.default_rng(1).normal(size=200)
    run = kerasmlp.train(features, targets, effort="low", epochs=60, patience=3, model_dir=tmp_path)
    losses = [row["val_loss"] for row in run.metrics["history"]]
    assert len(losses) == np.argmin(losses) + 1 + 3 < 60
    assert run.metrics["validation"]["loss"] == pytest.approx(min(losses), rel=0.005)


@pytest.mark.parametrize("name", ["model.keras", "model.npz", "held_out.npz", "splits.npz", "config.flags"])
def test_a_damaged_file_is_named_and_training_mends_it(name, flags, uninterrupted, tmp_path, capsys):
    folder = shutil.copytree(uninterrupted.model_dir, tmp_path / "run")
    (folder / name).write_bytes((folder / name).read_bytes()[:-40])
    with pytest.raises(kerasmlp.UserError, match=f"{name} is missing or"):
        run = kerasmlp.load(folder)
        run.folder.read_held_out(), run.evaluate(), run.model
    assert main([*flags, f"--model_dir={folder}"]) == 0
    assert "epoch 1/" not in capsys.readouterr().err
    assert_identical(folder, uninterrupted)
    assert kerasmlp.load(folder).evaluate() == uninterrupted.metrics["test"]


def test_a_run_keeps_its_recipe_when_the_defaults_change(flags, uninterrupted, unfinished):
    with mock.patch("kerasmlp.settings.defaults._batch_size", return_value=7):
        assert main([*flags, f"--model_dir={unfinished}"]) == 0
    assert_identical(unfinished, uninterrupted)


def test_a_newer_format_is_refused(uninterrupted, tmp_path):
    folder = shutil.copytree(uninterrupted.model_dir, tmp_path / "run")
    (folder / "metrics.json").write_text(json.dumps(uninterrupted.metrics | {"format_version": 99}))
    with pytest.raises(kerasmlp.UserError, match="version 99.*newer"):
        kerasmlp.load(folder)
