"""--backbone, with a tiny KerasHub model of random weights that is saved as a local preset."""

import shutil

import keras
import numpy as np
import pytest
from PIL import Image

import kerasmlp
from kerasmlp.errors import UserError
from kerasmlp.main import main

SIDE = 32
SCALE, OFFSET = [0.01, 0.02, 0.03], [-1.0, -2.0, -3.0]


@pytest.fixture(scope="module")
def preset(tmp_path_factory):
    import keras_hub

    folder = tmp_path_factory.mktemp("preset")
    keras.utils.set_random_seed(0)
    keras_hub.models.ResNetBackbone([64], [3], [64], [1], [1], "basic_block").save_to_preset(folder)
    keras_hub.layers.ResNetImageConverter(image_size=(SIDE, SIDE), scale=SCALE, offset=OFFSET).save_to_preset(folder)
    return folder


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Noisy colour pictures. One of the red ones is filed among the green."""
    folder, random = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    for part, count in {"train": 30, "test": 6}.items():
        for channel, name in enumerate(["red", "green", "blue"]):
            (folder / part / name).mkdir(parents=True)
            for number in range(count):
                levels = random.integers(0, 170, (SIDE, SIDE, 3)) + 80 * (np.arange(3) == channel)
                picture = Image.fromarray(levels.astype(np.uint8))
                (picture.resize((160, 160)) if part == "train" else picture).save(
                    folder / part / name / f"{number}.png"
                )
    (folder / "test/red/0.png").rename(folder / "test/green/misfiled.png")
    return folder


@pytest.fixture(scope="module")
def run(preset, photos, tmp_path_factory):
    """Its preset is gone by the time it is used."""
    copy = shutil.copytree(preset, tmp_path_factory.mktemp("copy") / "preset")
    settings = {"backbone": str(copy), "picture_size": SIDE, "model_dir": tmp_path_factory.mktemp("run")}
    kerasmlp.train(photos / "train", test_data=photos / "test", **settings)
    shutil.rmtree(copy)
    return kerasmlp.load(settings["model_dir"])


def test_the_features_are_the_presets_own_after_its_own_preprocessing(run, preset):
    import keras_hub

    pictures = np.random.default_rng(1).integers(0, 256, (4, SIDE, SIDE, 3)).astype(np.float32)
    maps = keras_hub.models.Backbone.from_preset(str(preset))((pictures * SCALE + OFFSET).astype(np.float32))
    np.testing.assert_allclose(run.predictor.backbone(pictures), np.mean(maps, axis=(1, 2)), atol=1e-5)


def test_prediction_and_model_keras_take_pictures(run, photos):
    assert run.metrics["test"]["accuracy"] == pytest.approx(17 / 18)
    assert run.evaluate()["loss"] == pytest.approx(run.metrics["test"]["loss"], rel=1e-4)
    path = photos / "test/blue/1.png"
    assert run.predict(path).tolist() == ["blue"]
    logits = run.model(np.asarray(Image.open(path), np.float32)[None])
    np.testing.assert_allclose(keras.ops.softmax(logits), run.predict_proba(path), atol=1e-5)


@pytest.mark.parametrize(("name", "output"), [("onnx", "a.onnx"), ("litert", "a.tflite"), ("saved_model", "a")])
def test_an_export_passes_its_check_against_the_model(run, name, output, tmp_path):
    assert main(["export", f"--model_dir={run.model_dir}", f"--format={name}", f"--output={tmp_path / output}"]) == 0


def test_the_report_names_the_worst_mistakes(run, tmp_path):
    assert main(["describe", f"--model_dir={run.model_dir}"]) == 0
    assert main(["report", f"--model_dir={run.model_dir}", f"--output={tmp_path / 'report.html'}"]) == 0
    assert "misfiled.png" in (tmp_path / "report.html").read_text()


def test_without_it_a_run_says_that_photographs_were_shrunk(photos, tmp_path):
    run = kerasmlp.train(photos / "train", test_data=photos / "test", model="linear", model_dir=tmp_path / "run")
    assert "--backbone" in repr(run)
    assert main(["report", f"--model_dir={run.model_dir}", f"--output={tmp_path / 'report.html'}"]) == 0
    page = (tmp_path / "report.html").read_text()
    assert "misfiled.png" in page and "--backbone" in page


def test_a_missing_preset_and_a_table_are_refused(photos, preset, tmp_path):
    with pytest.raises(UserError, match="Cannot load --backbone"):
        kerasmlp.train(photos / "train", backbone=str(tmp_path / "none"), model_dir=tmp_path / "run")
    with pytest.raises(UserError, match="pictures"):
        kerasmlp.train(np.random.default_rng(0).normal(size=(50, 3)), np.arange(50) % 2, backbone=str(preset))
