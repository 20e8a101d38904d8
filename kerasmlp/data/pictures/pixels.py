"""One picture of any size, colour mode, depth, transparency or rotation becomes uint8 pixels of a given shape."""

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
LARGEST_KEPT_PIXELS = 64 * 64
DEFAULT_PICTURE_SIZE = 32
# JPEG leaves about this much colour in a grey picture.
GREY_TOLERANCE = 4
RANGE_SAMPLE = 500
# How Pillow names colour of 16 bits a channel, in big, little and native byte order.
DEEP_COLOUR = re.compile(r"RGB[AX]?;16[BLN]")

File = Path | IO[bytes] | Image.Image
# The levels of a deep picture, one of 16 bits or of floats, that become 0 and 255.
Range = tuple[float, float]

# A caller's image loads on first use, and may be in a list twice.
_loading = threading.Lock()
# MAX_PIXELS is the limit here, and it is checked after a JPEG has shrunk.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def name(file: File) -> str:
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


def decode(file: File, least_side: int, level_range: Range | None = None) -> Image.Image:
    """Return the picture upright and opaque, in mode L or RGB. A JPEG may shrink towards `least_side` on the way."""
    with opened(file) as picture:
        picture.draft(None, (least_side, least_side))
        levels = _deep_levels(picture, file, level_range is not None)
        if levels is not None:
            low, high = level_range or (0, 1 if picture.mode == "F" else 65535)
            scaled, known = Image.fromarray(to_eight_bits(levels, (low, high))), _known(levels)
            shares = (known - low) / (high - low)
            scaled.info["ill scaled"] = known.size and (
                0 < np.ptp(shares) < 0.02 or np.mean(abs(shares - 0.5) > 1) > 0.05
            )
            return scaled
        ImageOps.exif_transpose(picture, in_place=True)
        if picture.has_transparency_data:
            return _on_backdrop(picture.convert("RGBA"))
        return picture.convert("L" if picture.mode in ("1", "L") else "RGB")


def _deep_levels(picture: Image.Image, file: File, colour_too: bool = True) -> np.ndarray | None:
    """Check the size, and return the upright levels of a picture that has more than 8 bits of them."""
    if picture.width * picture.height > MAX_PIXELS:
        raise UserError(f"{name(file)} has over {MAX_PIXELS // 10**6} million pixels. Scale it down first.")
    if picture.mode.startswith(("I", "F")):
        return np.asarray(ImageOps.exif_transpose(picture))
    tiles = getattr(picture, "tile", [])
    if not (colour_too and tiles and (found := DEEP_COLOUR.search(str(tiles[0].args)))):
        return None
    # Pillow keeps only the high byte of each colour. Told that the bytes are in the other order, it gives the low one.
    swapped = found[0][:-1] + ("L" if found[0].endswith("B") else "B")
    with opened(file) as again:
        again.tile = [  # type: ignore[attr-defined]
            tile._replace(args=swapped if isinstance(tile.args, str) else (swapped, *tile.args[1:])) for tile in tiles
        ]
        high, low = (np.asarray(ImageOps.exif_transpose(half), np.uint16) for half in (picture, again))
    return (high << 8 | low)[..., :3] if picture.mode == "RGB" or (high[..., 3] == 255).all() else None


def _known(levels: np.ndarray) -> np.ndarray:
    """Float pictures mark a missing pixel with NaN, or with a number near the largest float."""
    return levels[np.abs(levels) < 1e30].astype(np.float64)


def measure_range(files: Sequence[File]) -> Range | None:
    """Return the range of levels in a sample of the deep pictures, if there are any. Strays do not stretch it."""
    ends = []
    for file in files[:: math.ceil(len(files) / RANGE_SAMPLE)]:
        with opened(file) as picture:
            levels = None if picture.format in ("JPEG", "MPO") else _deep_levels(picture, file)
        if levels is not None and (levels := _known(levels)).size:
            ends.append((levels.min(), levels.max()))
    if not ends:
        return None
    lows, highs = np.array(ends, np.float64).T
    low, high = np.quantile(lows, 0.1, method="higher"), np.quantile(highs, 0.9, method="lower")
    reach = high - low if high > low else math.inf
    low, high = lows[lows >= low - reach].min(), highs[highs <= high + reach].max()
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
    light_marks = sum(visible) < picture.width * picture.height / 2 and sum(visible[192:]) > 0.9 * sum(visible)
    backdrop = Image.new("RGB", picture.size, "black" if light_marks else "white")
    backdrop.paste(picture, mask=opacity)
    return backdrop


def fit(picture: Image.Image, shape: tuple[int, ...]) -> np.ndarray:
    """Stretch the whole picture to `shape`, which is (height, width) with or without a channel axis of 1 or 3."""
    picture = picture.convert("RGB" if shape[2:] == (3,) else "L")
    return np.asarray(picture.resize((shape[1], shape[0]), Image.Resampling.BILINEAR, reducing_gap=3)).reshape(shape)


def read(file: File, shape: tuple[int, ...], level_range: Range | None = None) -> np.ndarray:
    return fit(decode(file, 4 * max(shape[:2]), level_range), shape)


def _is_grey(file: File, level_range: Range | None) -> bool:
    with opened(file) as picture:
        if Image.getmodebase(picture.mode) == "L":
            return True
    small = read(file, (DEFAULT_PICTURE_SIZE, DEFAULT_PICTURE_SIZE, 3), level_range)
    return bool(np.ptp(small, axis=-1).max() <= GREY_TOLERANCE)


def choose_shape(
    files: Sequence[File], picture_size: int | None, level_range: Range | None = None
) -> tuple[int, int, int]:
    """Keep a small size that all the pictures share, else choose a square; one channel if all are grey, else three."""
    if picture_size and picture_size > MAX_PICTURE_SIZE:
        raise UserError(f"--picture_size is at most {MAX_PICTURE_SIZE}; a dense network does well at 32 to 64.")
    size = None if picture_size else _small_common_size(files)
    width, height = size or (picture_size or DEFAULT_PICTURE_SIZE,) * 2
    return height, width, 1 if all(_is_grey(file, level_range) for file in files) else 3


def _small_common_size(files: Sequence[File]) -> tuple[int, int] | None:
    sizes = set()
    for file in files:
        with opened(file) as picture:
            sizes.add(picture.size)
        if len(sizes) > 1 or math.prod(picture.size) > LARGEST_KEPT_PIXELS:
            return None
    return sizes.pop()
