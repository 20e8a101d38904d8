"""Where a run trains: the tf.distribute strategy, and how its workers keep in step."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import tensorflow as tf

from kerasmlp.console import note
from kerasmlp.engine.loop import Loop
from kerasmlp.engine.replicas import ReplicaLoop
from kerasmlp.engine.step import Step
from kerasmlp.errors import RunError, UserError
from kerasmlp.settings.config import Config

LOST_WORKER_ERRORS = (
    tf.errors.UnavailableError,
    tf.errors.AbortedError,
    tf.errors.CancelledError,
    tf.errors.DeadlineExceededError,
    tf.errors.InternalError,
)


@dataclass(frozen=True)
class Cluster:
    name: str
    strategy: tf.distribute.Strategy
    # Holds the data, and runs the model between epochs.
    device: str
    hardware: str
    workers: int = 1
    is_chief: bool = True
    slab_bytes: int = 1024 * 10**6

    @property
    def replicas(self) -> int:
        return int(self.strategy.num_replicas_in_sync)

    @property
    def is_one_cpu(self) -> bool:
        return self.name == "one_device" and self.hardware == "CPU"

    @property
    def work_per_call(self) -> int:
        """Multiply-adds that take a slow device of this kind about a second. A signal waits for one call."""
        return 5 * 10**10 if self.hardware == "CPU" else 2 * 10**12

    def loop(self, step: Step) -> Loop:
        return _loop(step, self.device, None if self.name == "one_device" else self.strategy)

    def __str__(self) -> str:
        replicas = f"{self.replicas} {self.hardware} replicas" if self.replicas > 1 else f"the {self.hardware}"
        return f"{self.name} on {replicas}" + (f", over {self.workers} workers" if self.workers > 1 else "")

    def exchange(self, message: Any) -> list[Any]:
        """Wait for every worker, and return their JSON messages with the chief's first."""
        if self.workers == 1:
            return [message]
        line = np.frombuffer(json.dumps(message).encode() + b"\n", np.uint8).astype(np.int64)
        lines = self._gather(line).numpy().astype(np.uint8).tobytes().splitlines()
        return [json.loads(line) for line in lines[:: self.replicas // self.workers]]

    @cached_property
    def _gather(self) -> Any:
        def gather(line: tf.Tensor) -> tf.Tensor:
            return self.strategy.gather(self.strategy.run(tf.identity, [line]), axis=0)

        return tf.function(gather, input_signature=[tf.TensorSpec([None], tf.int64)], autograph=False)

    @contextmanager
    def explaining_failures(self) -> Iterator[None]:
        try:
            yield
        except tf.errors.ResourceExhaustedError as error:
            raise RunError(f"Out of memory or disk space: {error.message.strip().splitlines()[-1]}") from error
        except LOST_WORKER_ERRORS as error:
            if self.workers == 1:
                raise
            raise RunError(
                "Another worker stopped. Start every worker again with the same command to resume."
            ) from error


@cache
def _loop(step: Step, device: str, strategy: tf.distribute.Strategy | None) -> Loop:
    """TensorFlow never frees what it has compiled, so equal steps must share one loop."""
    return ReplicaLoop(step, _host(device), strategy) if strategy else Loop(step, device)


def _host(device: str) -> str:
    return tf.DeviceSpec.from_string(device).replace(device_type="CPU", device_index=0).to_string()


def connect(config: Config) -> Cluster:
    cluster = _connect(config)
    return replace(cluster, slab_bytes=config.slab_mb * 10**6) if config.slab_mb else cluster


def _connect(config: Config) -> Cluster:
    """Build the strategy that `config` asks for. `auto` looks only at flags, TF_CONFIG and the local devices."""
    name = config.distribution_strategy
    if config.tpu:
        return _tpu(config.tpu)
    gpus = _claim_gpus(config.num_gpus)
    if config.uses_workers:
        return _multi_worker(gpus)
    hardware = "GPU" if gpus else "CPU"
    devices = [device.name for device in tf.config.list_logical_devices(hardware)][: len(gpus) or None]
    if name == "mirrored" or (name == "auto" and len(gpus) > 1):
        # The default, NCCL, is for GPUs alone.
        reduction = None if gpus else tf.distribute.ReductionToOneDevice()
        return Cluster("mirrored", tf.distribute.MirroredStrategy(devices, reduction), devices[0], hardware)
    return Cluster("one_device", tf.distribute.OneDeviceStrategy(devices[0]), devices[0], hardware)


def _claim_gpus(wanted: int | None) -> list[tf.config.PhysicalDevice]:
    gpus = tf.config.get_visible_devices("GPU")
    # The GPU image sets this, so that a missing library or `--gpus` cannot turn into a quiet run on the CPU.
    needed = int(os.environ.get("KERASMLP_DEVICE") == "gpu") if wanted is None else wanted
    if needed > len(gpus):
        raise UserError(
            f"TensorFlow finds {len(gpus)} GPUs, too few for --num_gpus={needed}. Check the driver with nvidia-smi and "
            "that the CUDA libraries are installed (pip install '.[gpu]'), or give --num_gpus=0 for the CPU."
        )
    # The choice is closed if the calling program has already used its GPUs.
    with suppress(RuntimeError):
        for gpu in gpus:
            tf.config.experimental.set_memory_growth(gpu, True)
    return list(gpus[:wanted])


def _multi_worker(gpus: list[tf.config.PhysicalDevice]) -> Cluster:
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
    tf.config.set_visible_devices(gpus, "GPU")
    try:
        strategy = tf.distribute.MultiWorkerMirroredStrategy(resolver)
    except (tf.errors.OpError, RuntimeError) as error:
        raise RunError(f"The workers could not connect: {str(error).strip().splitlines()[0]}") from error
    is_chief = (job, index) == ("chief" if "chief" in jobs else "worker", 0)
    device = strategy.extended.worker_devices[0]
    return Cluster("multi_worker_mirrored", strategy, device, "GPU" if gpus else "CPU", workers, is_chief)


def _tpu(address: str) -> Cluster:
    try:
        resolver = tf.distribute.cluster_resolver.TPUClusterResolver(address)
        tf.config.experimental_connect_to_cluster(resolver)
        tf.tpu.experimental.initialize_tpu_system(resolver)
        strategy = tf.distribute.TPUStrategy(resolver)
    except (tf.errors.OpError, ImportError, RuntimeError, ValueError) as error:
        raise UserError(f"No TPU was found at --tpu={address}: {str(error).strip().splitlines()[0]}") from error
    host = tf.DeviceSpec.from_string(strategy.extended.worker_devices[0]).replace(device_type="CPU", device_index=0)
    return Cluster("tpu", strategy, host.to_string(), "TPU")
