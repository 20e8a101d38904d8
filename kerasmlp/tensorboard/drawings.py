"""The pictures in TensorBoard, drawn with Pillow: importing a plotting library takes longer than a short run."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from kerasmlp.predictor.views import format_count, shades

# These sizes are in pixels. TILE is the side of a picture on a contact sheet, and CELL that of a heat map's cell.
TILE = 56
CELL = 32
GAP = 4
LINE_HEIGHT = 14
LABEL_WIDTH = 70

FONT = ImageFont.load_default(12)
# No more characters than this could fit in a label, so longer text is cut before it is measured.
MAX_LABEL_CHARACTERS = 40
# On a cell that is darker than this, from 0 to 1, the count is written in white.
MAX_DARKNESS_FOR_BLACK_TEXT = 0.6


def contact_sheet(pictures: np.ndarray, captions: Sequence[Sequence[str]]) -> Image.Image:
    """Lay out pictures in a grid with about twice as many columns as rows.

    Args:
        pictures: uint8, of shape (count, height, width, 3).
        captions: The lines of text below each picture. All pictures have the same number of lines.
    """
    columns = min(len(pictures), math.ceil(math.sqrt(2 * len(pictures))))
    rows = math.ceil(len(pictures) / columns)
    column_width = TILE + GAP
    row_height = TILE + GAP + LINE_HEIGHT * len(captions[0])
    sheet = Image.new("RGB", (columns * column_width, rows * row_height), "white")
    draw = ImageDraw.Draw(sheet)
    for index, (picture, lines) in enumerate(zip(pictures, captions, strict=True)):
        row, column = divmod(index, columns)
        left = column * column_width
        top = row * row_height
        sheet.paste(Image.fromarray(picture).resize((TILE, TILE), Image.Resampling.BOX), (left, top))
        for line_index, line in enumerate(lines):
            draw.text((left, top + TILE + line_index * LINE_HEIGHT), _truncate(line, TILE), fill="black", font=FONT)
    return sheet


def heat_map(counts: np.ndarray, names: Sequence[str]) -> Image.Image:
    """Draw a confusion matrix, blue on the diagonal and red for mistakes. A cell's shade shows its share of its row.

    Args:
        counts: Shape (classes, classes), with a row for each true class and a column for each predicted one.
        names: The name of each class.
    """
    side = CELL * len(names)
    # The square root makes rare mistakes visible.
    darkness = np.sqrt(counts / np.maximum(counts.sum(axis=1, keepdims=True), 1e-300))
    is_diagonal = np.eye(len(names), dtype=bool)
    cells = Image.fromarray(shades(np.where(is_diagonal, -darkness, darkness)))
    labels = _class_labels(names)

    picture = Image.new("RGB", (LABEL_WIDTH + side, LABEL_WIDTH + side), "white")
    picture.paste(cells.resize((side, side), Image.Resampling.NEAREST), (LABEL_WIDTH, 0))
    picture.paste(labels, (0, 0))
    picture.paste(labels.rotate(90, expand=True), (LABEL_WIDTH, side))
    draw = ImageDraw.Draw(picture)
    draw.text((GAP, side + LINE_HEIGHT), "rows: true\ncolumns:\npredicted", fill="grey", font=FONT)
    for row, column in np.argwhere(counts):
        centre = (LABEL_WIDTH + (column + 0.5) * CELL, (row + 0.5) * CELL)
        colour = "white" if darkness[row, column] > MAX_DARKNESS_FOR_BLACK_TEXT else "black"
        draw.text(centre, format_count(counts[row, column]), fill=colour, font=FONT, anchor="mm")
    return picture


def _class_labels(names: Sequence[str]) -> Image.Image:
    """Draw the names in a column, aligned to the right, with one for each row of a heat map."""
    labels = Image.new("RGB", (LABEL_WIDTH, CELL * len(names)), "white")
    draw = ImageDraw.Draw(labels)
    right = LABEL_WIDTH - GAP
    for row, name in enumerate(names):
        draw.text((right, (row + 0.5) * CELL), _truncate(name, right), fill="black", font=FONT, anchor="rm")
    return labels


def _truncate(text: str, width: int) -> str:
    """Put `text` on one line, and cut it to `width` pixels."""
    text = " ".join(text.split())[:MAX_LABEL_CHARACTERS]
    while FONT.getlength(text) > width:
        text = text[:-1]
    return text
