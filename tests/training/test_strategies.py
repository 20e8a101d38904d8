"""What can be checked of GPUs and TPUs without one."""

import os
import signal
import socket
from collections import Counter
from dataclasses import replace
from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import PENGUINS, blob_pictures, fitted, prepared
from tensorflow.python.framework import kernels

import kerasmlp
from kerasmlp.commands import train
from kerasmlp.errors import UserError
from kerasmlp.main import main
from kerasmlp.runs import checkpoints
from kerasmlp.settings.config import Config
from kerasmlp.training import strategies
from kerasmlp.training.loop import Loop
from kerasmlp.training.replicas import ReplicaLoop
from kerasmlp.training.strategies import Cluster, connect

HOST = "/job:localhost/replica:0/task:0/device:"
EVERY_OPTION = {"dropout": 0.1, "warp": 0.5, "input_noise": 0.05, "adversarial": 0.1, "averaging": 0.2}


class TwoCores(tf.distribute.cluster_resolver.SimpleClusterResolver):
    """Lists two TPU cores, and connects to nothing."""

    def __init__(self):
        super().__init__(tf.train.ClusterSpec({}))

    def get_tpu_system_metadata(self):
        devices = [tf.config.LogicalDevice(f"{HOST}TPU:{index}", "TPU") for index in range(2)]
        return tf.tpu.experimental.TPUSystemMetadata(2, 1, 2, None, devices)


def pictures_run():
    return prepared(*blob_pictures(150), hidden=[8, 8], batch_size=43, epochs=2, **EVERY_OPTION)


def table_run():
    import pandas

    return prepared(pandas.read_csv(PENGUINS), target="species", hidden=[8], effort="low")


@pytest.mark.parametrize("run", [pictures_run, table_run])
def test_the_loop_traces_under_the_real_tpu_strategy(run, monkeypatch):
    """Only the replicas are a TPU's: its variables would need the device."""
    traced = []

    def trace(loop, placed, steps, steps_per_call):
        loop.order = loop._assigned(loop.order, [steps.indices, steps.sample_weights])
        loop.strategy = tpu
        traced.append(loop.run_steps.get_concrete_function(tf.constant(1)))
        raise StopIteration

    tpu = tf.distribute.TPUStrategy(TwoCores())
    monkeypatch.setattr(ReplicaLoop, "run", trace)
    with pytest.raises(StopIteration):
        fitted(run(), Cluster("tpu", tpu, "TPU"))
    functions = traced[0].graph.as_graph_def().library.function
    nodes = [node for function in functions for node in function.node_def]
    counts = Counter(node.op for node in nodes)
    assert counts["CrossReplicaSum"] >= counts["TPUReplicateMetadata"] == 1
    for node in nodes:
        if "_tpu_replicate" in node.attr and not node.op.startswith(("TPU", "CrossReplica", "AllToAll")):
            devices = [each.device_type for each in kernels.get_registered_kernels_for_op(node.op).kernel]
            assert any("XLA" in device for device in devices), node.name
            assert all(value.type != tf.float64.as_datatype_enum for value in node.attr.values()), node.name


def test_a_gpus_constant_number_of_steps_and_its_warm_up_change_no_weight(monkeypatch):
    expected = fitted(pictures_run()).predictor.members[0].weights
    run = Loop.run

    def as_on_a_gpu(loop, *arguments):
        with mock.patch.object(loop, "is_on_gpu", True):
            return run(loop, *arguments)

    monkeypatch.setattr(Loop, "warm_up", as_on_a_gpu)
    monkeypatch.setattr(Loop, "run", as_on_a_gpu)
    for name, values in fitted(pictures_run()).predictor.members[0].weights.items():
        np.testing.assert_allclose(values, expected[name], rtol=1e-3, atol=1e-5, err_msg=name)


def test_a_signal_in_a_long_epoch_is_answered_within_it_and_changes_nothing(tmp_path):
    pictures, labels = blob_pictures(15_000)
    np.savez(tmp_path / "long.npz", x=pictures, y=labels)
    flags = [f"--train_data={tmp_path / 'long.npz'}", "--hidden=4", "--batch_size=1", "--epochs=1", "--dropout=0.1"]
    flags.append("--warp=0.5")
    real, steps = Loop.run, []

    def signalled(*arguments):
        steps.append(len(arguments[2].indices))
        # The first call only compiles.
        if len(steps) == 2:
            signal.raise_signal(signal.SIGTERM)
        return real(*arguments)

    with mock.patch.object(Loop, "run", signalled):
        assert main([*flags, f"--model_dir={tmp_path / 'stopped'}"]) == 128 + signal.SIGTERM
    [state] = checkpoints.read_checkpoint(tmp_path / "stopped/checkpoints", None).values()
    assert not state.history and len(steps) == 2 and 1 < state.step == steps[1] < 5000
    for name in ("stopped", "whole"):
        assert main([*flags, f"--model_dir={tmp_path / name}"]) == 0
    stopped, whole = (kerasmlp.load(tmp_path / name) for name in ("stopped", "whole"))
    np.testing.assert_equal(stopped.predictor.members[0].weights, whole.predictor.members[0].weights)
    assert stopped.metrics["history"][0]["loss"] == whole.metrics["history"][0]["loss"]


def test_training_is_in_true_float32_and_leaves_the_setting_as_it_was():
    is_enabled, during = tf.config.experimental.tensor_float_32_execution_enabled, []
    watcher = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: during.append(is_enabled()))
    fitted(prepared(*blob_pictures(60), model="linear", epochs=1), user_callbacks=[watcher])
    assert during == [False] and is_enabled()


def test_auto_picks_one_device_without_opening_a_connection():
    with mock.patch.object(socket.socket, "connect", side_effect=AssertionError):
        assert connect(Config(num_gpus=0)).name == "one_device"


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
        assert strategies._claim_gpus(Config(**settings)) == claimed
    choose.assert_called_once_with(["a", "b", "c"][:claimed], "GPU")
    assert growth.call_count == claimed


def test_a_network_too_large_for_the_gpu_is_refused(monkeypatch):
    gpu = replace(connect(Config()), device_type="GPU", gpu_bytes=10**8)
    monkeypatch.setattr(strategies, "connect", lambda config: gpu)
    assert train._connect(pictures_run()) is gpu
    with pytest.raises(UserError, match="GPU memory"):
        train.train_in_memory(prepared(*blob_pictures(150), hidden=[2000, 2000]))


def test_xla_gets_only_the_flags_that_it_knows_and_the_users_come_last(monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_prefer_vector_width=256")
    with mock.patch.object(strategies, "_read_xla_flags"):
        with strategies._xla_flags(["xla_no_such_flag=true", *strategies.XLA_FLAGS["GPU"]]):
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
    assert connect(Config(num_gpus=0)).device_type == "CPU"
