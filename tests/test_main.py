"""The command line, as a user meets it."""

import csv
import io
import json
import os
import pty
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import PENGUINS, blob_pictures, run_program

import kerasmlp
from kerasmlp.main import main
from kerasmlp.settings.config import Config
from kerasmlp.settings.spec import as_text

PLAIN_KERAS = """
import gzip, json, sys, keras, numpy as np, pandas as pd, tensorflow as tf
mnist_run, archives, table_run, table = sys.argv[1:]
read = lambda name, skip: np.frombuffer(gzip.open(f"{archives}/t10k-{name}-ubyte.gz").read(), np.uint8, offset=skip)
logits = keras.models.load_model(f"{mnist_run}/model.keras")(read("images-idx3", 16).reshape(-1, 28, 28, 1))
labels = read("labels-idx1", 8)
loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)(labels, logits)
frame = pd.read_csv(table).drop(columns="species").fillna({"sex": ""})
rows = keras.models.load_model(f"{table_run}/model.keras")({name: tf.constant(frame[name].tolist()) for name in frame})
assert "kerasmlp" not in sys.modules
print(json.dumps([np.mean(np.argmax(logits, 1) == labels), float(loss), tf.nn.softmax(rows).numpy().tolist()]))
"""


@pytest.fixture(scope="module")
def main_job(tmp_path_factory):
    """The README's main command, from an empty data folder."""
    home = tmp_path_factory.mktemp("home")
    result = run_program("--model=linear", cwd=home, env=os.environ | {"TFDS_DATA_DIR": str(home / "data")})
    assert result.returncode == 0, result.stderr
    [folder] = (home / "runs").iterdir()
    return result, folder, json.loads((folder / "metrics.json").read_text())


def test_the_main_job_learns_mnist_and_says_so_plainly(main_job):
    result, folder, metrics = main_job
    assert (metrics["parameters"], metrics["test"]["examples"], metrics["validation"]["examples"]) == (
        7850,
        10000,
        6000,
    )
    assert metrics["test"]["accuracy"] >= 0.915
    assert [row["epoch"] for row in metrics["history"]] == [1, 2, 3, 4, 5]
    assert f"{metrics['test']['accuracy']:.2%}" in result.stdout and folder.name in result.stdout
    assert not any(noise in result.stderr for noise in ("oneDNN", "cuInit", "XLA", "WARNING", "\r"))
    settings = (folder / "config.flags").read_text().split()
    assert {"--optimizer=adam", "--learning_rate=0.001", "--batch_size=128", "--label_smoothing=0.0"} <= set(settings)


def test_plain_keras_gives_the_same_results(main_job, multiclass_run):
    _, folder, metrics = main_job
    archives = f"{kerasmlp.__path__[0]}/data/mnist"
    command = [sys.executable, "-c", PLAIN_KERAS, folder, archives, multiclass_run.model_dir, PENGUINS]
    accuracy, loss, shares = json.loads(subprocess.run(command, capture_output=True, check=True, timeout=120).stdout)
    assert (accuracy, loss) == pytest.approx((metrics["test"]["accuracy"], metrics["test"]["loss"]), rel=1e-4)
    np.testing.assert_allclose(shares, multiclass_run.predict_proba(PENGUINS), atol=1e-5)


def test_the_default_mlp_reaches_its_accuracy_and_is_an_ordinary_network(main_job, tmp_path):
    run = kerasmlp.train(data_dir=main_job[1].parents[1] / "data", model_dir=tmp_path)
    assert run.metrics["test"]["accuracy"] > 0.985 and run.metrics["directions"] < 784 / 3
    assert [weights.shape for weights in run.model.get_weights()[::2]] == [(784, 256), (256, 128), (128, 10)]


def test_only_training_and_export_import_tensorflow(binary_run, tmp_path):
    script = "import sys, kerasmlp.main as m; codes = [m.main(line.split('|')) for line in sys.argv[1:]]\n"
    script += "print(*codes, 'tensorflow' in sys.modules)"
    commands = [
        "describe",
        "evaluate",
        f"predict|--input={PENGUINS}|--threshold=f1",
        f"report|--output={tmp_path}/r.html",
    ]
    lines = [f"{command}|--model_dir={binary_run.model_dir}" for command in commands]
    output = subprocess.run([sys.executable, "-c", script, *lines], capture_output=True, text=True, timeout=120).stdout
    assert output.splitlines()[-1] == "0 0 0 0 False"


def test_help_and_mistakes_do_not_import_tensorflow():
    script = (
        "import sys, kerasmlp.main as m; print(m.main(['-h']), m.main(['--epochs=0']), 'tensorflow' in sys.modules)"
    )
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60).stdout
    assert output.splitlines()[-1] == "0 2 False"
    assert all(f"--{name} " in output for name in Config.specs())


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("trian", "Did you mean 'train'"),
        ("train linear", "'linear'"),
        ("--epoch=3", "Did you mean '--epochs'"),
        ("--epochs=three", "--epochs takes a whole number"),
        ("--epochs", "--epochs"),
        ("--hidden=64,0", "--hidden must be above 0"),
        ("--learning_rate=nan", "--learning_rate"),
        ("--dropout=1", "--dropout"),
        ("--model=cnn", "linear, mlp"),
        ("--model=linear --hidden=64", "--hidden has no effect"),
        ("--target=price", "--train_data"),
        ("--patience=2 --validation_split=0", "--patience"),
        ("--flagfile=absent.flags", "absent.flags"),
        ("--train_data=absent.csv --target=y", "absent.csv"),
        ("predict --model_dir=x", "--input"),
        ("predict --model_dir=x --input=y --epochs=3", "--epochs has no effect on predict"),
        ("predict --model_dir=x --input=y --threshold=recall:80", "recall:0.8"),
        ("--train_data={penguins} --target=sex --group=beak", "'beak'"),
        ("--train_data={pictures} --effort=high", "--effort is for tables"),
        ("evaluate --model_dir=absent", "no run in absent"),
        ("--train_data={pictures} --hidden=2000000,2000000", "GB of memory"),
        ("--train_data={pictures} --target=y", "--target has no effect"),
        ("--train_data={penguins} --target=sex --warp=1", "--warp"),
    ],
)
def test_a_mistake_exits_2_and_is_named(arguments, named, pictures_file, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main([word.format(pictures=pictures_file, penguins=PENGUINS) for word in arguments.split()]) == 2
    output = capsys.readouterr()
    assert named in output.err.splitlines()[-1]
    assert not output.out and not list(tmp_path.iterdir())


@given(st.lists(st.text('ab ,"=é', min_size=1).map(str.strip).filter(bool)), st.floats(1e-9, 1e3))
def test_settings_survive_being_written_as_text(names, rate):
    config = Config(train_data="table.csv", ignore=names, learning_rate=rate)
    assert Config(train_data="table.csv", ignore=as_text(config.ignore), learning_rate=as_text(rate)) == config


def test_describe_counts_without_building(pictures_file, picture_run, capsys):
    assert main(["describe", f"--train_data={pictures_file}", "--hidden=1000000,1000000"]) == 0
    assert capsys.readouterr().out.split()[-2:] == ["1,000,069,000,003", "1,000,067,000,000"]
    assert main(["describe", f"--model_dir={picture_run.model_dir}"]) == 0
    assert capsys.readouterr().out.split()[-2] == f"{picture_run.model.count_params():,}"


def test_a_terminal_gets_a_progress_bar(pictures_file, tmp_path, monkeypatch):
    screen, terminal = pty.openpty()
    with os.fdopen(screen, "rb", buffering=0) as shown, os.fdopen(terminal, "w") as stderr:
        monkeypatch.setattr(sys, "stderr", stderr)
        assert main([f"--train_data={pictures_file}", "--model=linear", "--epochs=2", f"--model_dir={tmp_path}"]) == 0
        text = shown.read(10_000).decode()
    assert "100%|" in text and "2/2" in text and "epoch 1/2" not in text


def test_the_flagfile_repeats_a_run_and_another_seed_does_not(binary_run, tmp_path):
    for seed in (0, 1):
        flags = [f"--flagfile={binary_run.model_dir}/config.flags", f"--seed={seed}", f"--model_dir={tmp_path}/{seed}"]
        assert main(flags) == 0
        same = np.array_equal(
            kerasmlp.load(tmp_path / str(seed)).predict_proba(PENGUINS), binary_run.predict_proba(PENGUINS)
        )
        assert same == (seed == 0)


def test_evaluate_repeats_the_test_score(regression_run, capsys):
    assert main(["evaluate", f"--model_dir={regression_run.model_dir}"]) == 0
    assert f"Test RMSE: {regression_run.metrics['test']['rmse']:.4g}" in capsys.readouterr().out


def predict(run, source, capsys, *flags):
    capsys.readouterr()
    code = main(["predict", f"--model_dir={run.model_dir}", f"--input={source}", *flags])
    output = capsys.readouterr()
    return code, list(csv.DictReader(io.StringIO(output.out))), output.err


def test_predict_reads_arrays_and_refuses_the_wrong_shape_or_scale(picture_run, tmp_path, capsys):
    pictures, _ = blob_pictures(90, seed=5)
    for name, array in {"good": pictures, "shape": pictures[:, :7], "scale": pictures / 255}.items():
        np.save(tmp_path / name, array)
    _, rows, _ = predict(picture_run, tmp_path / "good.npy", capsys)
    assert list(rows[0]) == ["prediction", "probability_0", "probability_1", "probability_2"]
    assert np.mean([int(row["prediction"]) for row in rows] == picture_run.predict(pictures)) == 1
    for name, named in {"shape": "shape", "scale": "255"}.items():
        code, rows, errors = predict(picture_run, tmp_path / f"{name}.npy", capsys)
        assert (code, rows) == (2, []) and named in errors


def test_the_threshold_applies_to_the_positive_class_of_binary_models_only(binary_run, multiclass_run, capsys):
    _, rows, _ = predict(binary_run, PENGUINS, capsys, "--threshold=0.8")
    assert len(rows) == 344
    assert all((row["prediction"] == "female") == (float(row["probability_female"]) >= 0.8) for row in rows)
    assert predict(multiclass_run, PENGUINS, capsys, "--threshold=0.8")[0] == 2


def test_predict_keeps_ids_as_typed_and_counts_what_training_never_saw(regression_run, tmp_path, capsys):
    frame = pd.read_csv(PENGUINS).dropna().head(3).assign(id=["007", " NA", "1e3"], island=["Dream", "Mu", "Mu"])
    frame.assign(year=[2008, None, 2008], bill_depth_mm=[18, 18, 40]).to_csv(tmp_path / "new.csv", index=False)
    _, rows, notes = predict(regression_run, tmp_path / "new.csv", capsys, "--keep=id", "--interval=0.8")
    assert list(rows[0]) == ["id", "prediction", "lower", "upper"]
    assert [row["id"] for row in rows] == ["007", " NA", "1e3"]
    assert all(float(row["lower"]) < float(row["prediction"]) < float(row["upper"]) for row in rows)
    for line in ("none were in training: 1 in year.", "range of training: 1 in bill_depth_mm.", "2 in island."):
        assert line in notes


def test_predict_writes_parquet_and_never_over_its_input(regression_run, tmp_path, capsys):
    source = tmp_path / "in.csv"
    source.write_bytes(PENGUINS.read_bytes())
    assert predict(regression_run, source, capsys, f"--output={tmp_path}/./in.csv")[0] == 2
    assert source.read_bytes() == PENGUINS.read_bytes()
    assert predict(regression_run, source, capsys, f"--output={tmp_path}/out.parquet")[0] == 0
    errors = pd.read_parquet(tmp_path / "out.parquet")["prediction"] - pd.read_csv(PENGUINS)["body_mass_g"]
    assert errors.abs().mean() < 300
