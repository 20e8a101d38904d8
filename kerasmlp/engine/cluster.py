"""Where a run trains: the tf.distribute strategy, and how its workers keep in step."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from kerasmlp.console import note
from kerasmlp.engine import memory
from kerasmlp.engine.loop import Loop
from kerasmlp.engine.plan import Plan
from kerasmlp.engine.replicas import ReplicaLoop
from kerasmlp.engine.step import Step
from kerasmlp.errors import RunError, UserError
from kerasmlp.settings.config import Config

LOST_WORKER_CODES = (
    *(tf.errors.UNAVAILABLE, tf.errors.ABORTED, tf.errors.CANCELLED),
    *(tf.errors.DEADLINE_EXCEEDED, tf.errors.INTERNAL),
)
# The keys lie beyond those that strategies take.
MESSAGE_BYTES, MESSAGE_KEYS = 1024, {"group_key": 2**30, "instance_key": 2**30, "ordering_token": []}
XLA_FLAGS = {
    "CPU": ["xla_cpu_prefer_vector_width=512"],
    # oneDNN's bfloat16 products are faster than XLA's own, and its float32 ones are not.
    "CPU bfloat16": ["xla_cpu_use_onednn=true", "xla_cpu_experimental_onednn_custom_call=true"],
    # This also ends autotuning, which is slow and may choose other kernels when a run resumes.
    "GPU": ["xla_gpu_deterministic_ops=true"],
}


@dataclass(frozen=True)
class Cluster:
    name: str
    strategy: tf.distribute.Strategy | None
    # Where tensors rest between calls: the one device, or the replicas' host.
    device: str
    hardware: str
    workers: int = 1
    is_chief: bool = True
    slab_bytes: int = memory.SLAB_MB * 10**6
    # What is free on the fullest GPU.
    gpu_bytes: int = 0

    @property
    def replicas(self) -> int:
        return int(self.strategy.num_replicas_in_sync) if self.strategy else 1

    @property
    def is_one_cpu(self) -> bool:
        return not self.strategy and self.hardware == "CPU"

    @property
    def work_per_call(self) -> int:
        """Multiply-adds that take a slow device of this kind about a second. A signal waits for one call."""
        return 5 * 10**10 if self.hardware == "CPU" else 2 * 10**12

    @property
    def most_steps(self) -> int:
        """In one call. However small a step is, launching its kernels and exchanging its gradients take time."""
        return 256 if self.strategy else 4096

    def loop(self, step: Step) -> Loop:
        return _loop(step, self.device, self.strategy, self.hardware)

    def refuse_if_too_large(self, plan: Plan) -> None:
        if self.hardware == "GPU":
            rows = min(self.slab_bytes, len(plan.splits.trained) * plan.row_bytes)
            plan.refuse_if_larger_than(max(0, self.gpu_bytes - rows), "GPU memory")

    def __str__(self) -> str:
        replicas = f"{self.replicas} {self.hardware} replicas" if self.replicas > 1 else f"the {self.hardware}"
        return f"{self.name} on {replicas}" + (f", over {self.workers} workers" if self.workers > 1 else "")

    def exchange(self, message: Any) -> list[Any]:
        """Wait for every worker, and return their JSON messages with the chief's first."""
        if self.workers == 1:
            return [message]
        unsent, lines = json.dumps(message).encode() + b"\n", [b""] * self.workers
        # On the hosts, since a GPU would have to be waited for, and in blocks, since all must send as much.
        while not all(b"\n" in line for line in lines):
            block, unsent = np.frombuffer(unsent[:MESSAGE_BYTES].ljust(MESSAGE_BYTES), np.int32), unsent[MESSAGE_BYTES:]
            with tf.device(self.device):
                blocks = tf.raw_ops.CollectiveGatherV2(input=block[None], group_size=self.workers, **MESSAGE_KEYS)
            lines = [line + block.tobytes() for line, block in zip(lines, blocks.numpy(), strict=True)]
        return list(map(json.loads, lines))

    @contextmanager
    def explaining_failures(self) -> Iterator[None]:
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


@cache
def _loop(step: Step, device: str, strategy: tf.distribute.Strategy | None, hardware: str) -> Loop:
    """TensorFlow never frees what it has compiled, so equal steps must share one loop."""
    return ReplicaLoop(step, device, strategy) if strategy else Loop(step, device, fixed_trips=hardware == "GPU")


def connect(config: Config) -> Cluster:
    """Build the strategy that `config` asks for. `auto` looks only at flags, TF_CONFIG and the local devices."""
    # TensorFlow's default rounds the inputs of float32 products, on GPUs and TPUs alike.
    tf.config.experimental.enable_tensor_float_32_execution(False)
    if config.tpu:
        cluster = _tpu(config.tpu)
    else:
        gpus = _claim_gpus(config)
        hardware = "GPU" if gpus else "CPU"
        with _xla_flags(XLA_FLAGS[hardware] + XLA_FLAGS.get(f"{hardware} {config.precision}", [])):
            free = _free_gpu_bytes(gpus) if gpus else 0
            cluster = _multi_worker(hardware) if config.uses_workers else _local(config, hardware, gpus)
        if gpus:
            cluster = replace(cluster, gpu_bytes=free, slab_bytes=min(free, memory.free_bytes()) // 4)
    sizes = [config.slab_mb * 10**6 if config.slab_mb else cluster.slab_bytes, cluster.gpu_bytes]
    # Workers must cut an epoch into the same calls, and refuse the same networks.
    with cluster.explaining_failures():
        slab_bytes, gpu_bytes = map(min, zip(*cluster.exchange(sizes), strict=True))
    return replace(cluster, slab_bytes=slab_bytes, gpu_bytes=gpu_bytes)


@contextmanager
def _xla_flags(wanted: list[str]) -> Iterator[None]:
    """XLA reads its flags once in a process, and aborts on one that it does not know. Its header lists them."""
    header, theirs = Path(tf.sysconfig.get_include(), "xla", "xla.pb.h"), os.environ.get("XLA_FLAGS", "")
    known = header.read_bytes() if header.is_file() else b""
    ours = [f"--{flag}" for flag in wanted if f" {flag.partition('=')[0]}()".encode() in known]
    os.environ["XLA_FLAGS"] = " ".join([*ours, theirs])
    try:
        yield
        _read_xla_flags()
    finally:
        # Child processes, and JAX in this one, have another XLA.
        os.environ["XLA_FLAGS"] = theirs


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


def _local(config: Config, hardware: str, gpus: int) -> Cluster:
    devices = [device.name for device in tf.config.list_logical_devices(hardware)][: gpus or None]
    if config.distribution_strategy != "mirrored" and gpus < 2:
        return Cluster("one_device", None, devices[0], hardware)
    strategy = _mirrored(tuple(devices), hardware)
    return Cluster("mirrored", strategy, _host(strategy), hardware)


@cache
def _mirrored(devices: tuple[str, ...], hardware: str) -> tf.distribute.Strategy:
    """Fits that share a strategy share its loops. The default reduction, NCCL, is for GPUs alone."""
    return tf.distribute.MirroredStrategy(devices, None if hardware == "GPU" else tf.distribute.ReductionToOneDevice())


def _multi_worker(hardware: str) -> Cluster:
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
    way = tf.distribute.experimental.CommunicationImplementation["NCCL" if hardware == "GPU" else "RING"]
    try:
        options = tf.distribute.experimental.CommunicationOptions(implementation=way)
        strategy = tf.distribute.MultiWorkerMirroredStrategy(resolver, options)
    except (tf.errors.OpError, RuntimeError) as error:
        raise RunError(f"The workers could not connect: {str(error).strip().splitlines()[0]}") from error
    is_chief = (job, index) == ("chief" if "chief" in jobs else "worker", 0)
    return Cluster("multi_worker_mirrored", strategy, _host(strategy), hardware, workers, is_chief)


def _tpu(address: str) -> Cluster:
    try:
        resolver = tf.distribute.cluster_resolver.TPUClusterResolver(address)
        tf.config.experimental_connect_to_cluster(resolver)
        tf.tpu.experimental.initialize_tpu_system(resolver)
        strategy = tf.distribute.TPUStrategy(resolver)
    except (tf.errors.OpError, ImportError, RuntimeError, ValueError) as error:
        raise UserError(f"No TPU was found at --tpu={address}: {str(error).strip().splitlines()[0]}") from error
    return Cluster("tpu", strategy, _host(strategy), "TPU")


def _host(strategy: tf.distribute.Strategy) -> str:
    device = tf.DeviceSpec.from_string(strategy.extended.worker_devices[0])
    return device.replace(device_type="CPU", device_index=0).to_string()
