"""The pictures in TensorBoard, drawn with Pillow: importing a plotting library takes longer than a short run."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

# In pixels.
TILE, GAP, LINE, CELL, NAME_WIDTH = 56, 4, 14, 32, 70
RED, BLUE = np.array([178, 24, 43]), np.array([33, 102, 172])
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


def pixels_in_colour(pictures: np.ndarray) -> np.ndarray:
    """Give pictures three channels. Of any other number of channels, the first is shown in grey."""
    pictures = pictures.reshape(*pictures.shape[:3], -1)
    return pictures if pictures.shape[3] == 3 else pictures[..., :1].repeat(3, axis=3)


def weights_in_colour(weights: np.ndarray) -> np.ndarray:
    """Scale each unit's weights to its largest. Colours vary about grey; else positive is red and negative blue."""
    weights = weights.reshape(*weights.shape[:3], -1)
    weights = weights / np.maximum(np.abs(weights).max(axis=(1, 2, 3), keepdims=True), 1e-30)
    if weights.shape[3] == 3:
        return (127.5 * (1 + weights)).astype(np.uint8)
    return _shades(weights.mean(axis=3))


def heat_map(counts: np.ndarray, names: Sequence[str]) -> Image.Image:
    """A confusion matrix. A cell's shade is its share of its row: blue on the diagonal, and red for mistakes."""
    side = CELL * len(names)
    shares = np.sqrt(counts / np.maximum(counts.sum(axis=1, keepdims=True), 1))
    cells = Image.fromarray(_shades(shares * (1 - 2 * np.eye(len(names)))))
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
        pen.text(position, str(counts[row, column]), "white" if shares[row, column] > 0.6 else "black", FONT, "mm")
    return picture


def _shades(values: np.ndarray) -> np.ndarray:
    """From blue at -1, through white, to red at 1."""
    colours = np.where(values[..., None] > 0, RED, BLUE)
    return (255 - np.abs(values[..., None]) * (255 - colours)).astype(np.uint8)


def _fitted(text: str, width: int) -> str:
    text = " ".join(text.split())[:40]
    while FONT.getlength(text) > width:
        text = text[:-1]
    return text
