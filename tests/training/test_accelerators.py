"""What can be checked of GPUs and TPUs without one, and of TensorFlow's start."""

import os
import signal
import socket
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
from support import PENGUINS, blob_pictures, make_plan
from tensorflow.python.framework import kernels

import kerasmlp
from kerasmlp.engine import cluster as clusters
from kerasmlp.engine.cluster import Cluster, connect
from kerasmlp.engine.feed import Feed
from kerasmlp.engine.learner import Learner
from kerasmlp.engine.loop import Loop
from kerasmlp.engine.startup import KNOWN_NOISE
from kerasmlp.errors import UserError
from kerasmlp.main import main
from kerasmlp.runs import checkpoints
from kerasmlp.runs.checkpoints import Progress
from kerasmlp.settings.config import Config

HOST = "/job:localhost/replica:0/task:0/device:"
EVERY_OPTION = {"dropout": 0.1, "warp": 0.5, "input_noise": 0.05, "adversarial": 0.1, "averaging": 0.2}
AFTER_A_QUIET_START = """
import gc, os, sys, numpy as np
from unittest import mock
from kerasmlp.engine import startup
try:
    with mock.patch.object(startup, "_load_libraries", side_effect=ImportError):
        startup.start_tensorflow()
except ImportError:
    assert gc.isenabled()

import kerasmlp
x = np.random.default_rng(0).normal(size=(60, 3))
for precision in ("float32", "bfloat16"):
    settings = {"hidden": [4], "epochs": 1, "effort": "low", "precision": precision, "model_dir": precision}
    kerasmlp.train(x, x[:, 0] > 0, verbose=False, **settings)
assert gc.isenabled() and not os.environ.get("XLA_FLAGS") and not {"sklearn", "matplotlib"} & set(sys.modules)

import keras, pandas, sklearn.base
network = keras.Sequential([keras.Input([3]), keras.layers.Dense(1)])
network.compile("sgd", "mse")
network.fit(pandas.DataFrame(x), pandas.Series(x[:, 0]), verbose=0)
assert sklearn.base.is_regressor(keras.wrappers.SKLearnRegressor(network))
keras.visualization.plot_image_gallery(np.zeros((1, 4, 4, 3)), path="gallery.png")
"""


class TwoCores(tf.distribute.cluster_resolver.SimpleClusterResolver):
    """Lists two TPU cores, and connects to nothing."""

    def __init__(self):
        super().__init__(tf.train.ClusterSpec({}))

    def get_tpu_system_metadata(self):
        devices = [tf.config.LogicalDevice(f"{HOST}TPU:{index}", "TPU") for index in range(2)]
        return tf.tpu.experimental.TPUSystemMetadata(2, 1, 2, None, devices)


def pictures_plan():
    return make_plan(*blob_pictures(150), hidden=[8, 8], batch_size=43, **EVERY_OPTION)


def table_plan():
    import pandas

    return make_plan(pandas.read_csv(PENGUINS), target="species", hidden=[8], effort="low")


def learner_on(cluster, plan):
    return Learner(plan.job(plan.recipe.networks[0], 0), Feed(plan, cluster.slab_bytes), cluster, Progress())


@pytest.mark.parametrize("plan", [pictures_plan, table_plan])
def test_the_loop_traces_under_the_real_tpu_strategy_with_one_all_reduce(plan):
    learner = learner_on(Cluster("tpu", tf.distribute.TPUStrategy(TwoCores()), f"{HOST}CPU:0", "TPU"), plan())
    # All goes through up to the launch, for which there is no device.
    with pytest.raises(tf.errors.OpError, match="TPU"):
        learner.compile()
    [traced] = learner.loop.compiled.values()
    functions = traced.graph.as_graph_def().library.function
    counts = Counter(node.op for function in functions for node in function.node_def)
    assert counts["CrossReplicaSum"] == counts["TPUReplicateMetadata"] == 1
    compiled = [function for function in functions if "_XlaMustCompile" in function.attr]
    assert len(compiled) == 2
    for node in (node for function in compiled for node in function.node_def):
        assert any("XLA" in each.device_type for each in kernels.get_registered_kernels_for_op(node.op).kernel), node.op
        assert all(value.type != tf.float64.as_datatype_enum for value in node.attr.values()), node.name


def test_a_gpus_fixed_number_of_steps_changes_no_weight():
    cpu, plan = connect(Config(num_gpus=0)), pictures_plan()
    learners = [learner_on(cluster, plan) for cluster in (cpu, replace(cpu, hardware="GPU"))]
    assert learners[1].loop.fixed_trips and learners[1].steps_per_call > learners[1].job.steps_per_epoch
    for learner in learners * 2:
        learner.run_epoch(lambda: 0)
    for name, values in learners[0].state.items():
        np.testing.assert_allclose(learners[1].state[name], values, rtol=1e-3, atol=1e-5, err_msg=name)


def test_a_signal_in_a_long_epoch_is_answered_within_it_and_changes_nothing(tmp_path):
    pictures, labels = blob_pictures(15_000)
    np.savez(tmp_path / "long.npz", x=pictures, y=labels)
    flags = [f"--train_data={tmp_path / 'long.npz'}", "--hidden=4", "--batch_size=1", "--epochs=1", "--dropout=0.1"]
    real, steps = Loop.__call__, []

    def signalled(*arguments):
        steps.append(len(arguments[4]))
        # The first call only compiles.
        if len(steps) == 2:
            signal.raise_signal(signal.SIGTERM)
        return real(*arguments)

    with mock.patch.object(Loop, "__call__", signalled):
        assert main([*flags, f"--model_dir={tmp_path / 'stopped'}"]) == 128 + signal.SIGTERM
    [progress] = checkpoints.from_arrays(checkpoints.newest_whole(tmp_path / "stopped/checkpoints")).networks.values()
    assert not progress.history and len(steps) == 2 and 1 < progress.state["step"] == steps[1] < 5000
    for name in ("stopped", "whole"):
        assert main([*flags, f"--model_dir={tmp_path / name}"]) == 0
    stopped, whole = (kerasmlp.load(tmp_path / name) for name in ("stopped", "whole"))
    np.testing.assert_equal(stopped.predictor.members[0].weights, whole.predictor.members[0].weights)
    assert stopped.metrics["history"][0]["loss"] == whole.metrics["history"][0]["loss"]


def test_auto_picks_one_device_in_true_float32_without_opening_a_connection():
    with mock.patch.object(socket.socket, "connect", side_effect=AssertionError):
        assert connect(Config(num_gpus=0)).name == "one_device"
    assert not tf.config.experimental.tensor_float_32_execution_enabled()


@pytest.mark.parametrize(
    ("settings", "claimed"),
    [({}, 1), ({"num_gpus": 0}, 0), ({"num_gpus": 2}, 2), ({"distribution_strategy": "mirrored"}, 3)],
)
def test_only_the_gpus_that_were_asked_for_are_claimed(settings, claimed):
    with (
        mock.patch.object(tf.config, "get_visible_devices", return_value=["a", "b", "c"]),
        mock.patch.object(tf.config, "set_visible_devices") as choose,
        mock.patch.object(tf.config.experimental, "set_memory_growth") as growth,
    ):
        assert clusters._claim_gpus(Config(**settings)) == claimed
    choose.assert_called_once_with(["a", "b", "c"][:claimed], "GPU")
    assert growth.call_count == claimed


def test_a_network_too_large_for_the_gpu_is_refused():
    gpu, plan = Cluster("one_device", None, "GPU:0", "GPU", gpu_bytes=10**8), pictures_plan()
    gpu.refuse_if_too_large(plan)
    with pytest.raises(UserError, match="GPU memory"):
        gpu.refuse_if_too_large(make_plan(*blob_pictures(150), hidden=[2000, 2000]))


def test_xla_gets_only_the_flags_that_it_knows_and_the_users_come_last(monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_prefer_vector_width=256")
    with mock.patch.object(clusters, "_read_xla_flags"):
        with clusters._xla_flags(["xla_no_such_flag=true", *clusters.XLA_FLAGS["GPU"]]):
            assert os.environ["XLA_FLAGS"] == "--xla_gpu_deterministic_ops=true --xla_cpu_prefer_vector_width=256"
        assert os.environ["XLA_FLAGS"] == "--xla_cpu_prefer_vector_width=256"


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


def test_a_start_from_python_is_quiet_and_leaves_keras_whole(tmp_path):
    environment = {
        name: value for name, value in os.environ.items() if name not in ("TF_CPP_MIN_LOG_LEVEL", "XLA_FLAGS")
    }
    options = {"cwd": tmp_path, "env": environment, "capture_output": True, "text": True, "timeout": 240}
    result = subprocess.run([sys.executable, "-c", AFTER_A_QUIET_START], **options)
    # TensorFlow 2.20 announces its first compilation at any log level.
    errors = KNOWN_NOISE.sub("", result.stderr) if tf.__version__.startswith("2.20.") else result.stderr
    assert (result.returncode, result.stdout, errors) == (0, "", "")
    assert (tmp_path / "gallery.png").is_file()
