"""One picture of any size, colour mode, depth, transparency or rotation becomes uint8 pixels of a given shape."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from kerasmlp.errors import UserError

# Pillow can start other programs for some formats, so it is held to plain rasters.
FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP")
MAX_PIXELS = 80_000_000
MAX_PICTURE_SIZE = 512
LARGEST_KEPT_PIXELS = 64 * 64
DEFAULT_PICTURE_SIZE = 32
# JPEG leaves about this much colour in a grey picture.
GREY_TOLERANCE = 4

File = Path | IO[bytes] | Image.Image


@contextmanager
def opened(file: File) -> Iterator[Image.Image]:
    """Open a picture lazily. A failure to decode it inside the block names the file."""
    try:
        with (
            nullcontext(file.copy()) if isinstance(file, Image.Image) else Image.open(file, formats=FORMATS) as picture
        ):
            yield picture
    except UserError:
        raise
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        cause = "it is in no known format" if isinstance(error, UnidentifiedImageError) else str(error).rstrip(".")
        raise UserError(
            f"Cannot read the picture {file}: {cause}. Save it again as PNG or JPEG, or remove it."
        ) from None


def decode(file: File, least_side: int) -> Image.Image:
    """Return the picture upright and opaque, in mode L or RGB. A JPEG may shrink towards `least_side` on the way."""
    with opened(file) as picture:
        picture.draft(None, (least_side, least_side))
        if picture.width * picture.height > MAX_PIXELS:
            raise UserError(f"{file} has over {MAX_PIXELS // 10**6} million pixels. Scale it down first.")
        ImageOps.exif_transpose(picture, in_place=True)
        if picture.mode.startswith(("I", "F")):
            return Image.fromarray(to_eight_bits(np.asarray(picture), (0, 1 if picture.mode == "F" else 65535)))
        if picture.has_transparency_data:
            return _on_backdrop(picture.convert("RGBA"))
        return picture.convert("L" if picture.mode in ("1", "L") else "RGB")


def to_eight_bits(levels: np.ndarray, level_range: tuple[float, float]) -> np.ndarray:
    """Map the range to 0-255, and NaN to 0. Pillow's own conversion clips at 255 where it should scale."""
    low, high = level_range
    inside = np.fmin(np.fmax(levels, low, dtype=np.float64), high)
    return np.rint((inside - low) * (255 / (high - low))).astype(np.uint8)


def _on_backdrop(picture: Image.Image) -> Image.Image:
    """Lay the picture on white, or on black if it is light marks that white would hide."""
    opacity = picture.getchannel("A")
    visible = picture.convert("L").histogram(mask=opacity)
    light_marks = sum(visible) < picture.width * picture.height / 2 and sum(visible[192:]) > 0.9 * sum(visible)
    backdrop = Image.new("RGB", picture.size, "black" if light_marks else "white")
    backdrop.paste(picture, mask=opacity)
    return backdrop


def fit(picture: Image.Image, shape: tuple[int, ...]) -> np.ndarray:
    """Stretch the whole picture to `shape`, which is (height, width) with or without a channel axis of 1 or 3."""
    picture = picture.convert("RGB" if shape[2:] == (3,) else "L")
    return np.asarray(picture.resize((shape[1], shape[0]), Image.Resampling.BILINEAR, reducing_gap=3)).reshape(shape)


def read(file: File, shape: tuple[int, ...]) -> np.ndarray:
    return fit(decode(file, 4 * max(shape[:2])), shape)


def is_grey(file: File) -> bool:
    with opened(file) as picture:
        if Image.getmodebase(picture.mode) == "L":
            return True
    return bool(np.ptp(read(file, (DEFAULT_PICTURE_SIZE, DEFAULT_PICTURE_SIZE, 3)), axis=-1).max() <= GREY_TOLERANCE)


def choose_shape(files: Sequence[File], picture_size: int | None) -> tuple[int, int, int]:
    """Keep a small size that all the pictures share, else choose a square; one channel if all are grey, else three."""
    if picture_size and picture_size > MAX_PICTURE_SIZE:
        raise UserError(f"--picture_size is at most {MAX_PICTURE_SIZE}; a dense network does well at 32 to 64.")
    size = None if picture_size else _small_common_size(files)
    width, height = size or (picture_size or DEFAULT_PICTURE_SIZE,) * 2
    return height, width, 1 if all(map(is_grey, files)) else 3


def _small_common_size(files: Sequence[File]) -> tuple[int, int] | None:
    sizes = set()
    for file in files:
        with opened(file) as picture:
            sizes.add(picture.size)
        if len(sizes) > 1 or math.prod(picture.size) > LARGEST_KEPT_PIXELS:
            return None
    return sizes.pop()
