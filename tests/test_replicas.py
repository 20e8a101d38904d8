"""Results do not depend on where, or on how many replicas, a run trains."""

import json
import os
import signal
import socket
import subprocess
import sys
from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import PENGUINS, PROGRAM, wait_for_checkpoint

from kerasmlp.engine.cluster import connect
from kerasmlp.settings.config import Config
from kerasmlp.errors import UserError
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
sys.exit(max(main([*line.split("\\n"), "--distribution_strategy=mirrored"]) for line in sys.argv[1:]))
"""


def assert_same_run(folder, reference, replicas=2):
    metrics, expected = (json.loads((path / "metrics.json").read_text()) for path in (folder, reference))
    assert metrics["replicas"] == replicas
    for name in ("epoch", "loss", "val_loss"):
        assert [row[name] for row in metrics["history"]] == pytest.approx(
            [row[name] for row in expected["history"]], 1e-3
        )
    models = (keras.models.load_model(path / "model.keras").get_weights() for path in (folder, reference))
    for ours, theirs in zip(*models, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-4, rtol=1e-3)


@pytest.fixture(scope="module")
def hard_case(pictures_file, tmp_path_factory):
    flags, folder = [f"--train_data={pictures_file}", *HARD_CASE], tmp_path_factory.mktemp("one_device")
    assert main([*flags, f"--model_dir={folder}"]) == 0
    assert json.loads((folder / "metrics.json").read_text())["train_examples"] == 432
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
    table = [f"--train_data={PENGUINS}", "--target=body_mass_g", "--hidden=8,8", "--epochs=2", "--optimizer=adam"]
    assert main([*table, f"--model_dir={tmp_path / 'table_reference'}"]) == 0
    runs = {"pictures": flags, "table": table, "bfloat16": [*table, "--precision=bfloat16"]}
    lines = ["\n".join([*run, f"--model_dir={tmp_path / name}"]) for name, run in runs.items()]
    result = subprocess.run([sys.executable, "-c", ON_TWO_CPUS, *lines], capture_output=True, text=True, timeout=240)
    assert result.returncode == 0, result.stderr
    assert "mirrored on 2 CPU replicas" in result.stderr
    assert_same_run(tmp_path / "pictures", reference)
    assert_same_run(tmp_path / "table", tmp_path / "table_reference")


def test_two_workers_equal_one_device_and_only_the_chief_writes(hard_case, start_workers, tmp_path):
    flags, reference = hard_case
    results = finish(start_workers(*([*flags, f"--model_dir={tmp_path / name}"] for name in ("chief", "other"))))
    assert [code for *_, code in results] == [0, 0], results
    assert "over 2 workers" in results[0][1]
    assert_same_run(tmp_path / "chief", reference)
    assert not (tmp_path / "other").exists()


def test_workers_that_differ_stop_before_training(hard_case, start_workers, tmp_path):
    flags = [*hard_case[0], f"--model_dir={tmp_path}"]
    for _, errors, code in finish(start_workers(flags, [*flags, "--seed=1"])):
        assert code == 2
        assert "--seed" in errors and "fingerprint" in errors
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


def test_auto_picks_one_device_without_opening_a_connection():
    with mock.patch.object(socket.socket, "connect", side_effect=AssertionError):
        assert connect(Config(num_gpus=0)).name == "one_device"


def test_auto_mirrors_several_gpus_and_takes_their_memory_as_needed():
    gpus = [tf.config.LogicalDevice(f"/device:GPU:{index}", "GPU") for index in range(3)]
    with (
        mock.patch.object(tf.config, "get_visible_devices", return_value=gpus),
        mock.patch.object(tf.config, "list_logical_devices", return_value=gpus),
        mock.patch.object(tf.config.experimental, "set_memory_growth") as growth,
        mock.patch.object(tf.distribute, "MirroredStrategy") as strategy,
    ):
        assert connect(Config(num_gpus=2)).name == "mirrored"
    assert strategy.call_args.args[0] == ["/device:GPU:0", "/device:GPU:1"]
    assert growth.call_count == 3


def test_the_tpu_is_resolved_connected_and_initialised_in_order():
    calls = mock.Mock()
    calls.strategy.return_value.extended.worker_devices = ["/job:worker/task:0/device:TPU:3"]
    with (
        mock.patch.object(tf.distribute.cluster_resolver, "TPUClusterResolver", calls.resolver),
        mock.patch.object(tf.config, "experimental_connect_to_cluster", calls.connect),
        mock.patch.object(tf.tpu.experimental, "initialize_tpu_system", calls.initialise),
        mock.patch.object(tf.distribute, "TPUStrategy", calls.strategy),
    ):
        cluster = connect(Config(tpu="stand-in"))
    resolver = calls.resolver.return_value
    steps = [mock.call.connect(resolver), mock.call.initialise(resolver), mock.call.strategy(resolver)]
    assert calls.mock_calls == [mock.call.resolver("stand-in"), *steps]
    assert cluster.device == "/job:worker/task:0/device:CPU:0"


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"num_gpus": 64}, "--num_gpus=64"),
        ({"tpu": "local"}, "No TPU"),
        ({"distribution_strategy": "multi_worker_mirrored"}, "TF_CONFIG"),
    ],
)
def test_hardware_that_is_not_there_is_an_error(settings, named):
    with pytest.raises(UserError, match=named):
        connect(Config(**settings))


def test_the_gpu_image_trains_on_the_cpu_only_when_told_to(monkeypatch):
    monkeypatch.setenv("KERASMLP_DEVICE", "gpu")
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: [])
    with pytest.raises(UserError, match="finds 0 GPUs"):
        connect(Config())
    assert connect(Config(num_gpus=0)).hardware == "CPU"
