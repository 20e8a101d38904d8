"""Bringing photographs and drawings to the form of MNIST's digits."""

import gzip
from importlib.resources import files

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra import numpy as npst
from PIL import Image, ImageDraw, ImageFont
from sklearn.svm import SVC

from kerasmlp.data.pictures import reading, strokes
from kerasmlp.errors import UserError
from kerasmlp.predictor.schema import Schema, Strokes
from kerasmlp.settings.config import Config

FORM = Strokes(ground=0, ink=255, extent=20, thickness=2.5)
SCHEMA = Schema("pictures", (28, 28, 1), "multiclass", tuple(range(10)), strokes=FORM)
SEVEN = [(0.0, 0.0), (0.7, 0.0), (0.3, 1.0)]


def read_archive(name, header_bytes, size):
    with (files("kerasmlp.data") / "mnist" / name).open("rb") as packed, gzip.open(packed) as file:
        return np.frombuffer(file.read(header_bytes + size), np.uint8, offset=header_bytes)


DIGITS = read_archive("train-images-idx3-ubyte.gz", 16, 3100 * 784).reshape(-1, 28, 28)
LABELS = read_archive("train-labels-idx1-ubyte.gz", 8, 3100)


@pytest.fixture(scope="module")
def classify():
    model = SVC(C=10).fit(DIGITS[100:].reshape(-1, 784), LABELS[100:])
    return lambda features: model.predict(np.reshape(features, (-1, 784)))


def photograph(digit, random):
    """Dark ink, off centre, on grainy paper with a speck and a shadow across it."""
    side = int(random.integers(90, 220))
    ink = Image.new("L", (320, 240))
    corner = (int(random.integers(320 - side)), int(random.integers(240 - side)))
    ink.paste(Image.fromarray(digit).resize((side, side), Image.Resampling.BICUBIC), corner)
    rows, columns = np.mgrid[:240, :320]
    paper = 190 + 40 * np.tanh((columns + random.normal() * rows - 160) / 8)
    levels = paper * (1 - 0.8 * np.asarray(ink) / 255) + random.normal(0, 4, paper.shape)
    levels[5:8, 300:303] = 30
    return Image.fromarray(levels.clip(0, 255).astype(np.uint8))


def read_folder(folder):
    return np.concatenate([chunk.values for chunk in reading.read_inputs(folder, SCHEMA, Config())])


def test_mnist_is_strokes_in_either_polarity():
    light, dark = strokes.measure(DIGITS[:128]), strokes.measure(255 - DIGITS[:128, :, :, None])
    assert (light.ground, light.ink, dark.ground, dark.ink) == (0, 255, 255, 0)
    assert light.extent == dark.extent == 20
    assert 2 < light.thickness < 3


def test_blobs_noise_and_wandering_strokes_are_not():
    random = np.random.default_rng(0)
    blobs = np.pad(np.full((50, 20, 16), 200, np.uint8), ((0, 0), (4, 4), (6, 6)))
    noise = random.integers(0, 256, (50, 28, 28), dtype=np.uint8)
    wandering = np.stack([np.roll(digit, random.integers(-4, 5), axis=1) for digit in DIGITS[:50]])
    for sample in (blobs, noise, wandering, blobs * 0, DIGITS[:50].reshape(50, 784)):
        assert strokes.measure(sample) is None


def test_pictures_in_the_training_form_pass_unchanged_and_unremarked(tmp_path, capsys):
    for index, digit in enumerate(DIGITS[:100]):
        Image.fromarray(digit).save(tmp_path / f"{index:02}.png")
    np.testing.assert_array_equal(read_folder(tmp_path)[..., 0], DIGITS[:100])
    assert not capsys.readouterr().err


def test_photographs_are_read_about_as_well_as_the_originals(tmp_path, classify, capsys):
    random = np.random.default_rng(0)
    for index, digit in enumerate(DIGITS[:100]):
        photograph(digit, random).save(tmp_path / f"{index:02}.jpg")
    assert np.mean(classify(read_folder(tmp_path)) == classify(DIGITS[:100])) >= 0.95
    assert capsys.readouterr().err.count("Brought 100 of 100") == 1


@pytest.mark.parametrize(("ground", "pen"), [("white", "navy"), ("darkgreen", "white"), ((0, 0, 0, 0), "black")])
@pytest.mark.parametrize("width", [3, 20, 50])
@pytest.mark.parametrize("size", [(900, 700), (212, 302)])
def test_any_pen_ground_and_crop_gives_the_same_seven(tmp_path, classify, ground, pen, width, size):
    picture = Image.new("RGBA", size, ground)
    offset = 1 if size[0] < 300 else 350
    ImageDraw.Draw(picture).line([(offset + 300 * x, offset + 300 * y) for x, y in SEVEN], pen, width, joint="curve")
    picture.save(tmp_path / "a.png", compress_level=1)
    drawn = read_folder(tmp_path)[0, :, :, 0]
    assert classify(drawn) == 7
    assert 19 <= (drawn > 127).any(axis=1).sum() <= 21
    centre = [np.average(axis, weights=drawn) for axis in np.indices(drawn.shape)]
    np.testing.assert_allclose(centre, 14, atol=0.3)


def test_a_blank_page_is_named(tmp_path, capsys):
    Image.new("L", (300, 200), 230).save(tmp_path / "page.jpg")
    assert not read_folder(tmp_path).any()
    assert "page.jpg" in capsys.readouterr().err


@given(npst.arrays(np.uint8, npst.array_shapes(min_dims=2, max_dims=2, max_side=200)))
def test_any_picture_gives_nothing_or_pixels_between_ground_and_ink(levels):
    mask = strokes.find(Image.fromarray(levels))
    assert mask is None or strokes.is_crowded(mask) in (True, False)
    drawn = None if mask is None else strokes.redraw(mask, Strokes(200, 40, 14, 2), (20, 24, 3))
    assert drawn is None or (drawn.shape == (20, 24, 3) and 40 <= drawn.min() <= drawn.max() <= 200)


@pytest.mark.parametrize("faint", [0.15, 0.4])
@pytest.mark.parametrize("heavy", [[(292, 150), (300, 150)], [(300, 100), (300, 340)]])
@pytest.mark.parametrize("paper", [0, 255])
def test_a_faint_nine_with_a_heavy_part_stays_whole(classify, faint, heavy, paper):
    picture = Image.new("L", (500, 400), paper)
    pen, pale = ImageDraw.Draw(picture), round(abs(paper - 255 * faint))
    pen.ellipse((180, 80, 305, 210), outline=pale, width=10)
    pen.line([(300, 100), (300, 340)], pale, 10)
    pen.line(heavy, 255 - paper, 10)
    assert classify(read_folder(picture)) == 9


def test_ruled_lines_are_not_faint_strokes(classify):
    picture = Image.new("L", (500, 400), 240)
    pen = ImageDraw.Draw(picture)
    for height in range(30, 400, 60):
        pen.line([(40, height), (460, height + 9)], 180, 2)
    pen.line([(150 + 200 * x, 100 + 200 * y) for x, y in SEVEN], 20, 8)
    assert classify(read_folder(picture)) == 7


@pytest.mark.parametrize(
    ("text", "size"),
    [("4 2 7", 120), ("12\n34", 120), ("3 1 4 1\n5 9 2 6\n5 3 5 8", 70), (("0123456789" * 6 + "\n") * 28, 14)],
    ids=["row", "square", "grid", "print"],
)
def test_a_page_of_many_marks_is_not_one_digit(tmp_path, capsys, text, size):
    page = Image.new("L", (600, 600), 250)
    ImageDraw.Draw(page).text((40, 40), text, 10, ImageFont.load_default(size))
    page.save(tmp_path / "page.png")
    with pytest.raises(UserError, match="page.png holds many marks"):
        read_folder(tmp_path)
    Image.fromarray(DIGITS[0]).save(tmp_path / "digit.png")
    assert read_folder(tmp_path).any(axis=(1, 2, 3)).tolist() == [True, False]
    assert "many marks, not one character, in 1 of 2" in capsys.readouterr().err


def test_many_marks_are_usual_where_training_has_them():
    bars = np.zeros((20, 28, 28), np.uint8)
    bars[:, 4:24:6, 4:24] = 255
    assert strokes.measure(bars).many_marks
    assert not strokes.measure(DIGITS[:128]).many_marks
