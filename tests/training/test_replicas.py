"""Results do not depend on where, or on how many replicas, a run trains."""

import json
import os
import signal
import socket
import subprocess
import sys

import numpy as np
import pytest
from support import PROGRAM, run_python, wait_for_checkpoint

import kerasmlp
from kerasmlp.main import main

# 432 training rows in batches of 43: the batch does not halve, and the last one, of 2 rows, leaves a replica empty.
HARD_CASE = [
    *("--hidden=24,16", "--activation=silu", "--optimizer=muon", "--batch_size=43", "--epochs=3", "--dropout=0.2"),
    *("--warp=0.5", "--input_noise=0.05", "--adversarial=0.1", "--averaging=0.2", "--weight_decay=0.01"),
]
ON_TWO_CPUS = """
import sys, tensorflow as tf
from kerasmlp.main import main
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)
sys.exit(main([*sys.argv[1:], "--distribution_strategy=mirrored"]))
"""


def assert_same_run(folder, reference, replicas=2):
    metrics, expected = (json.loads((path / "metrics.json").read_text()) for path in (folder, reference))
    assert metrics["replicas"] == replicas
    for name in ("epoch", "loss", "val_loss"):
        assert [row[name] for row in metrics["history"]] == pytest.approx(
            [row[name] for row in expected["history"]], 1e-3
        )
    for ours, theirs in zip(*(kerasmlp.load(path).predictor.members for path in (folder, reference)), strict=True):
        assert (ours.preset, ours.fold, ours.share) == (theirs.preset, theirs.fold, pytest.approx(theirs.share))
        for name, values in theirs.weights.items():
            np.testing.assert_allclose(ours.weights[name], values, atol=2e-4, rtol=1e-3, err_msg=name)


@pytest.fixture(scope="module")
def hard_case(pictures_file, tmp_path_factory):
    flags, folder = [f"--train_data={pictures_file}", *HARD_CASE], tmp_path_factory.mktemp("one_device")
    assert main([*flags, f"--model_dir={folder}"]) == 0
    assert json.loads((folder / "metrics.json").read_text())["train_examples"] == 432
    return flags, folder


@pytest.fixture(scope="module")
def table_case(tmp_path_factory):
    """Weighted rows and a category of many levels, in folds whose members take turns."""
    path, folder = tmp_path_factory.mktemp("table") / "table.csv", tmp_path_factory.mktemp("table_on_one_device")
    random = np.random.default_rng(0)
    sizes, shops, weights = random.normal(size=300), random.integers(0, 30, 300), random.uniform(0.2, 3, 300)
    prices = np.sin(2 * sizes) + shops % 3 + random.normal(0, 0.1, 300)
    rows = (f"{a:.4f},shop {b},{c:.2f},{d:.4f}\n" for a, b, c, d in zip(sizes, shops, weights, prices, strict=True))
    path.write_text("size,shop,weight,price\n" + "".join(rows))
    flags = [
        f"--train_data={path}",
        "--target=price",
        "--weights=weight",
        "--hidden=8",
        "--epochs=2",
        "--batch_size=45",
    ]
    flags += ["--optimizer=sgd", "--learning_rate=0.02", "--effort=medium"]
    assert main([*flags, f"--model_dir={folder}"]) == 0
    assert len(json.loads((folder / "metrics.json").read_text())["members"]) > 1
    return flags, folder


@pytest.fixture
def start_workers():
    started = []

    def start(*flag_lists):
        with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
            cluster = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in (first, second)]}
        for index, flags in enumerate(flag_lists):
            tf_config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
            started.append(subprocess.Popen([*PROGRAM, *flags], env=os.environ | {"TF_CONFIG": tf_config}, **pipes))
        return started[-2:]

    yield start
    for worker in started:
        worker.kill()
        worker.communicate()


def finish(workers):
    return [(*worker.communicate(timeout=120), worker.returncode) for worker in workers]


def test_mirrored_equals_one_device(hard_case, tmp_path):
    flags, reference = hard_case
    command = [sys.executable, "-c", ON_TWO_CPUS, *flags, f"--model_dir={tmp_path}"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=240)
    assert result.returncode == 0, result.stderr
    assert "mirrored on 2 CPU replicas" in result.stderr
    assert_same_run(tmp_path, reference)


FIT_ON_TWO_CPUS = """
import sys, keras, numpy as np, tensorflow as tf, kerasmlp
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)
x = np.random.default_rng(0).normal(size=(206, 6)).astype("float32")
y = x[:, :3].argmax(axis=1)

def network(input_shape=(6,), outputs=3):
    hidden = keras.layers.Dense(8, "tanh", kernel_regularizer="l2")
    return keras.Sequential([keras.Input(input_shape), hidden, keras.layers.Dense(outputs)])

results = []
for fit in (kerasmlp.fit, keras.Model.fit):
    keras.utils.set_random_seed(0)
    with tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"], tf.distribute.ReductionToOneDevice()).scope():
        model = network()
        model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["accuracy"])
    history = fit(model, x, y, epochs=2, shuffle=False, verbose=0, validation_data=(x[:64], y[:64])).history
    results.append([*model.get_weights(), history["val_loss"]])
for ours, theirs in zip(*results):
    np.testing.assert_allclose(ours, theirs, atol=1e-5)

runs = [
    kerasmlp.train(x, y, model=network, epochs=3, distribution_strategy=name, model_dir=f"{sys.argv[1]}/{name}")
    for name in ("mirrored", "one_device")
]
np.testing.assert_allclose(runs[0].predict_proba(x), runs[1].predict_proba(x), atol=1e-3)
print([run.metrics["replicas"] for run in runs])
"""


def test_fit_and_a_users_own_network_work_on_two_replicas(tmp_path):
    assert run_python(FIT_ON_TWO_CPUS, tmp_path) == "[2, 1]\n"


def test_two_workers_equal_one_device_and_only_the_chief_writes(table_case, start_workers, tmp_path):
    flags, reference = table_case
    results = finish(start_workers(*([*flags, f"--model_dir={tmp_path / name}"] for name in ("chief", "other"))))
    assert [code for *_, code in results] == [0, 0], results
    assert "over 2 workers" in results[0][1] and "WARNING" not in results[0][1]
    assert_same_run(tmp_path / "chief", reference)
    assert not (tmp_path / "other").exists()


def test_workers_that_differ_stop_before_training(hard_case, start_workers, tmp_path):
    flags = [*hard_case[0], f"--model_dir={tmp_path}"]
    for _, errors, code in finish(start_workers(flags, [*flags, "--seed=1"])):
        assert code == 2
        assert "--seed" in errors
    assert not (tmp_path / "config.flags").exists()


def test_a_dead_worker_stops_the_other_and_the_run_resumes_only_on_shared_storage(
    pictures_file, start_workers, tmp_path
):
    settings = [
        f"--train_data={pictures_file}",
        "--model=linear",
        "--epochs=60",
        "--batch_size=64",
        "--checkpoint_secs=0",
    ]
    flags = [*settings, f"--model_dir={tmp_path / 'shared'}"]
    chief, other = start_workers(flags, flags)
    wait_for_checkpoint(tmp_path / "shared", chief)
    other.send_signal(signal.SIGKILL)
    [(_, errors, code)] = finish([chief])
    assert code != 0 and "Another worker stopped" in errors and "Traceback" not in errors

    for _, errors, code in finish(start_workers(flags, [*settings, f"--model_dir={tmp_path / 'apart'}"])):
        assert code == 2 and "shared storage" in errors

    results = finish(start_workers(flags, flags))
    assert [code for *_, code in results] == [0, 0], results
    assert "Resuming after epoch" in results[1][1]
    assert main([*settings, f"--model_dir={tmp_path / 'reference'}"]) == 0
    assert_same_run(tmp_path / "shared", tmp_path / "reference")
