"""The pictures in TensorBoard, drawn with Pillow: importing a plotting library takes longer than a short run."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from kerasmlp.predictor.views import format_count, shades

# In pixels.
TILE, GAP, LINE, CELL, NAME_WIDTH = 56, 4, 14, 32, 70
FONT = ImageFont.load_default(12)


def contact_sheet(pictures: np.ndarray, captions: Sequence[Sequence[str]]) -> Image.Image:
    """Lay out uint8 `pictures` of shape (count, height, width, 3), each above its lines of caption."""
    across = min(len(pictures), math.ceil(math.sqrt(2 * len(pictures))))
    width, height = TILE + GAP, TILE + GAP + LINE * len(captions[0])
    sheet = Image.new("RGB", (across * width, math.ceil(len(pictures) / across) * height), "white")
    pen = ImageDraw.Draw(sheet)
    for index, (picture, lines) in enumerate(zip(pictures, captions, strict=True)):
        left, top = index % across * width, index // across * height
        sheet.paste(Image.fromarray(picture).resize((TILE, TILE), Image.Resampling.BOX), (left, top))
        for number, line in enumerate(lines):
            pen.text((left, top + TILE + number * LINE), _fitted(line, TILE), "black", FONT)
    return sheet


def heat_map(counts: np.ndarray, names: Sequence[str]) -> Image.Image:
    """A confusion matrix. A cell's shade is its share of its row: blue on the diagonal, and red for mistakes."""
    side = CELL * len(names)
    shares = np.sqrt(counts / np.maximum(counts.sum(axis=1, keepdims=True), 1e-300))
    cells = Image.fromarray(shades(shares * (1 - 2 * np.eye(len(names)))))
    margin = Image.new("RGB", (NAME_WIDTH, side), "white")
    for row, name in enumerate(names):
        position = (NAME_WIDTH - GAP, (row + 0.5) * CELL)
        ImageDraw.Draw(margin).text(position, _fitted(name, NAME_WIDTH - GAP), "black", FONT, "rm")
    picture = Image.new("RGB", (NAME_WIDTH + side, NAME_WIDTH + side), "white")
    picture.paste(cells.resize((side, side), Image.Resampling.NEAREST), (NAME_WIDTH, 0))
    picture.paste(margin, (0, 0))
    picture.paste(margin.rotate(90, expand=True), (NAME_WIDTH, side))
    pen = ImageDraw.Draw(picture)
    pen.text((GAP, side + LINE), "rows: true\ncolumns:\npredicted", "grey", FONT)
    for row, column in np.argwhere(counts):
        position = (NAME_WIDTH + (column + 0.5) * CELL, (row + 0.5) * CELL)
        pen.text(
            position, format_count(counts[row, column]), "white" if shares[row, column] > 0.6 else "black", FONT, "mm"
        )
    return picture


def _fitted(text: str, width: int) -> str:
    text = " ".join(text.split())[:40]
    while FONT.getlength(text) > width:
        text = text[:-1]
    return text
