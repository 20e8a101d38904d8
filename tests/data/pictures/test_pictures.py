"""Picture files and folders."""

import os
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from kerasmlp.data.pictures import pixels, reading
from kerasmlp.errors import UserError
from kerasmlp.predictor.schema import Schema
from kerasmlp.settings.config import Config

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


def train(source, config=None):
    return reading.read_training(source, config or Config())[0]


def read_one(path, schema=GREY):
    [chunk] = reading.read_inputs(path, schema, Config())
    return chunk.values[0]


def test_a_folder_gives_its_pixels_and_labels_and_leaves_nothing_behind(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    folder, test = make_folder(tmp_path / "a"), make_folder(tmp_path / "b", classes=["dog"], count=3)
    for stray in (".DS_Store", "cat/._0.png", "cat/Thumbs.db", "__MACOSX/cat/0.png", ".git/a.png"):
        (folder / stray).parent.mkdir(parents=True, exist_ok=True)
        (folder / stray).write_text("stray")
    (folder / "cat" / "loop").symlink_to(folder)
    data = train(folder)
    assert (data.schema.task, data.schema.classes, data.schema.strokes) == ("binary", ("cat", "dog"), None)
    assert data.read_targets().tolist() == [0] * 10 + [1] * 10
    expected = np.stack([np.asarray(Image.open(test / "dog" / f"{index}.png")) for index in range(3)])[..., None]
    scored = reading.read_labelled(test, data.schema, Config())
    np.testing.assert_array_equal(scored.read_features(), expected)
    assert scored.read_targets().tolist() == [1, 1, 1]
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize(
    ("size", "mode", "picture_size", "shape"),
    [((8, 6), "RGB", None, (6, 8, 3)), ((90, 70), "L", None, (32, 32, 1)), ((8, 6), "LA", 12, (12, 12, 1))],
)
def test_the_shape_follows_the_pictures(tmp_path, size, mode, picture_size, shape):
    data = train(make_folder(tmp_path, size, mode), Config(picture_size=picture_size))
    assert data.schema.input_shape == data.read_features().shape[1:] == shape


def test_mixed_sizes_are_scaled_and_grey_saved_as_rgb_is_grey(tmp_path):
    Image.new("RGB", (5, 5), "grey").save(make_folder(tmp_path) / "cat" / "other.JPG")
    assert train(tmp_path).schema.input_shape == (32, 32, 1)


def test_numbered_folders_are_classes(tmp_path):
    schema = train(make_folder(tmp_path, classes=("100", "25", "3"))).schema
    assert (schema.task, schema.classes) == ("multiclass", ("3", "25", "100"))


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
    monkeypatch.setattr(reading, "MAX_FILES_AT_ONCE", 4)
    chunks = list(reading.read_inputs(make_folder(tmp_path, count=3), GREY, Config()))
    assert [chunk.values.shape for chunk in chunks] == [(4, 6, 8), (2, 6, 8)]
    expected = [str(tmp_path / name / f"{index}.png") for name in ("cat", "dog") for index in range(3)]
    assert [file for chunk in chunks for file in chunk.kept["file"]] == expected


@pytest.mark.parametrize("kept_bytes", [0, 20, 70])
def test_an_unreadable_picture_is_named(tmp_path, kept_bytes):
    file = make_folder(tmp_path) / "dog" / "4.png"
    file.write_bytes(file.read_bytes()[:kept_bytes])
    with pytest.raises(UserError, match="dog/4.png"):
        train(tmp_path)


@pytest.mark.parametrize(
    ("classes", "message"),
    [
        ([], "no PNG or JPEG"),
        ([""], "no labels"),
        (["cat"], "two classes"),
        (["train", "test"], "splits, not classes"),
        (["seg_a/seg_a/x", "seg_a/seg_a/y", "seg_a/seg_a/z", "other/x", "other/y", "unlabelled"], "other, seg_a of"),
        (["cat", os.fsdecode(b"caf\xe9")], "not UTF-8"),
    ],
)
def test_a_wrong_layout_is_explained(tmp_path, classes, message):
    with pytest.raises(UserError, match=message):
        train(make_folder(tmp_path, classes=classes))


def test_limits_and_mismatches_are_refused(tmp_path, monkeypatch):
    make_folder(tmp_path, classes=("cat", "fox"))
    with pytest.raises(UserError, match="'fox'"):
        reading.read_labelled(tmp_path, GREY, Config())
    with pytest.raises(UserError, match="not trained on"):
        read_one(tmp_path, Schema("array", (6, 8), "regression"))
    with pytest.raises(UserError, match="at most 512"):
        train(tmp_path, Config(picture_size=513))
    monkeypatch.setattr(pixels, "MAX_PIXELS", 47)
    with pytest.raises(UserError, match="million pixels"):
        read_one(tmp_path / "cat" / "0.png")


def test_a_jpeg_past_the_limit_is_called_too_large(tmp_path, monkeypatch):
    Image.fromarray(RAMP).save(tmp_path / "a.jpg")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 20)
    with pytest.raises(UserError, match="too many pixels.*Scale it down"):
        read_one(tmp_path / "a.jpg")


def test_classes_may_have_folders_of_their_own(tmp_path):
    make_folder(tmp_path, classes=("cat/images", "dog/images", "fox/a", "fox/b", "hen/b", "hen/c"), count=2)
    assert train(tmp_path).schema.classes == ("cat", "dog", "fox", "hen")


@pytest.mark.parametrize(
    ("suffix", "dtype", "low", "step"),
    [("png", "u2", 100, 1), ("tif", "f4", -4000, 30), ("tif", "f4", 0, 1e-6), ("tif", "i4", 10**6, 9)],
)
def test_deep_pictures_are_scaled_by_the_training_range(tmp_path, capsys, suffix, dtype, low, step):
    levels = np.random.default_rng(0).integers(0, 256, (20, 6, 8))
    levels[:, 0, :2] = 0, 255
    levels[5] //= 2
    deep = (low + levels * step).astype(dtype)
    deep[3, 5, 5], levels[3, 5, 5] = 60_000 + 2 * low, 255  # A hot pixel.
    if dtype == "f4":
        deep[:, 4, :2], levels[:, 4, :2] = (np.nan, -3.4e38), 0
    files = [tmp_path / f"{index}.{suffix}" for index in range(21)]
    for file, picture in zip(files, [*deep, (deep[0] * 0 + 65000 + 2 * low + RAMP).astype(dtype)], strict=True):
        Image.fromarray(picture).save(file)
    data = train((files[:20], np.arange(20) % 2))
    np.testing.assert_array_equal(data.read_features()[..., 0], levels)
    np.testing.assert_array_equal(read_one(files[5], data.schema)[..., 0], levels[5])
    assert "Scaled 16-bit and float levels" in data.schema.data_summary[1]
    assert not capsys.readouterr().err
    assert read_one(files[20], data.schema).max() == 255
    assert "came out flat" in capsys.readouterr().err


def test_dim_colour_of_sixteen_bits_keeps_its_low_byte(tmp_path):
    levels = np.random.default_rng(0).integers(0, 256, (6, 8, 3))
    levels[0, 0] = 0, 255, 0
    lines = b"".join(b"\0" + line.tobytes() for line in (levels + 200).astype(">u2"))
    chunks = [b"IHDR" + struct.pack(">IIBB3x", 8, 6, 16, 2), b"IDAT" + zlib.compress(lines), b"IEND"]
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))
    np.testing.assert_array_equal(train(([tmp_path / "a.png"] * 2, [0, 1])).read_features()[0], levels)


def test_lists_hold_paths_or_images_and_leave_them_as_they_were(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(RAMP)).save(path := tmp_path / "a.png", exif=exif)
    with Image.open(path) as opened:
        pictures = [str(path), opened, opened, Image.fromarray(RAMP)]
        [chunk] = reading.read_inputs(pictures, GREY, Config())
        assert opened.size == (6, 8)
    np.testing.assert_array_equal(chunk.values, [RAMP] * 4)
    assert chunk.kept["file"].tolist() == [str(path)] * 3 + [""]
    assert train((pictures, [0.5, 1.5, 2.5, 9])).schema.task == "regression"
    for source, message in [([], "one or more"), ([path, 3], "nothing else"), (["absent.png"], "absent.png: No such")]:
        with pytest.raises(UserError, match=message):
            read_one(source)
    with pytest.raises(UserError, match="--keep"):
        reading.read_inputs(path, GREY, Config(), ["id"])
