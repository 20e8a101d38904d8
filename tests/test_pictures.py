"""Picture files and folders."""

import numpy as np
import pytest
from PIL import Image

from kerasmlp.data import pictures, pixels
from kerasmlp.settings.config import Config
from kerasmlp.errors import UserError
from kerasmlp.model.schema import Schema

RAMP = (np.arange(48, dtype=np.uint8) * 5).reshape(6, 8)
GREY = Schema("pictures", (6, 8), "binary", ("cat", "dog"))


def make_folder(root, size=(8, 6), mode="L", classes=("cat", "dog"), count=10):
    random = np.random.default_rng(count)
    for name in classes:
        (root / name).mkdir(parents=True, exist_ok=True)
        for index in range(count):
            noise = random.integers(0, 256, (size[1], size[0], 3), dtype=np.uint8)
            Image.fromarray(noise).convert(mode).save(root / name / f"{index}.png")
    return root


def read_one(path, schema=GREY):
    [piece] = pictures.read_inputs(path, schema)
    return piece.features[0]


def test_a_folder_gives_its_pixels_and_labels_and_leaves_nothing_behind(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    train, test = make_folder(tmp_path / "a"), make_folder(tmp_path / "b", classes=["dog"], count=3)
    for stray in (".DS_Store", "cat/._0.png", "cat/Thumbs.db", "__MACOSX/cat/0.png", ".git/a.png"):
        (train / stray).parent.mkdir(parents=True, exist_ok=True)
        (train / stray).write_text("stray")
    (train / "cat" / "loop").symlink_to(train)
    data = pictures.load(train, test, Config())
    assert (data.schema.task, data.schema.classes, data.schema.strokes) == ("binary", ("cat", "dog"), None)
    assert (len(data.train), len(data.validation), data.test.read_targets().tolist()) == (18, 2, [1, 1, 1])
    expected = np.stack([np.asarray(Image.open(test / "dog" / f"{index}.png")) for index in range(3)])[..., None]
    np.testing.assert_array_equal(data.test.read_features(), expected)
    np.testing.assert_array_equal(pictures.read_examples(test, data.schema).read_features(), expected)
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize(
    ("size", "mode", "picture_size", "shape"),
    [((8, 6), "RGB", None, (6, 8, 3)), ((90, 70), "L", None, (32, 32, 1)), ((8, 6), "LA", 12, (12, 12, 1))],
)
def test_the_shape_follows_the_pictures(tmp_path, size, mode, picture_size, shape):
    data = pictures.load(make_folder(tmp_path, size, mode), None, Config(picture_size=picture_size))
    assert data.schema.input_shape == data.train.read_features().shape[1:] == shape


def test_mixed_sizes_are_scaled_and_grey_saved_as_rgb_is_grey(tmp_path):
    Image.new("RGB", (5, 5), "grey").save(make_folder(tmp_path) / "cat" / "other.JPG")
    assert pictures.load(tmp_path, None, Config()).schema.input_shape == (32, 32, 1)


def test_numbered_folders_are_classes_and_copies_stay_together(tmp_path):
    make_folder(tmp_path, classes=("100", "25", "3"))
    for file in list(tmp_path.glob("*/*.png")):
        file.with_stem(f"copy of {file.stem}").write_bytes(file.read_bytes())
    data = pictures.load(tmp_path, None, Config())
    assert (data.schema.task, data.schema.classes) == ("multiclass", ("3", "25", "100"))
    train, test = ({row.tobytes() for row in part.read_features()} for part in (data.train, data.test))
    assert test and not train & test


@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGB", "RGBA", "I;16", "CMYK"])
def test_every_colour_mode_gives_the_same_greys(tmp_path, mode):
    path = tmp_path / ("a.jpg" if mode == "CMYK" else "a.png")
    picture = Image.fromarray(RAMP.astype(np.uint16) * 257) if mode == "I;16" else Image.fromarray(RAMP).convert(mode)
    picture.save(path, quality=100)
    np.testing.assert_allclose(read_one(path), RAMP, atol=2 * (mode == "CMYK"))


def test_exif_rotation_is_undone(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(RAMP)).save(tmp_path / "a.jpg", exif=exif, quality=100)
    np.testing.assert_allclose(read_one(tmp_path / "a.jpg"), RAMP, atol=2)


@pytest.mark.parametrize("ink", [0, 255])
def test_marks_on_a_transparent_ground_stay_visible(tmp_path, ink):
    picture = Image.new("RGBA", (8, 6), (ink, ink, ink, 0))
    picture.putpixel((2, 1), (ink, ink, ink, 255))
    picture.save(tmp_path / "a.png")
    features = read_one(tmp_path / "a.png")
    assert (features[1, 2], features[0, 0]) == (ink, 255 - ink)


def test_a_folder_is_read_in_order_and_in_pieces(tmp_path, monkeypatch):
    monkeypatch.setattr(pictures, "MAX_FILES_AT_ONCE", 4)
    pieces = list(pictures.read_inputs(make_folder(tmp_path, count=3), GREY))
    assert [piece.features.shape for piece in pieces] == [(4, 6, 8), (2, 6, 8)]
    expected = [str(tmp_path / name / f"{index}.png") for name in ("cat", "dog") for index in range(3)]
    assert [file for piece in pieces for file in piece.files] == expected


@pytest.mark.parametrize("kept_bytes", [0, 20, 70])
def test_an_unreadable_picture_is_named(tmp_path, kept_bytes):
    file = make_folder(tmp_path) / "dog" / "4.png"
    file.write_bytes(file.read_bytes()[:kept_bytes])
    with pytest.raises(UserError, match="dog/4.png"):
        pictures.load(tmp_path, None, Config())


@pytest.mark.parametrize(
    ("classes", "message"),
    [([], "no PNG or JPEG"), ([""], "no labels"), (["cat"], "two classes"), (["train", "test"], "splits, not classes")],
)
def test_a_wrong_layout_is_explained(tmp_path, classes, message):
    with pytest.raises(UserError, match=message):
        pictures.load(make_folder(tmp_path, classes=classes), None, Config())


def test_limits_and_mismatches_are_refused(tmp_path, monkeypatch):
    make_folder(tmp_path, classes=("cat", "fox"))
    with pytest.raises(UserError, match="'fox'"):
        pictures.read_examples(tmp_path, GREY)
    with pytest.raises(UserError, match="not trained on"):
        read_one(tmp_path, Schema("array", (6, 8), "regression"))
    with pytest.raises(UserError, match="at most 512"):
        pictures.load(tmp_path, None, Config(picture_size=513))
    monkeypatch.setattr(pixels, "MAX_PIXELS", 47)
    with pytest.raises(UserError, match="million pixels"):
        read_one(tmp_path / "cat" / "0.png")
