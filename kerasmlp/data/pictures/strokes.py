"""Recognising training pictures that are centred strokes on a plain ground, and bringing a photograph to that form.

The *ground* is the background. `ink` is a picture on a scale where the ground is 0 and a full stroke is 1. A `mask` is
true on the strokes. Both have the shape (height, width). A *mark* is a connected set of strokes, and the *extent* of
some strokes is the longer side of the box around them.
"""

import itertools
import math
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image, ImageFilter

from kerasmlp.data.pictures import pixels
from kerasmlp.predictor.schema import Strokes

# A photograph is scaled to within these sizes while its strokes are looked for.
MIN_WORKING_SIDE = 160
MAX_WORKING_SIDE = 640
MIN_TRAINING_SIDE = 16
# In grey levels, between the ground and the ink of training pictures.
MIN_TRAINING_CONTRAST = 64
# Of the training pictures, this share must be centred strokes of one size.
MIN_PLACED_SHARE = 0.95
# If more than this share of the training pictures are crowded, several marks are usual.
MAX_CROWDED_SHARE = 0.07
# The share by which ink must be darker than its paper.
MIN_INK_DARKNESS = 0.08
# Marks are told apart on a grid of this many cells a side, so a small gap in a stroke does not split it.
GRID = 64
# The length of one character's strokes, in extents. An 8 has about 3.
MAX_STROKE_LENGTH = 4


class Marks(NamedTuple):
    """The pixels of a mask, and the mark that each belongs to.

    Attributes:
        points: Of shape (pixels, 2): each pixel's row and column.
        numbers: Of shape (pixels,): a number that is equal within a mark.
        sizes: Of shape (pixels,): the area of that mark over the area of the largest, which therefore has 1.
    """

    points: np.ndarray
    numbers: np.ndarray
    sizes: np.ndarray


def measure(sample: np.ndarray) -> Strokes | None:
    """Return the form of the pictures if nearly all are grey strokes of one size, centred on one ground; else None.

    Args:
        sample: uint8 of shape (pictures, height, width), with or without a channel axis.
    """
    if sample.ndim == 4 and (sample == sample[..., :1]).all():
        sample = sample[..., 0]
    if sample.ndim != 3 or min(sample.shape[1:]) < MIN_TRAINING_SIDE:
        return None
    top_and_bottom_rows = sample[:, [0, -1]]
    ground = float(np.median(top_and_bottom_rows))
    ink_level = float(np.median(sample.max(axis=(1, 2)) if ground < 128 else sample.min(axis=(1, 2))))
    if abs(ink_level - ground) < MIN_TRAINING_CONTRAST:
        return None
    inks = (sample - np.float32(ground)) / (ink_level - ground)
    masks = [mask for mask in inks > 0.5 if mask.any()]
    extent, thickness = np.median([(_extent(mask), _thickness(mask)) for mask in masks], axis=0)
    many_marks = bool(np.mean([is_crowded(mask) for mask in masks[::4]]) > MAX_CROWDED_SHARE)
    form = Strokes(ground, ink_level, float(extent), float(thickness), many_marks)
    are_lines = thickness < extent / 5
    return form if are_lines and np.mean([_is_placed(ink, form) for ink in inks]) >= MIN_PLACED_SHARE else None


def has_form(picture: Image.Image, form: Strokes, shape: tuple[int, ...]) -> bool:
    """Whether plain scaling to `shape` is all that the picture needs."""
    height, width = shape[:2]
    ink = (pixels.fit(picture, (height, width)) - np.float32(form.ground)) / (form.ink - form.ground)
    if not _is_placed(ink, form):
        return False
    if picture.size == (width, height):
        return True
    stretch = picture.width * height / (picture.height * width)
    is_evenly_inked = (ink > 0.2).sum() < 1.8 * (ink > 0.5).sum()
    return is_evenly_inked and 0.95 < stretch < 1.05 and 0.7 < _thickness(ink > 0.5) / form.thickness < 1.5


def _is_placed(ink: np.ndarray, form: Strokes) -> bool:
    """Whether the picture is mostly ground, with strokes in its middle that have about the extent of `form`."""
    mask = ink > 0.5
    ground_share = np.mean(np.abs(ink) < 0.1)
    if not mask.any() or ground_share < 0.5:
        return False
    off_centre = np.abs(_centre(ink * (ink > 0.1)) / ink.shape - 0.5).max()
    return bool(off_centre < 0.06 and 0.7 <= _extent(mask) / form.extent < 1.15)


def find(picture: Image.Image) -> np.ndarray | None:
    """Return the mask of the picture's strokes, cropped to them, or None if it has none."""
    side = int(np.clip(max(picture.size), MIN_WORKING_SIDE, MAX_WORKING_SIDE))
    size = np.maximum(1, np.array(picture.size) * side // max(picture.size))
    grey = picture.convert("L").resize(tuple(size), Image.Resampling.BICUBIC).filter(ImageFilter.GaussianBlur(0.7))
    levels = _with_dark_ink(grey)
    mask = _find_strokes(levels, "edge")
    if mask is not None and _extent(mask) > 0.85 * side:
        # In so tight a crop, what is dark along an edge is a stroke, and not the desk under the paper.
        mask = _find_strokes(levels, "maximum")
    return None if mask is None else _crop(mask)


def is_crowded(mask: np.ndarray) -> bool:
    """Whether the strokes are too long for one character, or are marks that are many, far apart or side by side."""
    mask = _crop(mask)
    height, width = mask.shape
    marks = _find_marks(mask)
    large_marks = len(np.unique(marks.numbers[marks.sizes > 0.25]))
    largest_extent = np.ptp(marks.points[marks.sizes == 1], axis=0).max()
    are_far_apart = max(height, width) > 2.2 * largest_extent
    are_side_by_side = width > 1.4 * height
    if large_marks > 3 or (large_marks > 1 and (are_far_apart or are_side_by_side)):
        return True
    # The length is measured on the grid, where a pencil's grain adds nothing to it.
    coarse = np.asarray(Image.fromarray(mask).convert("L").reduce(_cell_side(mask))) > 0
    return _length(coarse) > 1.3 * MAX_STROKE_LENGTH * max(coarse.shape)


def redraw(mask: np.ndarray, form: Strokes, shape: tuple[int, ...]) -> np.ndarray:
    """Return uint8 pixels of `shape` that show the strokes with the size, thickness and levels of `form`."""
    ink = _place(_with_thickness(mask, form.thickness / form.extent), form.extent, shape)
    levels = np.rint(form.ground + ink * (form.ink - form.ground)).astype(np.uint8)
    return pixels.fit(Image.fromarray(levels), shape)


def _with_dark_ink(grey: Image.Image) -> np.ndarray:
    """Return the picture's uint8 levels, inverted if its strokes are lighter than its ground.

    Strokes are narrow, unlike shadows, and stand far out from the local median, unlike the gaps between them.
    """
    small = np.pad(np.asarray(grey.resize((24, 24), Image.Resampling.BOX)), 10, mode="symmetric")
    medians = np.median(np.lib.stride_tricks.sliding_window_view(small, (21, 21)), axis=(2, 3))
    levels = np.asarray(grey)
    inverted = 255 - levels
    below_median = np.asarray(Image.fromarray(medians.astype(np.float32)).resize(grey.size)) - levels
    dark = np.clip(below_median, 0, _paper(levels, "edge") - levels)
    light = np.clip(-below_median, 0, _paper(inverted, "edge") - inverted)
    # Cubes let a few strong strokes outweigh much faint texture. Multiplying is faster than a power.
    return levels if (dark * dark * dark).sum() >= (light * light * light).sum() else inverted


def _find_strokes(levels: np.ndarray, pad_mode: Literal["edge", "maximum"]) -> np.ndarray | None:
    """Return the mask of dark strokes, or None. `pad_mode` says what is taken to lie beyond the picture's edges."""
    paper = _paper(levels, pad_mode)
    darkness = (paper - levels) / np.maximum(paper, np.float32(32))
    # The darkest few pixels may be a speck or noise, so full ink is the level of a short run of stroke.
    grain, full_ink = np.quantile(darkness, [0.3, 1 - 0.25 / min(levels.shape)])
    contrast = full_ink - grain
    if contrast <= MIN_INK_DARKNESS:
        return None
    darkest = _without_specks(darkness > grain + 0.45 * contrast)

    # That may be only a crossing or a heavy stroke, so lower the threshold step by step, and take in fainter ink that
    # lengthens it into one character.
    mask = darkest
    inked_by_step = [darkness > grain + 0.45 * 0.75**step * contrast for step in range(1, 9)]
    for inked, next_inked in itertools.pairwise(inked_by_step):
        # Unlike ink, the paper's grain keeps spreading as the threshold falls.
        is_grain = next_inked.sum() > 1.35 * inked.sum()
        if is_grain or _length(inked) < 1.15 * _length(mask):
            continue
        fainter = _without_specks(inked)
        if _is_one_character(fainter, inked, darkest):
            mask = fainter
    return mask


def _is_one_character(fainter: np.ndarray, inked: np.ndarray, darkest: np.ndarray) -> bool:
    """Whether `fainter`, which is `inked` without its specks, extends `darkest` as a character's strokes would.

    Ruled lines fail this, since they are thinner than the pen or lie all over the picture.
    """
    # A blot, unlike a line, does not show the pen's thickness.
    darkest_is_line = _length(darkest) > 4 * _thickness(darkest)
    if darkest_is_line and _thickness(fainter) <= 0.7 * _thickness(darkest):
        return False
    min_largest_mark_share = 0.85 if darkest_is_line else 0.6
    box = np.array(_crop(fainter).shape)
    return bool(
        np.sum(_find_marks(fainter).sizes == 1) > min_largest_mark_share * inked.sum()
        and (box < 0.95 * np.array(fainter.shape)).all()
        and _length(fainter) < MAX_STROKE_LENGTH * box.max()
        and not is_crowded(fainter)
    )


def _paper(levels: np.ndarray, pad_mode: Literal["edge", "maximum"]) -> np.ndarray:
    """Erase dark strokes by a morphological closing, which keeps anything as wide as a shadow."""
    reach = max(levels.shape) // 6
    paper = np.pad(levels, 2 * reach, mode=pad_mode)
    # Each pass transposes the picture, so each of the two filters runs down it and then across it.
    for extreme in (np.maximum, np.maximum, np.minimum, np.minimum):
        paper = _slide(extreme, paper, 2 * reach + 1).T
    return paper


def _slide(extreme: np.ufunc, values: np.ndarray, window: int) -> np.ndarray:
    """Take the extreme of each run of `window` rows, doubling the run at every step."""
    covered = 1
    while covered < window:
        step = min(covered, window - covered)
        values = extreme(values[:-step], values[step:])
        covered += step
    return values


def _without_specks(mask: np.ndarray) -> np.ndarray:
    """Keep the largest mark, others of some size, and small ones close to it, such as the dot of an i."""
    points, numbers, sizes = _find_marks(mask)
    largest = points[sizes == 1]
    low, high = largest.min(axis=0), largest.max(axis=0)
    # This is the distance from the largest mark's box, in extents of that mark.
    distance = np.maximum(low - points, points - high).max(axis=1) / max(1, (high - low).max())
    is_near = np.isin(numbers, numbers[distance < 0.3])
    rows, columns = points[(sizes > 0.4) | (is_near & (sizes > 0.06))].T
    kept = np.zeros_like(mask)
    kept[rows, columns] = True
    return kept


def _find_marks(mask: np.ndarray) -> Marks:
    points = np.argwhere(mask)
    numbers = _label_marks(points // _cell_side(mask))
    areas = np.bincount(numbers)
    return Marks(points, numbers, areas[numbers] / areas.max())


def _cell_side(mask: np.ndarray) -> int:
    return math.ceil(max(mask.shape) / GRID)


def _label_marks(cells: np.ndarray) -> np.ndarray:
    """Number grid cells, given as rows and columns of shape (cells, 2), so that touching ones share a number.

    Each cell starts with a number of its own, and takes the largest among its neighbours until none changes.
    """
    labels = np.zeros((GRID + 2, GRID + 2), np.intp)
    rows, columns = (cells + 1).T
    labels[rows, columns] = rows * len(labels) + columns
    inner = labels[1:-1, 1:-1]
    while True:
        spread = _slide(np.maximum, _slide(np.maximum, labels, 3).T, 3).T * (inner > 0)
        if (spread == inner).all():
            return labels[rows, columns]
        inner[:] = spread


def _with_thickness(mask: np.ndarray, ratio: float) -> np.ndarray:
    """Thicken a pen's line until its width is `ratio` of the extent, or thin a marker's to near that."""
    extent = _extent(mask)
    thickness = _thickness(mask)
    ratio = float(np.clip(thickness / extent, ratio, 1.3 * ratio))
    # Each step adds a pixel on both sides, to the extent as well as to the thickness.
    steps = round((ratio * extent - thickness) / (2 - 2 * ratio))
    padded = np.pad(mask, abs(steps) + 1)
    # Thinning the strokes is growing the ground.
    grown = ~padded if steps < 0 else padded
    for step in range(abs(steps)):
        # Crosses and squares in turn make a nearly round pen.
        tall = grown | np.roll(grown, 1, 0) | np.roll(grown, -1, 0)
        source = tall if step % 2 else grown
        grown = tall | np.roll(source, 1, 1) | np.roll(source, -1, 1)
    changed = ~grown if steps < 0 else grown
    # A blot has no line to thin down to, and would vanish.
    return _crop(changed) if changed.sum() > mask.sum() / 3 else mask


def _place(mask: np.ndarray, extent: float, shape: tuple[int, ...]) -> np.ndarray:
    """Return ink with the strokes scaled to `extent`, and their centre of mass on the middle pixel as in MNIST."""
    height, width = shape[:2]
    scale = max(mask.shape) / extent
    margin = int(scale * max(height, width)) + 1
    top, left = _centre(mask) + margin - (np.array([height, width]) // 2 + 0.5) * scale
    box = (left, top, left + width * scale, top + height * scale)
    canvas = Image.fromarray(np.pad(mask, margin)).convert("L")
    return np.asarray(canvas.resize((width, height), Image.Resampling.HAMMING, box)) / 255


def _crop(mask: np.ndarray) -> np.ndarray:
    rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
    return mask[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]


def _extent(mask: np.ndarray) -> int:
    return max(_crop(mask).shape)


def _thickness(mask: np.ndarray) -> float:
    """Return the strokes' mean width, which is their area over half of their outline."""
    top_edges = mask[0].sum() + (mask[1:] > mask[:-1]).sum()
    left_edges = mask[:, 0].sum() + (mask[:, 1:] > mask[:, :-1]).sum()
    # A count of pixel edges overstates the length of a curve by 4/pi on average.
    half_outline = (top_edges + left_edges) * np.pi / 4
    return float(mask.sum() / half_outline)


def _length(mask: np.ndarray) -> float:
    return mask.sum() / _thickness(mask)


def _centre(ink: np.ndarray) -> np.ndarray:
    """Return the centre of mass as (row, column), measured from the picture's corner."""
    return np.array([sums @ (np.arange(len(sums)) + 0.5) for sums in (ink.sum(axis=1), ink.sum(axis=0))]) / ink.sum()
