"""tensorflow-datasets sets, with small builders of our own and a loopback server."""

import json
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import tensorflow_datasets

from kerasmlp.data.dataset import load, load_stored
from kerasmlp.data.pictures import download_watchdog, tfds, tfds_decoding
from kerasmlp.data.pictures.cache import cached
from kerasmlp.errors import UserError
from kerasmlp.settings.config import Config

FEATURES = tensorflow_datasets.features
PIXELS = np.random.default_rng(0).integers(0, 256, (40, 6, 5, 1), dtype=np.uint8)
DOWNLOADING_PROGRAM = """
import sys
import tensorflow_datasets as tfds
from kerasmlp.data.pictures import download_watchdog, tfds_decoding

class Remote(tfds.core.GeneratorBasedBuilder):
    VERSION = "1.0.0"
    def _info(self):
        features = {"image": tfds.features.Image(), "label": tfds.features.ClassLabel(num_classes=2)}
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))
    def _split_generators(self, manager):
        return {"train": self._generate_examples(manager.download(sys.argv[1]))}
    def _generate_examples(self, path):
        yield from ()

download_watchdog.CHECK_INTERVAL_SECONDS = 0.1
tfds_decoding.main(sys.argv[2])
"""


def prepare(data_dir, splits, shape=(6, 5, 1), file_format="tfrecord", ready=True):
    """Write a set named `tiny`, from the (picture, label) pairs of each split."""

    class Tiny(tensorflow_datasets.core.GeneratorBasedBuilder, skip_registration=True):
        VERSION = "1.0.0"

        def _info(self):
            features = {"image": FEATURES.Image(shape=shape), "label": FEATURES.ClassLabel(names=["cat", "dog"])}
            return tensorflow_datasets.core.DatasetInfo(builder=self, features=FEATURES.FeaturesDict(features))

        def _split_generators(self, manager):
            return {name: self._generate_examples(pairs) for name, pairs in splits.items()}

        def _generate_examples(self, pairs):
            yield from enumerate({"image": image, "label": label} for image, label in pairs)

    if not ready:
        return lambda *_: Tiny(data_dir=data_dir)
    config = tensorflow_datasets.download.DownloadConfig(try_download_gcs=False)
    Tiny(data_dir=data_dir, file_format=file_format).download_and_prepare(download_config=config)
    return Config(dataset="tiny", data_dir=data_dir)


def pairs(start, stop):
    return [(PIXELS[index], index % 2) for index in range(start, stop)]


def contents(*parts):
    return sorted(
        (x.tobytes(), y) for part in parts for x, y in zip(part.read_features(), part.read_targets(), strict=True)
    )


def expected(start, stop):
    return sorted((x.tobytes(), y) for x, y in pairs(start, stop))


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def decodings(monkeypatch):
    """Decode in this process, which saves starting TensorFlow again, and record each time."""
    calls = []
    monkeypatch.setattr(tfds, "_decode_apart", lambda *given: (calls.append(given), tfds_decoding.decode(*given)))
    return calls


def test_a_prepared_set_is_only_read_and_needs_no_tensorflow_afterwards(tmp_path, monkeypatch, capfd):
    prepare(tmp_path / "data", {"train": pairs(0, 30), "test": pairs(30, 40)})
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "data"))
    before = {path: path.stat().st_mtime_ns for path in (tmp_path / "data").rglob("*")}
    capfd.readouterr()
    data, test = tfds.read_training(Config(dataset="tiny"))
    assert capfd.readouterr() == ("", "Decoding tiny; later runs reuse the result.\n")
    assert (data.schema.task, data.schema.classes, data.schema.input_shape) == ("binary", ("cat", "dog"), (6, 5, 1))
    assert (contents(data), contents(test)) == (expected(0, 30), expected(30, 40))
    assert before == {path: path.stat().st_mtime_ns for path in (tmp_path / "data").rglob("*")}
    program = (
        "import sys; from kerasmlp.data.pictures import tfds;"
        "data, _ = tfds.read_training(tfds.Config(dataset='tiny', task='multiclass'));"
        "print(data.schema.task, any(name.startswith('tensorflow') for name in sys.modules))"
    )
    again = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True, timeout=120)
    assert (again.stdout, again.stderr) == ("multiclass False\n", "")


@pytest.mark.parametrize("name", ["pixels", "labels.npy", "about.json", "seal"])
def test_a_damaged_cache_is_rebuilt(tmp_path, cache, decodings, name):
    config = prepare(tmp_path / "data", {"train": pairs(0, 30)})
    rows = contents(tfds.read_training(config)[0])
    [file] = cache.rglob(name)
    whole = file.read_bytes()
    for damaged in (whole[:-3], whole[:-1] + bytes([whole[-1] ^ 1])):
        file.write_bytes(damaged)
        assert contents(tfds.read_training(config)[0]) == rows
    file.unlink()
    assert contents(tfds.read_training(config)[0]) == contents(tfds.read_training(config)[0]) == rows
    assert len(decodings) == 4


def test_data_folders_never_mix_and_a_changed_one_is_read_again(tmp_path, decodings):
    first, second = prepare(tmp_path / "a", {"train": pairs(0, 10)}), prepare(tmp_path / "b", {"train": pairs(0, 20)})
    assert [len(tfds.read_training(config)[0]) for config in (first, second, first)] == [10, 20, 10]
    assert len(decodings) == 2
    shutil.rmtree(tmp_path / "a")
    assert len(tfds.read_training(prepare(tmp_path / "a", {"train": pairs(0, 30)}))[0]) == 30


def test_two_first_runs_build_once(tmp_path):
    builds, together = [], threading.Barrier(2)

    def build(folder):
        builds.append(folder)
        (folder / "a").write_bytes(bytes(2**22))

    def run(_):
        together.wait(60)
        with cached(tmp_path / "source", "", build) as folder:
            return (folder / "a").stat().st_size

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(run, range(2))) == [2**22] * 2
    assert len(builds) == 1


def test_it_works_with_nowhere_to_cache(tmp_path, cache, decodings):
    cache.write_text("a file in the way")
    data, test = tfds.read_training(prepare(tmp_path / "data", {"train": pairs(0, 30)}))
    assert test is None
    assert contents(data) == expected(0, 30)


@pytest.mark.parametrize("file_format", ["tfrecord", "array_record"])
def test_validation_stands_in_for_an_unlabelled_test_split(tmp_path, decodings, file_format):
    splits = {"train": pairs(0, 30), "test": [(PIXELS[0], -1)], "validation": pairs(30, 36)}
    assert contents(tfds.read_training(prepare(tmp_path / "data", splits, file_format=file_format))[1]) == expected(
        30, 36
    )


def test_pictures_of_varying_size_are_scaled(tmp_path, decodings):
    varied = [(np.full((5 + index, 9, 3), (200, 10, index), np.uint8), index % 2) for index in range(10)]
    features = tfds.read_training(prepare(tmp_path / "data", {"train": varied}, (None, None, 3)))[0].read_features()
    assert features.shape == (10, 32, 32, 3)
    assert sorted(features[:, 16, 16].tolist()) == [[200, 10, index] for index in range(10)]


def test_damaged_records_are_named(tmp_path, decodings):
    config = prepare(tmp_path / "data", {"train": pairs(0, 30)})
    [file] = (tmp_path / "data").rglob("*.tfrecord-*")
    file.write_bytes(file.read_bytes()[:-50])
    with pytest.raises(UserError, match="1.0.0 is damaged"):
        tfds.read_training(config)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("fashion_mnst", "Did you mean 'fashion_mnist'"),
        ("iris", "not an image classification set"),
        ("mnist/large", "Cannot open mnist/large"),
        ("huggingface:mnist", "tfds name"),
        ("../mnist", "tfds name"),
    ],
)
def test_a_wrong_name_is_refused_before_anything_is_prepared(tmp_path, monkeypatch, decodings, name, message):
    monkeypatch.delattr(tfds_decoding, "_prepare")
    with pytest.raises(UserError, match=message):
        tfds.read_training(Config(dataset=name, data_dir=tmp_path / "data"))


def test_a_refusal_comes_back_from_the_decoding_process(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match="writable --data_dir"):
        tfds.read_training(Config(data_dir=tmp_path / "file" / "data"))


@pytest.mark.parametrize(("listens", "cause"), [(True, "timed out"), (False, "refused")])
def test_a_server_that_never_answers_ends_in_advice(tmp_path, monkeypatch, listens, cause):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    (tmp_path / "remote.py").write_text(DOWNLOADING_PROGRAM)
    (tmp_path / "data" / "remote" / "1.0.0").mkdir(parents=True)  # An empty folder is not a prepared set.
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if listens:
            server.listen()
        url = f"http://127.0.0.1:{server.getsockname()[1]}/data.zip"
        arguments = json.dumps(["remote", str(tmp_path / "data"), None, str(tmp_path)])
        subprocess.run([sys.executable, tmp_path / "remote.py", url, arguments], capture_output=True, timeout=60)
    refusal = (tmp_path / "refusal").read_text()
    assert cause in refusal and "--data_dir" in refusal


def test_a_slow_download_and_long_work_are_not_taken_for_silence(tmp_path, monkeypatch):
    monkeypatch.setattr(download_watchdog, "CHECK_INTERVAL_SECONDS", 0.02)
    with download_watchdog.watching(tmp_path):
        for size in range(20):
            (tmp_path / "part").write_bytes(bytes(size))
            time.sleep(0.04)
        busy_until = time.monotonic() + 0.8
        while time.monotonic() < busy_until:
            pass
        with pytest.raises(TimeoutError):
            time.sleep(30)


def test_the_quick_encoder_leaves_the_set_that_tfds_would(tmp_path, decodings, monkeypatch):
    pictures = np.random.default_rng(0).integers(0, 256, (30, 28, 28, 1), dtype=np.uint8)
    splits = {"train": [(picture, index % 2) for index, picture in enumerate(pictures)]}
    usual, _ = tfds.read_training(prepare(tmp_path / "usual", splits, (28, 28, 1)))
    monkeypatch.setattr(tfds_decoding, "_find_builder", prepare(tmp_path / "quick", splits, (28, 28, 1), ready=False))
    monkeypatch.delattr(tfds_decoding.pixels, "read")
    quick, _ = tfds.read_training(Config(dataset="tiny", data_dir=tmp_path / "quick"))
    np.testing.assert_array_equal(quick.read_features(), usual.read_features())
    builder = tensorflow_datasets.builder_from_directory(tmp_path / "quick" / "tiny" / "1.0.0")
    records = list(builder.as_dataset(split="train").as_numpy_iterator())
    np.testing.assert_array_equal([record["image"] for record in records], usual.read_features())
    assert [record["label"] for record in records] == quick.read_targets().tolist() == usual.read_targets().tolist()


def test_the_positive_class_may_be_chosen(tmp_path, decodings):
    prepare(tmp_path / "data", {"train": pairs(0, 30)})
    data, _ = tfds.read_training(Config(dataset="tiny", data_dir=tmp_path / "data", positive="cat"))
    assert data.schema.classes == ("dog", "cat")
    assert [(picture, 1 - label) for picture, label in contents(data)] == expected(0, 30)


def test_a_stored_run_keeps_its_picture_size_and_order_of_classes(tmp_path, decodings, monkeypatch):
    varied = [(np.full((5 + index, 9, 3), (200, 10, index), np.uint8), index % 2) for index in range(40)]
    config = prepare(tmp_path / "data", {"train": varied[:30], "test": varied[30:]}, (None, None, 3))
    trained = load(replace(config, positive="cat"))
    assert load_stored(config, trained.schema, trained.splits).fingerprint == trained.fingerprint
    assert len(decodings) == 1
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "empty cache"))
    monkeypatch.setattr(tfds_decoding.pixels, "DEFAULT_PICTURE_SIZE", 16)
    assert load(config).schema.input_shape == (16, 16, 3)
    assert load_stored(config, trained.schema, trained.splits).fingerprint == trained.fingerprint
    with pytest.raises(UserError, match="data has changed"):
        load_stored(config, replace(trained.schema, classes=("cat", "cow")), trained.splits)
