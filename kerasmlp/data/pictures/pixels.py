"""One picture of any size, colour mode, depth, transparency or rotation becomes uint8 pixels of a given shape.

A *level* is the value of one channel of a pixel. A *deep* picture has levels of 16 bits or of floats.
"""

import math
import re
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from kerasmlp.errors import UserError

# Pillow can start other programs for some formats, so it is held to plain rasters.
FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP")
MAX_PIXELS = 80_000_000
MAX_PICTURE_SIZE = 512
DEFAULT_PICTURE_SIZE = 32
# Pictures that all have one size keep it, up to this many pixels.
MAX_UNSCALED_PIXELS = 64 * 64
# A JPEG may be shrunk while it is decoded, down to this many times the size that is wanted in the end.
DECODING_MARGIN = 4
# JPEG leaves about this much colour in a grey picture.
GREY_TOLERANCE = 4
RANGE_SAMPLE_PICTURES = 500
# Float pictures mark a missing pixel with NaN, or with a number above this.
MAX_KNOWN_LEVEL = 1e30
# `decode` sets this key in the `info` of a deep picture whose levels do not suit the range that it was given.
ILL_SCALED = "ill scaled"
# How Pillow names colour of 16 bits a channel, in big, little and native byte order.
DEEP_COLOUR = re.compile(r"RGB[AX]?;16[BLN]")

File = Path | IO[bytes] | Image.Image
# The levels of a deep picture that become 0 and 255.
Range = tuple[float, float]

# A caller's image loads on first use, and two threads may get it at once if it is in a list twice.
_loading = threading.Lock()
# MAX_PIXELS is the limit here, and it is checked after a JPEG has shrunk.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def name(file: File) -> str:
    """Return what to call a picture in messages, which is empty for a Pillow image that came from no file."""
    return str(getattr(file, "filename", "") if isinstance(file, Image.Image) else file)


@contextmanager
def opened(file: File) -> Iterator[Image.Image]:
    """Open a picture lazily. A failure to decode it inside the block names the file."""
    try:
        if isinstance(file, Image.Image):
            with _loading:
                copy = file.copy()
            yield copy
        else:
            with Image.open(file, formats=FORMATS) as picture:
                yield picture
    except UserError:
        raise
    except Image.DecompressionBombError:
        raise UserError(f"{name(file)} has too many pixels to decode safely. Scale it down first.") from None
    except (OSError, SyntaxError, ValueError) as error:
        if cause := getattr(error, "strerror", None):
            raise UserError(f"Cannot read the picture {name(file)}: {cause}.") from None
        cause = "it is in no known format" if isinstance(error, UnidentifiedImageError) else str(error).rstrip(".")
        raise UserError(
            f"Cannot read the picture {name(file)}: {cause}. Save it again as PNG or JPEG, or remove it."
        ) from None


def decode(file: File, min_side: int, level_range: Range | None = None) -> Image.Image:
    """Return the picture upright and opaque, in mode L or RGB.

    Args:
        file: The picture.
        min_side: A JPEG may be shrunk towards this many pixels a side, which decodes faster.
        level_range: The levels of a deep picture that become 0 and 255. By default, the whole range of its depth.
    """
    with opened(file) as picture:
        picture.draft(None, (min_side, min_side))
        levels = _deep_levels(picture, file, colour_too=level_range is not None)
        if levels is not None:
            level_range = level_range or (0, 1 if picture.mode == "F" else 65535)
            scaled = Image.fromarray(to_eight_bits(levels, level_range))
            scaled.info[ILL_SCALED] = _is_ill_scaled(levels, level_range)
            return scaled
        ImageOps.exif_transpose(picture, in_place=True)
        if picture.has_transparency_data:
            return _on_backdrop(picture.convert("RGBA"))
        return picture.convert("L" if picture.mode in ("1", "L") else "RGB")


def _is_ill_scaled(levels: np.ndarray, level_range: Range) -> bool:
    """Whether the levels would come out nearly flat, or many of them lie far outside the range."""
    low, high = level_range
    scaled = (_known_levels(levels) - low) / (high - low)
    if not scaled.size:
        return False
    is_flat = 0 < np.ptp(scaled) < 0.02
    is_clipped = np.mean(abs(scaled - 0.5) > 1) > 0.05
    return bool(is_flat or is_clipped)


def _deep_levels(picture: Image.Image, file: File, colour_too: bool = True) -> np.ndarray | None:
    """Check the size, and return a deep picture's upright levels, of shape (height, width) or (height, width, 3).

    Any other picture gives None, as does a deep colour one that has transparency or without `colour_too`.
    """
    if picture.width * picture.height > MAX_PIXELS:
        raise UserError(f"{name(file)} has over {MAX_PIXELS // 10**6} million pixels. Scale it down first.")
    if picture.mode.startswith(("I", "F")):
        return np.asarray(ImageOps.exif_transpose(picture))
    tiles = getattr(picture, "tile", [])
    deep_mode = DEEP_COLOUR.search(str(tiles[0].args)) if colour_too and tiles else None
    if not deep_mode:
        return None
    # Pillow keeps only the high byte of each colour. Told that the bytes are in the other order, it gives the low one.
    mode = deep_mode.group()
    swapped = mode[:-1] + ("L" if mode.endswith("B") else "B")
    with opened(file) as again:
        again.tile = [  # type: ignore[attr-defined]
            tile._replace(args=swapped if isinstance(tile.args, str) else (swapped, *tile.args[1:])) for tile in tiles
        ]
        high_bytes = np.asarray(ImageOps.exif_transpose(picture), np.uint16)
        low_bytes = np.asarray(ImageOps.exif_transpose(again), np.uint16)
    is_opaque = picture.mode == "RGB" or (high_bytes[..., 3] == 255).all()
    return (high_bytes << 8 | low_bytes)[..., :3] if is_opaque else None


def _known_levels(levels: np.ndarray) -> np.ndarray:
    return levels[np.abs(levels) < MAX_KNOWN_LEVEL].astype(np.float64)


def measure_range(files: Sequence[File]) -> Range | None:
    """Return the range of levels in a sample of the deep pictures, or None if there are none."""
    ends = []
    for file in files[:: math.ceil(len(files) / RANGE_SAMPLE_PICTURES)]:
        with opened(file) as picture:
            levels = None if picture.format in ("JPEG", "MPO") else _deep_levels(picture, file)
        if levels is None:
            continue
        known = _known_levels(levels)
        if known.size:
            ends.append((known.min(), known.max()))
    if not ends:
        return None
    lows, highs = np.array(ends, np.float64).T
    # A picture with levels more than one typical range beyond the typical ends is left out as an outlier.
    typical_low = np.quantile(lows, 0.1, method="higher")
    typical_high = np.quantile(highs, 0.9, method="lower")
    reach = typical_high - typical_low if typical_high > typical_low else math.inf
    low = lows[lows >= typical_low - reach].min()
    high = highs[highs <= typical_high + reach].max()
    return float(low), float(high if high > low else low + 1)


def to_eight_bits(levels: np.ndarray, level_range: Range) -> np.ndarray:
    """Map the range to 0-255, and NaN to 0. Pillow's own conversion clips at 255 where it should scale."""
    low, high = level_range
    inside = np.fmin(np.fmax(levels, low, dtype=np.float64), high)
    return np.rint((inside - low) * (255 / (high - low))).astype(np.uint8)


def _on_backdrop(picture: Image.Image) -> Image.Image:
    """Lay the picture on white, or on black if it is light marks that white would hide."""
    opacity = picture.getchannel("A")
    visible = picture.convert("L").histogram(mask=opacity)
    is_mostly_transparent = sum(visible) < picture.width * picture.height / 2
    is_light = sum(visible[192:]) > 0.9 * sum(visible)
    backdrop = Image.new("RGB", picture.size, "black" if is_mostly_transparent and is_light else "white")
    backdrop.paste(picture, mask=opacity)
    return backdrop


def fit(picture: Image.Image, shape: tuple[int, ...]) -> np.ndarray:
    """Stretch the whole picture to uint8 of shape (height, width), with or without a channel axis of 1 or 3."""
    picture = picture.convert("RGB" if shape[2:] == (3,) else "L")
    height, width = shape[:2]
    return np.asarray(picture.resize((width, height), Image.Resampling.BILINEAR, reducing_gap=3)).reshape(shape)


def read(file: File, shape: tuple[int, ...], level_range: Range | None = None) -> np.ndarray:
    """Decode a picture and stretch it to uint8 of `shape`."""
    return fit(decode(file, DECODING_MARGIN * max(shape[:2]), level_range), shape)


def _is_grey(file: File, level_range: Range | None) -> bool:
    with opened(file) as picture:
        if Image.getmodebase(picture.mode) == "L":
            return True
    small = read(file, (DEFAULT_PICTURE_SIZE, DEFAULT_PICTURE_SIZE, 3), level_range)
    return bool(np.ptp(small, axis=-1).max() <= GREY_TOLERANCE)


def choose_shape(
    files: Sequence[File], picture_size: int | None, level_range: Range | None = None
) -> tuple[int, int, int]:
    """Return the (height, width, channels) to train on, with one channel if all the pictures are grey.

    The size is a square of `picture_size`, else a small size that all the pictures share, else the default square.
    """
    if picture_size and picture_size > MAX_PICTURE_SIZE:
        raise UserError(f"--picture_size is at most {MAX_PICTURE_SIZE}; a dense network does well at 32 to 64.")
    if picture_size:
        width = height = picture_size
    else:
        width, height = _small_common_size(files) or (DEFAULT_PICTURE_SIZE, DEFAULT_PICTURE_SIZE)
    channels = 1 if all(_is_grey(file, level_range) for file in files) else 3
    return height, width, channels


def _small_common_size(files: Sequence[File]) -> tuple[int, int] | None:
    sizes = set()
    for file in files:
        with opened(file) as picture:
            sizes.add(picture.size)
        if len(sizes) > 1 or math.prod(picture.size) > MAX_UNSCALED_PIXELS:
            return None
    return sizes.pop()
