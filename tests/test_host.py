"""kerasmlp as a library leaves the program that calls it alone."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
import threadpoolctl
from support import blob_pictures, run_python

import kerasmlp
from kerasmlp import hardware
from kerasmlp.startup import KNOWN_NOISE

FIRST_FITS_IN_THREADS = """
import gc, multiprocessing, os, sys
from concurrent.futures import ThreadPoolExecutor
import numpy as np, threadpoolctl
import kerasmlp

def state():
    blas = [each["num_threads"] for each in threadpoolctl.threadpool_info() if "numpy" in each["filepath"]]
    ours = [os.environ.get(name) for name in ("KERAS_BACKEND", "XLA_FLAGS", "TF_NUM_INTRAOP_THREADS")]
    return gc.isenabled(), gc.get_freeze_count(), sys.getswitchinterval(), blas, ours

x = np.random.default_rng(0).normal(size=(60, 3))
def fit(name):
    settings = {"hidden": [4], "epochs": 2, "effort": "low", "verbose": False, "model_dir": name}
    return kerasmlp.train(x, x[:, 0], **settings).predict(x).tolist()

before = state()
with ThreadPoolExecutor(2) as pool:
    first, second = pool.map(fit, ["a", "b"])
assert first == second and np.isfinite(first).all()
assert state() == before, (state(), before)

with multiprocessing.get_context("fork").Pool(1) as pool:
    try:
        pool.apply_async(fit, ["c"]).get(60)
    except kerasmlp.UserError as error:
        print(error)

import keras, sklearn.base
assert sklearn.base.is_regressor(keras.wrappers.SKLearnRegressor(keras.Sequential()))
"""
UNDER_ANOTHER_BACKEND = """
import kerasmlp, numpy as np
try:
    kerasmlp.train(np.eye(40), np.arange(40) % 2, verbose=False)
except kerasmlp.UserError as error:
    print(error)
"""


def test_first_fits_in_two_threads_are_quiet_and_change_nothing_and_a_fork_is_told_the_cure(tmp_path):
    environment = {
        name: value for name, value in os.environ.items() if name not in ("TF_CPP_MIN_LOG_LEVEL", "XLA_FLAGS")
    }
    script = f"import os; os.dup2(os.open('errors', os.O_WRONLY | os.O_CREAT), 2)\n{FIRST_FITS_IN_THREADS}"
    try:
        assert 'get_context("spawn")' in run_python(script, cwd=tmp_path, env=environment)
    finally:
        errors = (tmp_path / "errors").read_text()
        print(errors)
    # TensorFlow 2.20 announces its first compilation at any log level.
    assert KNOWN_NOISE.sub("", errors) == ""


def test_another_backend_is_refused_with_the_cure(tmp_path):
    printed = run_python(UNDER_ANOTHER_BACKEND, cwd=tmp_path, env=os.environ | {"KERAS_BACKEND": "jax"})
    assert "KERAS_BACKEND=tensorflow" in printed and not list(tmp_path.iterdir())


@pytest.fixture
def received():
    """The SIGTERMs that the program's own handler has had."""
    numbers = []
    before = signal.signal(signal.SIGTERM, lambda number, _: numbers.append(number))
    yield numbers
    signal.signal(signal.SIGTERM, before)


def test_a_signal_in_the_last_epoch_reaches_the_program_once_the_run_is_saved(received, tmp_path):
    callback = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: signal.raise_signal(signal.SIGTERM))
    run = kerasmlp.train(*blob_pictures(60), model="linear", epochs=1, callbacks=[callback], model_dir=tmp_path)
    assert received == [signal.SIGTERM] and run.metrics["test"]


def test_an_earlier_signal_reaches_the_program_after_a_checkpoint(received, tmp_path):
    callback = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(KeyboardInterrupt, match="after epoch 1"):
        kerasmlp.train(*blob_pictures(60), model="linear", epochs=3, callbacks=[callback], model_dir=tmp_path)
    assert received == [signal.SIGTERM] and list(tmp_path.glob("checkpoints/*"))


@pytest.mark.parametrize("source", ["pictures", "array"])
def test_the_programs_mixed_precision_does_not_reach_the_model(source, tmp_path):
    pictures, labels = blob_pictures(90)
    features = pictures if source == "pictures" else pictures.reshape(90, -1)[:, :3] * 1e5
    keras.config.set_dtype_policy("mixed_float16")
    try:
        run = kerasmlp.train(features, labels * 1e6 + 0.5, hidden=[4], epochs=2, effort="low", model_dir=tmp_path)
        answers = keras.models.load_model(tmp_path / "model.keras")(features).numpy()
        assert keras.config.dtype_policy().name == "mixed_float16"
    finally:
        keras.config.set_dtype_policy("float32")
    np.testing.assert_allclose(answers[:, 0], run.predict(features), rtol=1e-4)


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "150000 100000"}, 2),
        ({"cpu.max": "max 100000"}, 64),
        ({"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000"}, 3),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_a_containers_quota_limits_the_cores(files, cores, tmp_path, monkeypatch):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(hardware, "CGROUP", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert hardware.available_cores() == cores


def test_blas_gets_its_threads_back_when_another_thread_is_the_last_to_leave():
    def blas_threads():
        return [each["num_threads"] for each in threadpoolctl.threadpool_info() if "numpy" in each["filepath"]]

    before, block, other_block = blas_threads(), hardware.single_threaded_blas(), hardware.single_threaded_blas()
    with ThreadPoolExecutor(1) as other_thread:
        with block:
            other_thread.submit(other_block.__enter__).result()
        assert blas_threads() == [1]
        other_thread.submit(other_block.__exit__, None, None, None).result()
    assert blas_threads() == before
