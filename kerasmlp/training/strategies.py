"""Where a run trains: the tf.distribute strategy, and how its workers keep in step."""

import json
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from kerasmlp import hardware
from kerasmlp.console import note
from kerasmlp.errors import RunError, UserError
from kerasmlp.settings.config import Config
from kerasmlp.startup import environment
from kerasmlp.training.batches import DEFAULT_SHARD_BYTES

LOST_WORKER_CODES = (
    *(tf.errors.UNAVAILABLE, tf.errors.ABORTED, tf.errors.CANCELLED),
    *(tf.errors.DEADLINE_EXCEEDED, tf.errors.INTERNAL),
)
MESSAGE_BYTES = 1024
# These name the collective that carries workers' messages. They lie beyond the keys that strategies take.
MESSAGE_KEYS = {"group_key": 2**30, "instance_key": 2**30, "ordering_token": []}
XLA_FLAGS = {
    "CPU": ["xla_cpu_prefer_vector_width=512"],
    # oneDNN's bfloat16 products are faster than XLA's own, and its float32 ones are not.
    "CPU bfloat16": ["xla_cpu_use_onednn=true", "xla_cpu_experimental_onednn_custom_call=true"],
    # The older code generator compiles in little over half the time, and its code is as fast, except for warps.
    "CPU quick compilation": [
        "xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters=1,xla_cpu_disable_loop_unrolling=1"
    ],
    # This also ends autotuning, which is slow and may choose other kernels when a run resumes.
    "GPU": ["xla_gpu_deterministic_ops=true"],
}
# Choosing devices and setting XLA's flags concern the whole process, so threads take turns.
_connecting = threading.Lock()


@dataclass(frozen=True)
class Cluster:
    """A strategy, and what a run needs to know of the devices and workers behind it."""

    name: str
    strategy: tf.distribute.Strategy
    # "CPU", "GPU" or "TPU".
    device_type: str
    workers: int = 1
    is_chief: bool = True
    # The most bytes of training rows on a device at one time.
    shard_bytes: int = DEFAULT_SHARD_BYTES
    # What is free on the fullest GPU.
    gpu_bytes: int = 0

    @property
    def replicas(self) -> int:
        return int(self.strategy.num_replicas_in_sync)

    @property
    def is_one_cpu(self) -> bool:
        return self.name == "one_device" and self.device_type == "CPU"

    def __str__(self) -> str:
        replicas = f"{self.replicas} {self.device_type} replicas" if self.replicas > 1 else f"the {self.device_type}"
        return f"{self.name} on {replicas}" + (f", over {self.workers} workers" if self.workers > 1 else "")

    def exchange(self, message: Any) -> list[Any]:
        """Wait for every worker, and return their JSON messages with the chief's first."""
        if self.workers == 1:
            return [message]
        unsent = json.dumps(message).encode() + b"\n"
        lines = [b""] * self.workers
        # Messages go between the hosts, so that no GPU is waited for, and in blocks, since all must send equally much.
        while not all(b"\n" in line for line in lines):
            block = np.frombuffer(unsent[:MESSAGE_BYTES].ljust(MESSAGE_BYTES), np.int32)
            unsent = unsent[MESSAGE_BYTES:]
            with tf.device(_host(self.strategy)):
                blocks = tf.raw_ops.CollectiveGatherV2(input=block[None], group_size=self.workers, **MESSAGE_KEYS)
            lines = [line + block.tobytes() for line, block in zip(lines, blocks.numpy(), strict=True)]
        return list(map(json.loads, lines))

    @contextmanager
    def explaining_failures(self) -> Iterator[None]:
        """Put TensorFlow's errors for a full device or a lost worker into a sentence."""
        try:
            yield
        except tf.errors.OpError as error:
            # The second is how a copy to a full GPU fails.
            if error.error_code == tf.errors.RESOURCE_EXHAUSTED or "Dst tensor is not initialized" in error.message:
                raise RunError(f"Out of memory or disk space: {error.message.strip().splitlines()[-1]}") from error
            if self.workers == 1 or error.error_code not in LOST_WORKER_CODES:
                raise
            raise RunError(
                "Another worker stopped. Start every worker again with the same command to resume."
            ) from error


def connect(config: Config) -> Cluster:
    """Build the strategy that `config` asks for. `auto` looks only at flags, TF_CONFIG and the local devices."""
    with _connecting:
        cluster = _tpu(config.tpu) if config.tpu else _cpu_or_gpus(config)
    sizes = [config.slab_mb * 10**6 if config.slab_mb else cluster.shard_bytes, cluster.gpu_bytes]
    # Workers must cut an epoch into the same calls, and refuse the same networks.
    with cluster.explaining_failures():
        shard_bytes, gpu_bytes = map(min, zip(*cluster.exchange(sizes), strict=True))
    return replace(cluster, shard_bytes=shard_bytes, gpu_bytes=gpu_bytes)


@contextmanager
def _without_tensor_float_32() -> Iterator[None]:
    was_enabled = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(was_enabled)


# By default TensorFlow rounds the inputs of float32 products, on GPUs and TPUs alike.
true_float32 = hardware.SharedSetting(_without_tensor_float_32)


def _cpu_or_gpus(config: Config) -> Cluster:
    gpus = _claim_gpus(config)
    device_type = "GPU" if gpus else "CPU"
    flags = XLA_FLAGS[device_type] + XLA_FLAGS.get(f"{device_type} {config.precision}", [])
    if not gpus and not config.warp:
        flags += XLA_FLAGS["CPU quick compilation"]
    with _xla_flags(flags):
        free = _free_gpu_bytes(gpus) if gpus else 0
        cluster = _multi_worker(device_type) if config.uses_workers else _local(config, device_type, gpus)
    if not gpus:
        return cluster
    return replace(cluster, gpu_bytes=free, shard_bytes=min(free, hardware.free_bytes()) // 4)


@contextmanager
def _xla_flags(wanted: list[str]) -> Iterator[None]:
    """XLA reads its flags once in a process, and aborts on one that it does not know. Its header lists them."""
    header = Path(tf.sysconfig.get_include(), "xla", "xla.pb.h")
    known = header.read_bytes() if header.is_file() else b""
    ours = [f"--{flag}" for flag in wanted if f" {flag.partition('=')[0]}()".encode() in known]
    # The user's own flags come last, and so win. Ours do not stay, since child processes and JAX have another XLA.
    with environment(XLA_FLAGS=" ".join([*ours, os.environ.get("XLA_FLAGS", "")])):
        yield
        _read_xla_flags()


@cache
def _read_xla_flags() -> None:
    tf.function(lambda: tf.zeros(()), jit_compile=True, autograph=False)()


def _claim_gpus(config: Config) -> int:
    """Hide the GPUs that are not wanted, since TensorFlow takes memory on all that it sees."""
    gpus, wanted = tf.config.get_visible_devices("GPU"), config.num_gpus
    # The GPU image sets this, so that a missing library or `--gpus` cannot turn into a quiet run on the CPU.
    needed = int(os.environ.get("KERASMLP_DEVICE") == "gpu") if wanted is None else wanted
    if needed > len(gpus):
        advice = "Check the driver with nvidia-smi and that the CUDA libraries are installed (pip install '.[gpu]')"
        if needed <= len(tf.config.list_physical_devices("GPU")):
            advice = "This process has chosen its GPUs already: start another"
        raise UserError(
            f"TensorFlow finds {len(gpus)} GPUs, too few for --num_gpus={needed}. {advice}, or give --num_gpus=0 for "
            "the CPU."
        )
    if wanted is None and config.distribution_strategy in ("auto", "one_device"):
        wanted = 1
    # The choice is closed if the calling program has already used its GPUs.
    with suppress(RuntimeError):
        tf.config.set_visible_devices(gpus[:wanted], "GPU")
        for gpu in gpus[:wanted]:
            tf.config.experimental.set_memory_growth(gpu, True)
    return len(gpus[:wanted])


def _free_gpu_bytes(gpus: int) -> int:
    """Only a session tells how much TensorFlow may take of a device."""
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        return min([each.memory_limit_bytes for each in session.list_devices() if each.device_type == "GPU"][:gpus])


def _local(config: Config, device_type: str, gpus: int) -> Cluster:
    devices = [device.name for device in tf.config.list_logical_devices(device_type)][: gpus or None]
    if config.distribution_strategy == "mirrored" or gpus > 1:
        return Cluster("mirrored", _mirrored(tuple(devices), device_type), device_type)
    return Cluster("one_device", _one_device(devices[0]), device_type)


# A model belongs to its strategy, so fits can share a compiled model only if they share that.
@cache
def _one_device(device: str) -> tf.distribute.Strategy:
    return tf.distribute.OneDeviceStrategy(device)


@cache
def _mirrored(devices: tuple[str, ...], device_type: str) -> tf.distribute.Strategy:
    # The default reduction, NCCL, is for GPUs alone.
    reduction = None if device_type == "GPU" else tf.distribute.ReductionToOneDevice()
    return tf.distribute.MirroredStrategy(devices, reduction)


# A process can join its cluster only once.
@cache
def _multi_worker(device_type: str) -> Cluster:
    try:
        resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
        jobs = resolver.cluster_spec().as_dict()
        job, index = resolver.task_type, resolver.task_id
        address = jobs[job][index]
        if not set(jobs) <= {"chief", "worker"}:
            raise ValueError
    except (ValueError, LookupError, TypeError, AttributeError):
        raise UserError(
            'Training on several workers needs TF_CONFIG like {"cluster": {"worker": ["host1:12345", "host2:12345"]}, '
            f'"task": {{"type": "worker", "index": 0}}}}, and it is {os.environ.get("TF_CONFIG", "not set")}.'
        ) from None
    workers = sum(map(len, jobs.values()))
    note(f"This is {job} {index} at {address}. Waiting for all {workers} workers.")
    way = tf.distribute.experimental.CommunicationImplementation["NCCL" if device_type == "GPU" else "RING"]
    try:
        options = tf.distribute.experimental.CommunicationOptions(implementation=way)
        strategy = tf.distribute.MultiWorkerMirroredStrategy(resolver, options)
    except (tf.errors.OpError, RuntimeError) as error:
        raise RunError(f"The workers could not connect: {str(error).strip().splitlines()[0]}") from error
    is_chief = (job, index) == ("chief" if "chief" in jobs else "worker", 0)
    return Cluster("multi_worker_mirrored", strategy, device_type, workers, is_chief)


@cache
def _tpu(address: str) -> Cluster:
    try:
        resolver = tf.distribute.cluster_resolver.TPUClusterResolver(address)
        tf.config.experimental_connect_to_cluster(resolver)
        tf.tpu.experimental.initialize_tpu_system(resolver)
        strategy = tf.distribute.TPUStrategy(resolver)
    except (tf.errors.OpError, ImportError, RuntimeError, ValueError) as error:
        raise UserError(f"No TPU was found at --tpu={address}: {str(error).strip().splitlines()[0]}") from error
    return Cluster("tpu", strategy, "TPU")


def _host(strategy: tf.distribute.Strategy) -> str:
    device = tf.DeviceSpec.from_string(strategy.extended.worker_devices[0])
    return device.replace(device_type="CPU", device_index=0).to_string()
